ifeq ($(RACE),1)
export GOFLAGS := $(shell go env GOFLAGS) -race
# The race detector otherwise sleeps for a second as each program ends.
export GORACE ?= atexit_sleep_ms=0
endif

GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# Tests often wait for a server, so a few more run at once than there are CPUs. Many more would
# cost time, since each new schema makes PostgreSQL plan the other tests' statements again.
# "make lint" runs go vet.
JOBS := $(shell echo $$(($$(nproc 2>/dev/null || sysctl -n hw.ncpu) + 1)))
TEST_FLAGS = -vet=off -p $(JOBS) -parallel $(or $(filter 2 3 4 5,$(JOBS)),6)
GO_TEST = go test $(TEST_FLAGS)

# These take longest or mostly wait, so they start first.
SLOW_PACKAGES = ./middleware ./outbox ./kafka ./kafka/wmkafka ./cmd/millrace ./examples/checkout ./internal/steering ./inbox ./internal/pg ./saga

# Any package whose tests ask for a broker joins these by itself. Of the two large ones that
# mostly need none, only BROKER_TESTS run, which names each of their tests that asks for one.
KAFKA_PACKAGES = ./kafka/... ./cmd/... ./examples/... ./internal/devstack $(filter-out ./middleware/ ./outbox/, \
	$(sort $(dir $(shell grep -rlE --exclude-dir=lab --include='*_test.go' 'testenv\.(Brokers|Topic)\b' .))))
BROKER_TESTS = EachKeysEffects|AnOutageOfWhatAHandlerCalls|ARunOfBadMessages|PastTheInboxsBound|TakeRunsOfOneKey|ABusyKey|APartitionsLookUp|ALargePayloadThatAHandlerChanges|ATopicThatKafkaRefusesHoldsBackNoOther

# Those that reach the database through DATABASE_URL, and need no session of their own.
DATABASE_PACKAGES ?= . ./internal/pg ./internal/engine ./outbox/... ./middleware/... ./inbox/... ./dedup/... ./saga/... ./admin/... ./millracetest ./internal/upgrade ./cmd/...
FUZZTIME ?= 10s

.PHONY: chaos chaos-quick chaos-broken soak
.PHONY: test-library test-lab test-pgbouncer test-postgres fuzz
.PHONY: help dist demo test test-browser test-kafka test-alerts bench lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: ## Run the checkout example; ARGS="--orders 500" passes flags
	@go run ./examples/checkout $(ARGS)

test: ## Run the tests; RACE=1 adds the race detector
	@$(MAKE) --no-print-directory --keep-going --jobs 2 test-library test-lab

test-library:
	$(GO_TEST) $(SLOW_PACKAGES) ./...

test-lab:
	go -C lab test -vet=off ./...

test-browser: ## Test the dashboard in headless Chromium (needs chromium on PATH, or CHROMIUM)
	go -C lab test -count=1 -tags browser ./browser

test-kafka: ## Run the Kafka-facing tests and the demo on Apache Kafka (needs Java, Maven and psql)
	go run ./internal/devstack/withkafka sh -c \
		'$(GO_TEST) -count=1 -tags apachekafka $(KAFKA_PACKAGES) && \
		$(GO_TEST) -count=1 -tags apachekafka -run "$(BROKER_TESTS)" ./middleware ./outbox && \
		go -C lab test -count=1 -tags apachekafka ./interop && go run ./examples/checkout'
	go -C lab test -count=1 -tags apachekafka -run Debezium ./bench

test-pgbouncer: ## Run the database's tests through PgBouncer in transaction mode (needs pgbouncer)
	PATH="$$PATH:/usr/sbin" go run ./internal/devstack/withpgbouncer $(GO_TEST) -count=1 $(ARGS) $(DATABASE_PACKAGES)

test-postgres: ## Run the database's tests on the PostgreSQL in BIN, a directory that holds initdb
	@test -n "$(BIN)" || { echo 'usage: make test-postgres BIN=/usr/lib/postgresql/18/bin'; exit 2; }
	DATABASE_URL= MILLRACE_POSTGRES="$(abspath $(BIN))" $(GO_TEST) -count=1 $(ARGS) $(DATABASE_PACKAGES)

fuzz: ## Run each fuzz test for FUZZTIME
	@grep -rE --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]+' . | sed 's|/[^/]*:func | |' | while read -r package name; do \
		echo "$$package $$name"; go test "$$package" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) || exit; done

test-alerts: ## Check and test the alert rules (needs promtool)
	promtool check rules deploy/prometheus/alerts.yml
	promtool test rules deploy/prometheus/alerts_test.yml

chaos: ## Check the promises over a million events and 200 faults; ARGS="--seed 7" replays a schedule
	go -C lab run ./chaos $(ARGS)

chaos-quick: ## The same on one broker, with each of the quicker faults once or more
	go -C lab run ./chaos --events 20000 --brokers 1 --faults 36 --rate 500 --gap 500ms --patience 2m $(ARGS)

chaos-broken: ## Take out each protection in turn, and see the checker notice
	go -C lab run ./chaos --without all $(ARGS)

soak: ## Run for 20 minutes, and check that memory, goroutines, tables and latency stay flat
	go -C lab run ./chaos --brokers 1 --soak 20m --rate 100 $(ARGS)

bench: ## Measure Millrace and its baselines; ARGS="--help" lists the flags
	@go -C lab run ./bench $(ARGS)

PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64

dist: ## Build archives of the millrace command for PLATFORMS, with checksums, in dist/
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		name=millrace-$${platform%/*}-$${platform#*/}; \
		CGO_ENABLED=0 GOOS=$${platform%/*} GOARCH=$${platform#*/} \
			go build -trimpath -buildvcs=auto -ldflags='-s -w' -o dist/$$name/millrace ./cmd/millrace; \
		cp -R LICENSE deploy dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && shasum -a 256 *.tar.gz > SHA256SUMS

lint: ## Run go vet and golangci-lint
	go vet -tags apachekafka ./...
	go -C lab vet -tags browser,apachekafka ./...
	$(GOLANGCI_LINT) run
	cd lab && $(GOLANGCI_LINT) run
