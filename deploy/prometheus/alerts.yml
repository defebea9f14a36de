# docs/runbook.md says what each alert means and what to type.
#
# Several processes may report the gauges of one schema, so the rules take the
# maximum. If two databases have a schema of the same name, give their scrape
# targets a label `database`, which every rule keeps.
groups:
  - name: millrace
    rules:
      - alert: MillraceEventsPending
        expr: max by (database, schema) (millrace_outbox_pending_age_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: An event of {{ $labels.schema }} has been pending for {{ $value | humanizeDuration }}.
          action: millrace doctor --schema {{ $labels.schema }}

      - alert: MillraceNoRelay
        expr: max by (database, schema) (millrace_outbox_leased) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No relay is leading {{ $labels.schema }}.
          action: millrace doctor --schema {{ $labels.schema }}

      # The others are blind while this fires. It forgets a schema after a day.
      - alert: MillraceStatusUnknown
        expr: |
          max by (database, schema) (max_over_time(millrace_status_up[1d]))
            unless max by (database, schema) (millrace_status_up) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Nothing reports the backlog of {{ $labels.schema }}.
          action: millrace status --schema {{ $labels.schema }}

      - alert: MillraceEventsParked
        expr: max by (database, schema) (millrace_outbox_parked) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} events of {{ $labels.schema }} are parked.'
          action: millrace parked list --schema {{ $labels.schema }}

      - alert: MillraceDeadLetters
        expr: max by (database, schema, consumer) (millrace_inbox_dead_letters) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.consumer }} has {{ $value }} dead letters.'
          action: millrace dead-letters list --schema {{ $labels.schema }}

      - alert: MillraceSagasStuck
        expr: max by (database, schema) (millrace_sagas{status="stuck"}) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} sagas of {{ $labels.schema }} are stuck.'
          action: millrace sagas list --status stuck --schema {{ $labels.schema }}

      - alert: MillraceSagasWaiting
        expr: max by (database, schema) (millrace_sagas{status="waiting"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} sagas of {{ $labels.schema }} wait for their definition.'
          action: millrace sagas list --status waiting --schema {{ $labels.schema }}

      - alert: MillraceNoOrchestrator
        expr: max by (database, schema) (millrace_sagas_overdue_age_seconds) > 300
        labels: {severity: critical}
        annotations:
          summary: No orchestrator has looked at a saga of {{ $labels.schema }} for {{ $value | humanizeDuration }}.
          action: millrace sagas list --status running --schema {{ $labels.schema }}

      - alert: MillraceHandlerGone
        expr: max by (database, schema, consumer, handler) (millrace_handler_state{state="gone"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The handler {{ $labels.handler }} of {{ $labels.consumer }} has had no instance for 2 minutes.
          action: millrace consumers show {{ $labels.consumer }} {{ $labels.handler }} --schema {{ $labels.schema }}

      - alert: MillraceHandlerHung
        expr: max by (database, schema, consumer, handler) (millrace_handler_state{state="hung"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The handler {{ $labels.handler }} of {{ $labels.consumer }} has finished nothing for 2 minutes, with messages waiting.
          action: millrace consumers show {{ $labels.consumer }} {{ $labels.handler }} --schema {{ $labels.schema }}

      - alert: MillraceHandlerBehind
        expr: max by (database, schema, consumer, handler) (millrace_handler_state{state="behind"}) > 0
        labels: {severity: critical}
        annotations:
          summary: The handler {{ $labels.handler }} of {{ $labels.consumer }} is at least 5 minutes behind.
          action: millrace consumers show {{ $labels.consumer }} {{ $labels.handler }} --schema {{ $labels.schema }}

      - alert: MillraceHandlerPaused
        expr: max by (database, schema, consumer, handler) (millrace_handler_state{state=~"paused|pausing|preparing"}) > 0
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: The handler {{ $labels.handler }} of {{ $labels.consumer }} has been held back for an hour.
          action: millrace consumers show {{ $labels.consumer }} {{ $labels.handler }} --schema {{ $labels.schema }}

      - alert: MillraceBreakerOpen
        expr: max by (database, schema, consumer, handler) (millrace_handler_breaker_open) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The handler {{ $labels.handler }} of {{ $labels.consumer }} has failed for every key for 2 minutes.
          action: millrace consumers show {{ $labels.consumer }} {{ $labels.handler }} --schema {{ $labels.schema }}

      # A dead letter holds its key too, and has an alert of its own.
      - alert: MillraceKeyHeld
        expr: |
          max by (database, schema, consumer) (millrace_inbox_held_age_seconds) > 900
            unless max by (database, schema, consumer) (millrace_inbox_dead_letters) > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.consumer }} has held a key for {{ $value | humanizeDuration }}.'
          action: millrace status --schema {{ $labels.schema }}

      - alert: MillraceConsumerFailing
        expr: |
          sum by (database, schema, consumer, handler) (rate(millrace_consumer_failures_total[5m])) > 0
            unless 10 * sum by (database, schema, consumer, handler) (rate(millrace_consumer_failures_total[5m]))
              <= sum by (database, schema, consumer, handler) (rate(millrace_consumer_handled_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The handler {{ $labels.handler }} of {{ $labels.consumer }} keeps failing.
          action: millrace status --schema {{ $labels.schema }}

      - alert: MillraceBrokerFailing
        expr: sum by (database, schema) (rate(millrace_relay_broker_failures_total{reason="unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The relay of {{ $labels.schema }} keeps failing to reach the broker.
          action: millrace doctor --schema {{ $labels.schema }}

      - alert: MillraceRelayInterrupted
        expr: sum by (database, schema) (rate(millrace_relay_interruptions_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A relay of {{ $labels.schema }} keeps losing the database or its lease.
          action: millrace doctor --schema {{ $labels.schema }}

      - alert: MillraceGapOpen
        expr: max by (database, schema) (millrace_outbox_gap_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A transaction has held a gap in {{ $labels.schema }} for {{ $value | humanizeDuration }}.
          action: millrace doctor --schema {{ $labels.schema }}

      - alert: MillraceArchiveFailing
        expr: sum by (database, job) (rate(millrace_chore_failures_total{chore="archive old events"}[7m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} cannot archive old events, and so deletes none.'
          action: Search its log for "could not archive old events".

      - alert: MillraceChoreFailing
        expr: sum by (database, job, chore) (rate(millrace_chore_failures_total{chore!="archive old events"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.job }} keeps failing to {{ $labels.chore }}.'
          action: Search its log for "could not {{ $labels.chore }}".

      # A consumer often finds the loss before its first scrape, so a new series counts too.
      - alert: MillraceRecordsExpired
        expr: >-
          sum by (database, group, topic) (increase(millrace_kafka_expired_total[1h])) > 0
          or sum by (database, group, topic) (millrace_kafka_expired_total unless millrace_kafka_expired_total offset 1h) > 0
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted records of {{ $labels.topic }} before {{ $labels.group }} read them.
          action: Search the consumer's log for "deleted before they were read", and send those events again.
