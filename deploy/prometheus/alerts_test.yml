# Run by `make test-alerts`. Series have one value a minute.
rule_files: [alerts.yml]
tests:
  - name: an event is pending for five minutes, and two reporters make one alert
    interval: 1m
    input_series:
      - {series: 'millrace_outbox_pending_age_seconds{schema="shop", instance="a"}', values: '0+60x10'}
      - {series: 'millrace_outbox_pending_age_seconds{schema="shop", instance="b"}', values: '0+60x10'}
    alert_rule_test:
      - {alertname: MillraceEventsPending, eval_time: 5m, exp_alerts: []}
      - alertname: MillraceEventsPending
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop}
            exp_annotations:
              summary: An event of shop has been pending for 6m 0s.
              action: millrace doctor --schema shop

  - name: a failover is quiet, and a lease that stays free is not
    interval: 1m
    input_series:
      - {series: 'millrace_outbox_leased{schema="shop"}', values: '1 0 1 0 0 0'}
    alert_rule_test:
      - {alertname: MillraceNoRelay, eval_time: 4m, exp_alerts: []}
      - alertname: MillraceNoRelay
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop}
            exp_annotations:
              summary: No relay is leading shop.
              action: millrace doctor --schema shop

  - name: the reporter goes away
    interval: 1m
    input_series:
      - {series: 'millrace_status_up{schema="shop"}', values: '1 1 stale'}
    alert_rule_test:
      - {alertname: MillraceStatusUnknown, eval_time: 4m, exp_alerts: []}
      - alertname: MillraceStatusUnknown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop}
            exp_annotations:
              summary: Nothing reports the backlog of shop.
              action: millrace status --schema shop

  - name: the last reporter that could read the tables no longer can
    interval: 1m
    input_series:
      - {series: 'millrace_status_up{schema="shop", instance="a"}', values: '0x20'}
      - {series: 'millrace_status_up{schema="shop", instance="b"}', values: '1x9 0x10'}
    alert_rule_test:
      - {alertname: MillraceStatusUnknown, eval_time: 9m, exp_alerts: []}
      - alertname: MillraceStatusUnknown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop}
            exp_annotations:
              summary: Nothing reports the backlog of shop.
              action: millrace status --schema shop

  - name: events stay parked
    interval: 1m
    input_series:
      - {series: 'millrace_outbox_parked{schema="shop"}', values: '0 3x10'}
    alert_rule_test:
      - {alertname: MillraceEventsParked, eval_time: 5m, exp_alerts: []}
      - alertname: MillraceEventsParked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop}
            exp_annotations:
              summary: 3 events of shop are parked.
              action: millrace parked list --schema shop

  - name: dead letters appear in one of two databases
    interval: 1m
    input_series:
      - {series: 'millrace_inbox_dead_letters{schema="shop", consumer="inventory", database="eu"}', values: '0 2'}
      - {series: 'millrace_inbox_dead_letters{schema="shop", consumer="inventory", database="us"}', values: '0 0'}
    alert_rule_test:
      - {alertname: MillraceDeadLetters, eval_time: 0m, exp_alerts: []}
      - alertname: MillraceDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop, consumer: inventory, database: eu}
            exp_annotations:
              summary: inventory has 2 dead letters.
              action: millrace dead-letters list --schema shop

  - name: sagas get stuck
    interval: 1m
    input_series:
      - {series: 'millrace_sagas{schema="shop", status="stuck"}', values: '0 2'}
      - {series: 'millrace_sagas{schema="shop", status="running"}', values: '9 9'}
    alert_rule_test:
      - {alertname: MillraceSagasStuck, eval_time: 0m, exp_alerts: []}
      - alertname: MillraceSagasStuck
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop}
            exp_annotations:
              summary: 2 sagas of shop are stuck.
              action: millrace sagas list --status stuck --schema shop

  - name: sagas wait for longer than a deploy
    interval: 1m
    input_series:
      - {series: 'millrace_sagas{schema="shop", status="waiting"}', values: '4x20'}
    alert_rule_test:
      - {alertname: MillraceSagasWaiting, eval_time: 14m, exp_alerts: []}
      - alertname: MillraceSagasWaiting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, schema: shop}
            exp_annotations:
              summary: 4 sagas of shop wait for their definition.
              action: millrace sagas list --status waiting --schema shop

  - name: sagas fall due with no orchestrator
    interval: 1m
    input_series:
      - {series: 'millrace_sagas_overdue_age_seconds{schema="shop"}', values: '0+60x10'}
    alert_rule_test:
      - {alertname: MillraceNoOrchestrator, eval_time: 5m, exp_alerts: []}
      - alertname: MillraceNoOrchestrator
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop}
            exp_annotations:
              summary: No orchestrator has looked at a saga of shop for 6m 0s.
              action: millrace sagas list --status running --schema shop

  - name: handlers are gone, hung, behind and paused, beside one that runs
    interval: 1m
    input_series:
      - {series: 'millrace_handler_state{schema="shop", consumer="billing", handler="running-one", topic="orders", state="running"}', values: '1x70'}
      - {series: 'millrace_handler_state{schema="shop", consumer="billing", handler="gone-one", topic="orders", state="gone"}', values: '1x70'}
      - {series: 'millrace_handler_state{schema="shop", consumer="billing", handler="hung-one", topic="orders", state="hung"}', values: '1x70'}
      - {series: 'millrace_handler_state{schema="shop", consumer="billing", handler="behind-one", topic="orders", state="behind"}', values: '1x70'}
      - {series: 'millrace_handler_state{schema="shop", consumer="billing", handler="paused-one", topic="orders", state="paused"}', values: '1x70'}
      - {series: 'millrace_handler_breaker_open{schema="shop", consumer="billing", handler="failing-one", topic="orders"}', values: '1x70'}
      - {series: 'millrace_handler_breaker_open{schema="shop", consumer="billing", handler="recovered-one", topic="orders"}', values: '1 0x69'}
    alert_rule_test:
      - alertname: MillraceHandlerGone
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop, consumer: billing, handler: gone-one}
            exp_annotations:
              summary: The handler gone-one of billing has had no instance for 2 minutes.
              action: millrace consumers show billing gone-one --schema shop
      - alertname: MillraceHandlerHung
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop, consumer: billing, handler: hung-one}
            exp_annotations:
              summary: The handler hung-one of billing has finished nothing for 2 minutes, with messages waiting.
              action: millrace consumers show billing hung-one --schema shop
      - alertname: MillraceHandlerBehind
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop, consumer: billing, handler: behind-one}
            exp_annotations:
              summary: The handler behind-one of billing is at least 5 minutes behind.
              action: millrace consumers show billing behind-one --schema shop
      - {alertname: MillraceHandlerPaused, eval_time: 59m, exp_alerts: []}
      - alertname: MillraceHandlerPaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop, consumer: billing, handler: paused-one}
            exp_annotations:
              summary: The handler paused-one of billing has been held back for an hour.
              action: millrace consumers show billing paused-one --schema shop
      - {alertname: MillraceBreakerOpen, eval_time: 1m, exp_alerts: []}
      - alertname: MillraceBreakerOpen
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, schema: shop, consumer: billing, handler: failing-one}
            exp_annotations:
              summary: The handler failing-one of billing has failed for every key for 2 minutes.
              action: millrace consumers show billing failing-one --schema shop

  - name: a key is held, and not by a dead letter
    interval: 1m
    input_series:
      - {series: 'millrace_inbox_held_age_seconds{schema="shop", consumer="inventory"}', values: '0+60x30'}
      - {series: 'millrace_inbox_dead_letters{schema="shop", consumer="inventory"}', values: '0x19 1x10'}
    alert_rule_test:
      - {alertname: MillraceKeyHeld, eval_time: 25m, exp_alerts: []}
      - alertname: MillraceKeyHeld
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, schema: shop, consumer: inventory}
            exp_annotations:
              summary: inventory has held a key for 16m 0s.
              action: millrace status --schema shop

  - name: one handler has never succeeded, and another seldom fails
    interval: 1m
    input_series:
      - {series: 'millrace_consumer_failures_total{schema="shop", consumer="inventory", handler="reserve"}', values: '0+5x20'}
      - {series: 'millrace_consumer_failures_total{schema="shop", consumer="inventory", handler="sell"}', values: '0+5x20'}
      - {series: 'millrace_consumer_handled_total{schema="shop", consumer="inventory", handler="sell"}', values: '0+500x20'}
    alert_rule_test:
      - {alertname: MillraceConsumerFailing, eval_time: 10m, exp_alerts: []}
      - alertname: MillraceConsumerFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, schema: shop, consumer: inventory, handler: reserve}
            exp_annotations:
              summary: The handler reserve of inventory keeps failing.
              action: millrace status --schema shop

  - name: the broker keeps failing, and refusals do not count
    interval: 1m
    input_series:
      - {series: 'millrace_relay_broker_failures_total{schema="shop", reason="unavailable"}', values: '0x14 0+5x20'}
      - {series: 'millrace_relay_broker_failures_total{schema="shop", reason="refused"}', values: '0+5x40'}
    alert_rule_test:
      - {alertname: MillraceBrokerFailing, eval_time: 14m, exp_alerts: []}
      - alertname: MillraceBrokerFailing
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, schema: shop}
            exp_annotations:
              summary: The relay of shop keeps failing to reach the broker.
              action: millrace doctor --schema shop

  - name: one interruption is quiet, and a run of them is not
    interval: 1m
    input_series:
      - {series: 'millrace_relay_interruptions_total{schema="shop"}', values: '0 1x13 1+1x20'}
    alert_rule_test:
      - {alertname: MillraceRelayInterrupted, eval_time: 12m, exp_alerts: []}
      - alertname: MillraceRelayInterrupted
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, schema: shop}
            exp_annotations:
              summary: A relay of shop keeps losing the database or its lease.
              action: millrace doctor --schema shop

  - name: a gap stays open for an hour
    interval: 1m
    input_series:
      - {series: 'millrace_outbox_gap_age_seconds{schema="shop"}', values: '0+60x70'}
    alert_rule_test:
      - {alertname: MillraceGapOpen, eval_time: 60m, exp_alerts: []}
      - alertname: MillraceGapOpen
        eval_time: 66m
        exp_alerts:
          - exp_labels: {severity: warning, schema: shop}
            exp_annotations:
              summary: A transaction has held a gap in shop for 1h 6m 0s.
              action: millrace doctor --schema shop

  - name: an archive keeps failing, and another fails once
    interval: 1m
    input_series:
      - {series: 'millrace_chore_failures_total{job="orders", chore="archive old events"}', values: '0+1x30'}
      - {series: 'millrace_chore_failures_total{job="billing", chore="archive old events"}', values: '0 1x30'}
    alert_rule_test:
      - {alertname: MillraceArchiveFailing, eval_time: 10m, exp_alerts: []}
      - alertname: MillraceArchiveFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: orders}
            exp_annotations:
              summary: orders cannot archive old events, and so deletes none.
              action: Search its log for "could not archive old events".

  - name: a clean-up keeps failing
    interval: 1m
    input_series:
      - {series: 'millrace_chore_failures_total{job="orders", chore="prune sagas"}', values: '0+1x30'}
    alert_rule_test:
      - {alertname: MillraceChoreFailing, eval_time: 20m, exp_alerts: []}
      - alertname: MillraceChoreFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job: orders, chore: prune sagas}
            exp_annotations:
              summary: orders keeps failing to prune sagas.
              action: Search its log for "could not prune sagas".

  - name: records expire unread, in a running consumer and before a new one's first scrape
    interval: 1m
    input_series:
      - {series: 'millrace_kafka_expired_total{group="billing", topic="orders"}', values: '0x89 8x90'}
      - {series: 'millrace_kafka_expired_total{group="stock", topic="orders"}', values: '_x90 8x90'}
    alert_rule_test:
      - {alertname: MillraceRecordsExpired, eval_time: 80m, exp_alerts: []}
      - alertname: MillraceRecordsExpired
        eval_time: 92m
        exp_alerts:
          - exp_labels: {severity: critical, group: billing, topic: orders}
            exp_annotations:
              summary: Kafka deleted records of orders before billing read them.
              action: Search the consumer's log for "deleted before they were read", and send those events again.
          - exp_labels: {severity: critical, group: stock, topic: orders}
            exp_annotations:
              summary: Kafka deleted records of orders before stock read them.
              action: Search the consumer's log for "deleted before they were read", and send those events again.
      - {alertname: MillraceRecordsExpired, eval_time: 160m, exp_alerts: []}
