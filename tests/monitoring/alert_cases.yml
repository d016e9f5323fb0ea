# For `promtool test rules`. Each case has a model or group named ok, which must raise nothing.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: nothing has ever been scraped
    interval: 1m
    alert_rule_test:
      - eval_time: 3m
        alertname: RiparianNoWorker
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker of Riparian answers.
              runbook: docs/guides/runbook.md#ripariannoworker

  - name: workers
    interval: 1m
    input_series:
      - {series: 'riparian_healthy{group="gone"}', values: 1x3 stale}
      - {series: 'riparian_healthy{group="sick"}', values: 1x3 0x20}
      - {series: 'riparian_healthy{group="ok",instance="a"}', values: 1 0 1 stale}
      - {series: 'riparian_healthy{group="ok",instance="b"}', values: 1x24}
      - {series: 'riparian_model_version{model="gone"}', values: 0x3 stale}
      - {series: 'riparian_model_version{model="ok",instance="a"}', values: 0x3 stale}
      - {series: 'riparian_model_version{model="ok",instance="b"}', values: _x5 0x20}
      - {series: 'riparian_awaited_slices{model="stuck"}', values: 1x24}
      - {series: 'riparian_predictions_total{model="stuck"}', values: 7x24}
      - {series: 'riparian_learned_rows_total{model="stuck"}', values: 7x24}
      - {series: 'riparian_awaited_slices{model="ok"}', values: 1x24}
      - {series: 'riparian_predictions_total{model="ok"}', values: 7x24}
      - {series: 'riparian_learned_rows_total{model="ok"}', values: 0+100x24}
      - {series: 'riparian_consumer_lag{group="slow",topic="t",partition="0"}', values: 500x24}
      - {series: 'riparian_records_read_total{group="slow",topic="t"}', values: 0+100x24}
      - {series: 'riparian_consumer_lag{group="ok",topic="t",partition="0"}', values: 5000x24}
      - {series: 'riparian_records_read_total{group="ok",topic="t"}', values: 0+100000x24}
    promql_expr_test:
      - expr: count by (alertname, group, model) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RiparianNoWorker",group="gone"}', value: 1}
          - {labels: '{alertname="RiparianUnhealthy",group="sick"}', value: 1}
          - {labels: '{alertname="RiparianNoAggregator",model="gone"}', value: 1}
          - {labels: '{alertname="RiparianStalled",model="stuck"}', value: 1}
          - {labels: '{alertname="RiparianLagging",group="slow"}', value: 1}

  - name: shards, where the well ones must not hide the others
    interval: 1m
    input_series:
      - {series: 'riparian_healthy{group="ok"}', values: 1x44}
      - {series: 'riparian_model_version{model="part",shard="0"}', values: 0x44}
      - {series: 'riparian_model_version{model="part",shard="1"}', values: 0x3 stale}
      - {series: 'riparian_model_version{model="gone",shard="0"}', values: 0x3 stale}
      - {series: 'riparian_model_version{model="gone",shard="1"}', values: 0x3 stale}
      - {series: 'riparian_awaits_parent{model="new",shard="1"}', values: 1x44}
      - {series: 'riparian_awaited_slices{model="stuck",shard="0"}', values: 1x44}
      - {series: 'riparian_predictions_total{model="stuck",shard="0"}', values: 0+10x44}
      - {series: 'riparian_learned_rows_total{model="stuck",shard="0"}', values: 0+10x44}
      - {series: 'riparian_awaited_slices{model="stuck",shard="1"}', values: 1x44}
      - {series: 'riparian_predictions_total{model="stuck",shard="1"}', values: 7x44}
      - {series: 'riparian_learned_rows_total{model="stuck",shard="1"}', values: 7x44}
      - {series: 'riparian_consumer_lag{group="slow",topic="t",instance="a"}', values: 5000x44}
      - {series: 'riparian_records_read_total{group="slow",topic="t",instance="a"}', values: 0+100x44}
      - {series: 'riparian_records_read_total{group="slow",topic="t",instance="b"}', values: 0+9000x44}
      - {series: 'riparian_awaits_parent{model="hot",shard="0"}', values: 0x44}
      - {series: 'riparian_awaits_parent{model="hot",shard="1"}', values: 0x44}
      - {series: 'riparian_predictions_total{model="hot",shard="0"}', values: 0+1000x44}
      - {series: 'riparian_predictions_total{model="hot",shard="1"}', values: 0+3100x44}
      - {series: 'riparian_average_precision{model="blind",shard="0",window="recent"}', values: 0.4x44}
      - {series: 'riparian_average_precision{model="blind",shard="0",window="overall"}', values: 0.4x44}
      - {series: 'riparian_average_precision{model="blind",shard="1",window="recent"}', values: 0.1x44}
      - {series: 'riparian_average_precision{model="blind",shard="1",window="overall"}', values: 0.4x44}
      - {series: 'riparian_positives{model="blind",shard="1",window="recent"}', values: 200x44}
      - {series: 'riparian_input_problem{model="brief",shard="0",kind="scores"}', values: _x20 1x3 stale}
      - {series: 'riparian_input_problem{model="brief",shard="1",kind="scores"}', values: _x20 1x3 stale}
      - {series: 'riparian_input_problem{model="brief",shard="1",kind="scores",column="a"}', values: _x20 1x3 stale}
      - {series: 'riparian_input_problems_raised_total{model="brief",shard="0",kind="scores"}', values: 0x19 1x24}
      # It is raised from one shard, whose series then get the label.
      - {series: 'riparian_model_version{model="ok"}', values: 0x3 stale}
      - {series: 'riparian_model_version{model="ok",shard="0"}', values: _x4 0x40}
      - {series: 'riparian_model_version{model="ok",shard="1"}', values: _x6 0x38}
      - {series: 'riparian_awaits_parent{model="ok",shard="0"}', values: _x4 0x40}
      - {series: 'riparian_awaits_parent{model="ok",shard="1"}', values: _x4 1 1 0x38}
      - {series: 'riparian_predictions_total{model="ok"}', values: 0+4000x3 stale}
      - {series: 'riparian_predictions_total{model="ok",shard="0"}', values: _x4 16000+2900x40}
      - {series: 'riparian_predictions_total{model="ok",shard="1"}', values: _x6 0+1000x38}
    promql_expr_test:
      - expr: count by (alertname, group, model, shard) (ALERTS{alertstate="firing"})
        eval_time: 42m
        exp_samples:
          - {labels: '{alertname="RiparianNoAggregator",model="part",shard="1"}', value: 1}
          - {labels: '{alertname="RiparianNoAggregator",model="gone"}', value: 1}
          - {labels: '{alertname="RiparianShardNotStarted",model="new",shard="1"}', value: 1}
          - {labels: '{alertname="RiparianStalled",model="stuck",shard="1"}', value: 1}
          - {labels: '{alertname="RiparianLagging",group="slow"}', value: 1}
          - {labels: '{alertname="RiparianUnevenShards",model="hot",shard="1"}', value: 1}
          - {labels: '{alertname="RiparianDetectionFell",model="blind",shard="1"}', value: 1}
          - {labels: '{alertname="RiparianPastInputProblem",model="brief"}', value: 1}
    alert_rule_test:
      - eval_time: 42m
        alertname: RiparianStalled
        exp_alerts:
          - exp_labels: {severity: critical, model: stuck, shard: "1"}
            exp_annotations:
              summary: The predictions of stuck, shard 1, are waiting for statistics.
              runbook: docs/guides/runbook.md#riparianstalled

  - name: lost data
    interval: 1m
    input_series:
      - {series: 'riparian_healthy{group="ok"}', values: 1x24}
      - {series: 'riparian_dead_letters_total{model="few"}', values: 0x9 1x14}
      - {series: 'riparian_predictions_total{model="few"}', values: 0+100x24}
      - {series: 'riparian_dead_letters_total{model="many"}', values: 0+50x24}
      - {series: 'riparian_predictions_total{model="many"}', values: 0+100x24}
      - {series: 'riparian_dead_letters_total{model="ok"}', values: 9x5 stale _ 9x16}
      - {series: 'riparian_problem{model="late",cause="labels_late"}', values: 1x24}
      - {series: 'riparian_problem{model="ok",cause="labels_unknown_id"}', values: 0x15 1x8}
      - {series: 'riparian_problem{model="gap",cause="input_expired"}', values: 0x15 1x8}
      - {series: 'riparian_problem{model="ok",cause="input_expired"}', values: 0x24}
      - {series: 'riparian_expired_unread_total{group="jobs"}', values: 0x9 3x14}
    promql_expr_test:
      - expr: count by (alertname, group, model) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RiparianDeadLetters",model="few"}', value: 1}
          - {labels: '{alertname="RiparianDeadLetters",model="many"}', value: 1}
          - {labels: '{alertname="RiparianManyDeadLetters",model="many"}', value: 1}
          - {labels: '{alertname="RiparianLabelsLost",model="late"}', value: 1}
          - {labels: '{alertname="RiparianInputExpired",model="gap"}', value: 1}
          - {labels: '{alertname="RiparianInputExpired",group="jobs"}', value: 1}

  - name: input and scores
    interval: 1m
    input_series:
      - {series: 'riparian_healthy{group="ok"}', values: 1x44}
      - {series: 'riparian_input_problem{model="cents",kind="scale",column="a"}', values: _x20 1x24}
      - {series: 'riparian_input_problems_raised_total{model="cents",kind="scale"}', values: 0x19 1x24}
      - {series: 'riparian_input_problem{model="moved",kind="scores"}', values: 1x44}
      - {series: 'riparian_input_problem{model="moved",kind="new_column",column="b"}', values: 1x44}
      - {series: 'riparian_input_problems_raised_total{model="brief",kind="scale"}', values: 0x19 1x24}
      - {series: 'riparian_input_problem{model="ok",kind="scale",column="a"}', values: _x20 1x10 stale}
      - {series: 'riparian_input_problems_raised_total{model="ok",kind="scale"}', values: 0x19 1x24}
      - {series: 'riparian_input_problem{model="bad",kind="score_collapse"}', values: _x40 1x4}
      - {series: 'riparian_average_precision{model="blind",window="recent"}', values: 0.1x44}
      - {series: 'riparian_average_precision{model="blind",window="overall"}', values: 0.4x44}
      - {series: 'riparian_positives{model="blind",window="recent"}', values: 200x44}
      - {series: 'riparian_average_precision{model="ok",window="recent"}', values: 0.3x44}
      - {series: 'riparian_average_precision{model="ok",window="overall"}', values: 0.4x44}
      - {series: 'riparian_positives{model="ok",window="recent"}', values: 200x44}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="RiparianInputBroken",model="cents"}', value: 1}
          - {labels: '{alertname="RiparianInputChanged",model="moved"}', value: 2}
          - {labels: '{alertname="RiparianPastInputProblem",model="brief"}', value: 1}
          - {labels: '{alertname="RiparianScoreCollapse",model="bad"}', value: 1}
          - {labels: '{alertname="RiparianDetectionFell",model="blind"}', value: 1}
    alert_rule_test:
      - eval_time: 40m
        alertname: RiparianInputChanged
        exp_alerts:
          - exp_labels: {severity: warning, model: moved, kind: scores}
            exp_annotations:
              summary: moved has the problem scores.
              runbook: docs/guides/runbook.md#riparianinputchanged
          - exp_labels: {severity: warning, model: moved, kind: new_column, column: b}
            exp_annotations:
              summary: moved has the problem new_column in b.
              runbook: docs/guides/runbook.md#riparianinputchanged

  - name: frozen, through a change of worker
    interval: 5m
    input_series:
      - {series: 'riparian_healthy{group="ok"}', values: 1x300}
      - {series: 'riparian_frozen{model="cold",instance="a"}', values: 0 1x100 stale}
      - {series: 'riparian_frozen{model="cold",instance="b"}', values: _x104 1x196}
      - {series: 'riparian_frozen{model="ok"}', values: 0x100 1x200}
      - {series: 'riparian_frozen{model="young"}', values: _x200 1x100}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 24h30m
        exp_samples:
          - {labels: '{alertname="RiparianFrozenForLong",model="cold"}', value: 1}
