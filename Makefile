ifeq ($(RACE),1)
export GOFLAGS := $(shell go env GOFLAGS) -race
endif

GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# Any package whose tests ask for a broker joins these by itself.
KAFKA_PACKAGES = ./kafka/... ./cmd/... ./examples/... ./internal/devstack \
	$(sort $(dir $(shell grep -rlE --include='*_test.go' 'testenv\.(Brokers|Topic)\b' .)))

.PHONY: help demo test test-browser test-kafka test-alerts bench lint

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

demo: ## Run the checkout example; ARGS="--orders 500" passes flags
	@go run ./examples/checkout $(ARGS)

test: ## Run the tests; RACE=1 adds the race detector
	go test ./...

test-browser: ## Test the dashboard in headless Chromium (needs chromium on PATH, or CHROMIUM)
	go test -count=1 -tags browser -run '^TestBrowser' ./admin/dashboard

test-kafka: ## Run the Kafka-facing tests and the demo on Apache Kafka (needs Java, Maven and psql)
	go run ./internal/devstack/withkafka sh -c \
		'go test -count=1 -tags apachekafka $(KAFKA_PACKAGES) && go run ./examples/checkout'
	go test -count=1 -tags apachekafka -run Debezium ./bench

test-alerts: ## Check and test the alert rules (needs promtool)
	promtool check rules deploy/prometheus/alerts.yml
	promtool test rules deploy/prometheus/alerts_test.yml

bench: ## Measure Millrace and its baselines; ARGS="--help" lists the flags
	@go run ./bench $(ARGS)

lint: ## Run go vet and golangci-lint
	go vet -tags browser,apachekafka ./...
	$(GOLANGCI_LINT) run
