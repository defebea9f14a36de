CREATE TABLE orders (id text PRIMARY KEY, payments bigint NOT NULL DEFAULT 0);
