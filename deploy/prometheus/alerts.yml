# Alert rules for Riparian's workers. docs/guides/runbook.md has a section for each alert.
# `critical` should wake somebody, and `warning` can wait for the morning.
groups:
  - name: riparian-workers
    rules:
      - alert: RiparianNoWorker
        expr: |
          max by (group) (max_over_time(riparian_healthy[1d]))
            unless max by (group) (riparian_healthy)
          or absent(riparian_healthy) unless on () max_over_time(riparian_healthy[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'No worker of {{ or $labels.group "Riparian" }} answers.'
          runbook: docs/guides/runbook.md#ripariannoworker

      - alert: RiparianNoAggregator
        expr: |
          max by (model) (max_over_time(riparian_model_version[1d]))
            unless max by (model) (riparian_model_version)
          or max by (model, shard) (max_over_time(riparian_model_version{shard!=""}[1d]))
            and on (model) riparian_model_version
            unless max by (model, shard) (riparian_model_version)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            No worker runs the aggregator of {{ $labels.model }}
            {{- with $labels.shard }}, shard {{ . }}{{ end }}.
          runbook: docs/guides/runbook.md#ripariannoaggregator

      - alert: RiparianShardNotStarted
        expr: max by (model, shard) (riparian_awaits_parent) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.model }} is waiting for its parent."
          runbook: docs/guides/runbook.md#riparianshardnotstarted

      - alert: RiparianUnhealthy
        expr: riparian_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.group }} is unhealthy. Its /healthz says why."
          runbook: docs/guides/runbook.md#riparianunhealthy

      - alert: RiparianStalled
        expr: |
          max by (model, shard) (riparian_awaited_slices) > 0
            and sum by (model, shard) (increase(riparian_predictions_total[3m])) == 0
            and sum by (model, shard) (increase(riparian_learned_rows_total[3m])) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The predictions of {{ $labels.model }}
            {{- with $labels.shard }}, shard {{ . }},{{ end }} are waiting for statistics.
          runbook: docs/guides/runbook.md#riparianstalled

      # In time, so that it suits any pace: reading the backlog would take over a minute.
      # For each worker, or the pace of other shards would hide one that is behind.
      - alert: RiparianLagging
        expr: |
          sum by (group, topic, instance) (riparian_consumer_lag)
            > 60 * sum by (group, topic, instance) (rate(riparian_records_read_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A worker of {{ $labels.group }} is over a minute behind on {{ $labels.topic }}."
          runbook: docs/guides/runbook.md#riparianlagging

      # One shard has over three times the mean of the others: r > 3 (sum - r) / (count - 1).
      - alert: RiparianUnevenShards
        expr: |
          sum by (model, shard) (increase(riparian_predictions_total{shard!=""}[10m])) > 1000
            > on (model) group_left
          3 * sum by (model) (increase(riparian_predictions_total{shard!=""}[10m]))
            / (2 + count by (model) (max by (model, shard) (riparian_awaits_parent)))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.model }} has far more than its share."
          runbook: docs/guides/runbook.md#riparianunevenshards

  - name: riparian-lost-data
    rules:
      - alert: RiparianDeadLetters
        expr: sum by (model) (increase(riparian_dead_letters_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has rejected records."
          runbook: docs/guides/runbook.md#ripariandeadletters

      - alert: RiparianManyDeadLetters
        expr: |
          sum by (model) (increase(riparian_dead_letters_total[5m]))
            > 10 + 0.1 * sum by (model) (increase(riparian_predictions_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} rejects much of its input."
          runbook: docs/guides/runbook.md#riparianmanydeadletters

      - alert: RiparianLabelsLost
        expr: max by (model, cause) (riparian_problem{cause=~"labels_.*"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is losing labels: {{ $labels.cause }}."
          runbook: docs/guides/runbook.md#riparianlabelslost

      - alert: RiparianInputExpired
        expr: |
          max by (model) (riparian_problem{cause="input_expired"}) == 1
          or sum by (group) (increase(riparian_expired_unread_total{group!=""}[1d])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted input of {{ or $labels.model $labels.group }} before it was read."
          runbook: docs/guides/runbook.md#riparianinputexpired

  - name: riparian-models
    rules:
      # The model goes on predicting from the broken column, and learning from it.
      - alert: RiparianInputBroken
        expr: |
          max by (model, kind, column) (
            riparian_input_problem{kind=~"scale|vanished_column|labelled_only"}
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has the problem {{ $labels.kind }} in {{ $labels.column }}."
          runbook: docs/guides/runbook.md#riparianinputbroken

      - alert: RiparianInputChanged
        expr: |
          max by (model, kind, column) (
            riparian_input_problem{kind=~"distribution|missing_values|new_column|scores"}
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.model }} has the problem {{ $labels.kind }}
            {{- with $labels.column }} in {{ . }}{{ end }}.
          runbook: docs/guides/runbook.md#riparianinputchanged

      # On a fast stream, thousands of bad rows come and go between two scrapes.
      - alert: RiparianPastInputProblem
        expr: |
          sum by (model, kind) (increase(riparian_input_problems_raised_total[30m])) > 0
            unless max by (model, kind) (riparian_input_problem)
            unless on (model, kind) count_over_time(
              ALERTS{alertstate="firing", alertname=~"RiparianInput.*|RiparianScoreCollapse"}[35m]
            )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} briefly had the problem {{ $labels.kind }}."
          runbook: docs/guides/runbook.md#riparianpastinputproblem

      - alert: RiparianScoreCollapse
        expr: max by (model, kind) (riparian_input_problem{kind=~"score_collapse|label_shift"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} may have learned from bad labels: {{ $labels.kind }}."
          runbook: docs/guides/runbook.md#riparianscorecollapse

      # A rare class can be lost with hardly a change in the error.
      - alert: RiparianDetectionFell
        expr: |
          max by (model, shard) (riparian_average_precision{window="recent"})
            < 0.5 * max by (model, shard) (riparian_average_precision{window="overall"})
          and max by (model, shard) (riparian_positives{window="recent"}) >= 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            The average precision of {{ $labels.model }}
            {{- with $labels.shard }}, shard {{ . }},{{ end }} is under half of its usual level.
          runbook: docs/guides/runbook.md#ripariandetectionfell

      # Not `for`, which would start again whenever a worker does.
      - alert: RiparianFrozenForLong
        expr: |
          min by (model) (min_over_time(riparian_frozen[1d])) == 1
            and max by (model) (max_over_time(riparian_frozen[1h] offset 23h))
            and max by (model) (riparian_frozen)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has been frozen for a day."
          runbook: docs/guides/runbook.md#riparianfrozenforlong
