# promtool test rules alerts.test.yml
#
# Bridges a and b are scraped each minute. `stale _` is a restart: two scrapes fail. Bridge c
# replaces another under a new address, so its series appear with whatever value they have by then.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: timeouts in a row
    interval: 1m
    input_series:
      - series: toolbus_timeouts_in_a_row{job="bus", instance="a", tool="slow"}
        values: 0 2 3 stale _ 3 0
      - series: toolbus_timeouts_in_a_row{job="bus", instance="b", tool="slow"}
        values: 0 2 3 3 3 3 0
      - series: toolbus_timeouts_in_a_row{job="bus", instance="a", tool="uneven"}
        values: 2 0 2 stale _ 1 2
    alert_rule_test:
      # Two on each bridge are the same two.
      - { eval_time: 1m, alertname: ToolbusTimeoutsInARow }
      - eval_time: 2m
        alertname: ToolbusTimeoutsInARow
        exp_alerts: &timeouts
          - exp_labels: { job: bus, tool: slow, severity: warning }
            exp_annotations:
              summary: slow's last 3 attempts timed out.
              runbook_url: docs/guides/runbook.md#timeouts-in-a-row
      - { eval_time: 4m, alertname: ToolbusTimeoutsInARow, exp_alerts: *timeouts }
      - { eval_time: 5m, alertname: ToolbusTimeoutsInARow, exp_alerts: *timeouts }
      - { eval_time: 6m, alertname: ToolbusTimeoutsInARow }

  - name: registrations fail while one bridge is slow, the other restarts, and then all is well
    interval: 1m
    input_series:
      - series: toolbus_registrations_total{job="bus", instance="a", result="success"}
        values: 0+94x5 stale _ 0+94x12
      - series: toolbus_registrations_total{job="bus", instance="a", result="failure"}
        values: 0+6x5 stale _ 0 6 12x10
      - series: toolbus_registrations_total{job="bus", instance="b", result="success"}
        values: 0+94x20
      - series: toolbus_registrations_total{job="bus", instance="b", result="failure"}
        values: 0+6x10 60x9
      - series: toolbus_discovery_seconds_bucket{job="bus", instance="b", step="catalog", le="1.0"}
        values: 0+57x20
      - series: toolbus_discovery_seconds_bucket{job="bus", instance="b", step="catalog", le="2.5"}
        values: 0+60x20
      - series: toolbus_discovery_seconds_bucket{job="bus", instance="b", step="catalog", le="+Inf"}
        values: 0+60x20
      # Many quick lists do not hide a slow catalog.
      - series: toolbus_discovery_seconds_bucket{job="bus", instance="b", step="list", le="1.0"}
        values: 0+9000x20
      - series: toolbus_discovery_seconds_bucket{job="bus", instance="b", step="list", le="2.5"}
        values: 0+9000x20
      - series: toolbus_discovery_seconds_bucket{job="bus", instance="b", step="list", le="+Inf"}
        values: 0+9000x20
    alert_rule_test:
      - eval_time: 5m
        alertname: ToolbusRegistrationsFailing
        exp_alerts: &registrations
          - exp_labels: { job: bus, severity: critical }
            exp_annotations:
              summary: 6% of registrations fail, and discovery is slow.
              runbook_url: docs/guides/runbook.md#registrations-failing
      - { eval_time: 7m, alertname: ToolbusRegistrationsFailing, exp_alerts: *registrations }
      - { eval_time: 10m, alertname: ToolbusRegistrationsFailing, exp_alerts: *registrations }
      - { eval_time: 16m, alertname: ToolbusRegistrationsFailing }

  - name: failing registrations and slow discovery count only together, and on one bus
    interval: 1m
    input_series:
      - series: toolbus_registrations_total{job="quick", instance="a", result="failure"}
        values: 0+50x5
      - series: toolbus_discovery_seconds_bucket{job="quick", instance="a", step="list", le="1.0"}
        values: 0+995x5
      - series: toolbus_discovery_seconds_bucket{job="quick", instance="a", step="list", le="2.5"}
        values: 0+1000x5
      - series: toolbus_discovery_seconds_bucket{job="quick", instance="a", step="list", le="+Inf"}
        values: 0+1000x5
      # 4% fail, and bridge c has seen nothing but the last failures.
      - series: toolbus_registrations_total{job="slow", instance="b", result="success"}
        values: 0 120 240 360 480 480
      - series: toolbus_registrations_total{job="slow", instance="b", result="failure"}
        values: 0+4x5
      - series: toolbus_registrations_total{job="slow", instance="c", result="success"}
        values: _ _ _ _ 0 0
      - series: toolbus_registrations_total{job="slow", instance="c", result="failure"}
        values: _ _ _ _ 1 5
      - series: toolbus_discovery_seconds_bucket{job="slow", instance="b", step="list", le="1.0"}
        values: 0x5
      - series: toolbus_discovery_seconds_bucket{job="slow", instance="b", step="list", le="2.5"}
        values: 0+60x5
      - series: toolbus_discovery_seconds_bucket{job="slow", instance="b", step="list", le="+Inf"}
        values: 0+60x5
    alert_rule_test:
      - { eval_time: 5m, alertname: ToolbusRegistrationsFailing }

  - name: queued with no worker
    interval: 1m
    input_series:
      - series: toolbus_queue_depth{job="bus", instance="a", tool="invoice"}
        values: 9 0 2 stale _ 2 2
      - series: toolbus_queue_depth{job="bus", instance="b", tool="invoice"}
        values: 9 0 2 2 2 2 2
      - series: toolbus_tool_workers{job="bus", instance="a", tool="invoice"}
        values: 1 0 0 stale _ 0 0
      - series: toolbus_tool_workers{job="bus", instance="b", tool="invoice"}
        values: 1 0 0 0 0 0 1
    alert_rule_test:
      - { eval_time: 0m, alertname: ToolbusQueuedWithNoWorker }
      - { eval_time: 1m, alertname: ToolbusQueuedWithNoWorker }
      - eval_time: 2m
        alertname: ToolbusQueuedWithNoWorker
        exp_alerts: &queued
          - exp_labels: { job: bus, tool: invoice, severity: critical }
            exp_annotations:
              summary: invoice has no worker, and 2 queued.
              runbook_url: docs/guides/runbook.md#queued-with-no-worker
      - { eval_time: 4m, alertname: ToolbusQueuedWithNoWorker, exp_alerts: *queued }
      - { eval_time: 5m, alertname: ToolbusQueuedWithNoWorker, exp_alerts: *queued }
      # One bridge that sees a worker is enough.
      - { eval_time: 6m, alertname: ToolbusQueuedWithNoWorker }

  - name: an open breaker
    interval: 1m
    input_series:
      - series: toolbus_breaker_open{job="bus", instance="a", tool="weather"}
        values: 0 1 stale _ 1 0
      - series: toolbus_breaker_open{job="bus", instance="b", tool="weather"}
        values: 0 1 1 1 1 0
      - series: toolbus_breaker_open{job="bus", instance="b", tool="search"}
        values: 0x5
    alert_rule_test:
      - { eval_time: 0m, alertname: ToolbusBreakerOpen }
      - eval_time: 1m
        alertname: ToolbusBreakerOpen
        exp_alerts: &breaker
          - exp_labels: { job: bus, tool: weather, severity: critical }
            exp_annotations:
              summary: weather is not being tried, after too many failures in a row.
              runbook_url: docs/guides/runbook.md#breaker-open
      - { eval_time: 3m, alertname: ToolbusBreakerOpen, exp_alerts: *breaker }
      - { eval_time: 4m, alertname: ToolbusBreakerOpen, exp_alerts: *breaker }
      - { eval_time: 5m, alertname: ToolbusBreakerOpen }

  - name: a dead letter is new for five minutes, and a restart does not make it new again
    interval: 1m
    input_series:
      - series: toolbus_dead_letters_kept{job="bus", instance="a"}
        values: 0 1 stale _ 1 1 1 stale _ 1
      - series: toolbus_dead_letters_kept{job="bus", instance="b"}
        values: 0 1x8
      - series: toolbus_last_dead_letter_timestamp_seconds{job="bus", instance="a"}
        values: 0 50 stale _ 50 50 50 stale _ 50
      - series: toolbus_last_dead_letter_timestamp_seconds{job="bus", instance="b"}
        values: 0 50x8
    alert_rule_test:
      - { eval_time: 0m, alertname: ToolbusNewDeadLetters }
      - eval_time: 1m
        alertname: ToolbusNewDeadLetters
        exp_alerts: &letter
          - exp_labels: { job: bus, severity: warning }
            exp_annotations:
              summary: A call became a dead letter in the last five minutes; 1 in all.
              runbook_url: docs/guides/runbook.md#new-dead-letters
      - { eval_time: 3m, alertname: ToolbusNewDeadLetters, exp_alerts: *letter }
      - { eval_time: 5m, alertname: ToolbusNewDeadLetters, exp_alerts: *letter }
      - { eval_time: 6m, alertname: ToolbusNewDeadLetters }
      - { eval_time: 9m, alertname: ToolbusNewDeadLetters }

  - name: a dead letter from before the first scrape counts if it is new, until it is dropped
    interval: 1m
    input_series:
      - series: toolbus_dead_letters_kept{job="bus", instance="c"}
        values: _x10 1 0
      - series: toolbus_last_dead_letter_timestamp_seconds{job="bus", instance="c"}
        values: _x10 590 590
      - series: toolbus_dead_letters_kept{job="old", instance="c"}
        values: _x10 1 1
      - series: toolbus_last_dead_letter_timestamp_seconds{job="old", instance="c"}
        values: _x10 50 50
    alert_rule_test:
      - { eval_time: 10m, alertname: ToolbusNewDeadLetters, exp_alerts: *letter }
      - { eval_time: 11m, alertname: ToolbusNewDeadLetters }

  - name: a store that is short of room names its tool, until room returns
    interval: 1m
    input_series:
      - series: toolbus_store_filling{job="bus", instance="a", store="ledger", tool="pay"}
        values: _ 1 stale
      - series: toolbus_store_filling{job="bus", instance="b", store="ledger", tool="pay"}
        values: _ 1 stale
    alert_rule_test:
      - { eval_time: 0m, alertname: ToolbusDiskFilling }
      - eval_time: 1m
        alertname: ToolbusDiskFilling
        exp_alerts:
          - exp_labels: { job: bus, severity: critical, store: ledger, tool: pay }
            exp_annotations:
              summary: The store ledger is short of room. pay has put the most there.
              runbook_url: docs/guides/runbook.md#disk-filling
      - { eval_time: 2m, alertname: ToolbusDiskFilling }
