# The alerts that the console and `toolbus status` show. Like those, they fire at once.
# Every bridge reports the whole cluster's state, so `max` makes one alert of all their copies.
groups:
  - name: toolbus
    rules:
      - alert: ToolbusTimeoutsInARow
        expr: max by (job, tool) (toolbus_timeouts_in_a_row) >= 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.tool }}'s last {{ $value }} attempts timed out."
          runbook_url: docs/guides/runbook.md#timeouts-in-a-row

      - alert: ToolbusRegistrationsFailing
        expr: |
          max by (job) (increase(toolbus_registrations_total{result="failure"}[5m]))
            / max by (job) (sum without (result) (increase(toolbus_registrations_total[5m])))
            > 0.05
          and on (job)
          histogram_quantile(
            0.99, sum by (job, step, le) (rate(toolbus_discovery_seconds_bucket[5m]))
          ) > 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of registrations fail, and discovery is slow."
          runbook_url: docs/guides/runbook.md#registrations-failing

      - alert: ToolbusQueuedWithNoWorker
        expr: |
          max by (job, tool) (toolbus_queue_depth) > 0
          and
          max by (job, tool) (toolbus_tool_workers) == 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.tool }} has no worker, and {{ $value }} queued."
          runbook_url: docs/guides/runbook.md#queued-with-no-worker

      - alert: ToolbusBreakerOpen
        expr: max by (job, tool) (toolbus_breaker_open) == 1
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.tool }} is not being tried, after too many failures in a row."
          runbook_url: docs/guides/runbook.md#breaker-open

      # Not the counter's increase, which misses a letter from before a bridge's first scrape.
      - alert: ToolbusNewDeadLetters
        expr: |
          max by (job) (toolbus_dead_letters_kept) > 0
          and
          max by (job) (toolbus_last_dead_letter_timestamp_seconds) > time() - 300
        labels:
          severity: warning
        annotations:
          summary: "A call became a dead letter in the last five minutes; {{ $value }} in all."
          runbook_url: docs/guides/runbook.md#new-dead-letters

      - alert: ToolbusDiskFilling
        expr: max by (job, store, tool) (toolbus_store_filling) == 1
        labels:
          severity: critical
        annotations:
          summary: "The store {{ $labels.store }} is short of room.{{ with $labels.tool }} {{ . }} has put the most there.{{ end }}"
          runbook_url: docs/guides/runbook.md#disk-filling
