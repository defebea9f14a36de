version: "2"

run:
  build-tags: [browser, apachekafka]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gosec
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # A deferred rollback fails whenever the commit succeeded.
        - (github.com/jackc/pgx/v5.Tx).Rollback
        - (*database/sql.Tx).Rollback
    gosec:
      excludes:
        - G104 # errcheck's job
        - G115 # every integer conversion
        - G404 # jitter and sample data need no secure randomness
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: unused-parameter # a handler's signature reads better with its names
          disabled: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # These run programs and open files that the developer names.
      - path: _test\.go$|^internal/devstack/|^lab/
        linters: [gosec]

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/millrace-go/millrace]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
