version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: queries.sql
    gen:
      go: {package: onpgx, out: onpgx, sql_package: pgx/v5, omit_unused_structs: true}
  - engine: postgresql
    schema: schema.sql
    queries: queries.sql
    gen:
      go: {package: onsql, out: onsql, omit_unused_structs: true}
