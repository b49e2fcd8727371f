# Each rule is first quiet and then fires. Run with `promtool test rules`.
rule_files: [../../../ops/deploy/prometheus/rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'purveyor_live{role="worker"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: PurveyorNoWorker, eval_time: 5m}
      - alertname: PurveyorNoWorker
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No worker is running, so nothing is answered."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_live{role="trainer"}', values: 1x5 stale}
      - {series: 'purveyor_live{role="dashboard"}', values: 1x20}
    alert_rule_test:
      - {alertname: PurveyorProcessMissing, eval_time: 9m}
      - alertname: PurveyorProcessMissing
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, role: trainer}
            exp_annotations: {summary: "No trainer is running."}
  - interval: 1m
    input_series:
      - {series: 'up{job="purveyor",instance="a"}', values: 1 0 1 0x5}
      - {series: 'up{job="other",instance="b"}', values: 0x8}
    alert_rule_test:
      - {alertname: PurveyorProcessDown, eval_time: 3m}
      - alertname: PurveyorProcessDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: purveyor, instance: a}
            exp_annotations: {summary: "a cannot be scraped."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_live{role="worker",instance="a"}', values: 1x3 0x3}
    alert_rule_test:
      - {alertname: PurveyorStalled, eval_time: 3m}
      - alertname: PurveyorStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, role: worker, instance: a}
            exp_annotations: {summary: "The worker at a has stalled."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_server_up{server="redis",instance="a"}', values: 1x3 0x3}
      - {series: 'purveyor_server_up{server="redis",instance="b"}', values: 1x7}
    alert_rule_test:
      - {alertname: PurveyorServerDown, eval_time: 3m}
      - alertname: PurveyorServerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, server: redis}
            exp_annotations: {summary: "A process cannot use redis."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_lag_stuck_seconds{group="items",topic="orders"}', values: 0+60x9}
      - {series: 'purveyor_lag_stuck_seconds{group="webhook",topic="alerts"}', values: 999x9}
    alert_rule_test:
      - {alertname: PurveyorConsumerStuck, eval_time: 4m}
      - alertname: PurveyorConsumerStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, group: items, topic: orders}
            exp_annotations: {summary: "items has not moved on orders for five minutes."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_lag_messages{group="items",topic="orders"}', values: 0+5000x20}
      - {series: 'purveyor_lag_messages{group="backorder",topic="draining"}', values: 900000-9000x20}
    alert_rule_test:
      - {alertname: PurveyorFallingBehind, eval_time: 8m}
      - alertname: PurveyorFallingBehind
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, group: items, topic: orders}
            exp_annotations: {summary: "items is falling behind on orders."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_latency_seconds_bucket{topic="orders",le="15"}', values: 0+10x15 150x25}
      - {series: 'purveyor_latency_seconds_bucket{topic="orders",le="60"}', values: 0+10x40}
      - {series: 'purveyor_latency_seconds_bucket{topic="orders",le="+Inf"}', values: 0+10x40}
    alert_rule_test:
      - {alertname: PurveyorSlowAnswers, eval_time: 15m}
      - alertname: PurveyorSlowAnswers
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, topic: orders}
            exp_annotations: {summary: "Messages on orders wait over 15 s."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_dead_letters_total{topic="orders"}', values: _x30 1x5}
      - {series: 'purveyor_dead_letters_total{topic="items"}', values: 4x35}
    alert_rule_test:
      - {alertname: PurveyorDeadLetters, eval_time: 25m}
      - alertname: PurveyorDeadLetters
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning, topic: orders}
            exp_annotations: {summary: "Messages on orders could not be answered."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_state_restores_total{job="purveyor"}', values: 1x10 2x10 5x10}
    alert_rule_test:
      - {alertname: PurveyorStateKeepsBeingLost, eval_time: 15m}
      - alertname: PurveyorStateKeepsBeingLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Redis has lost its state several times in an hour."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_webhook_failures_total', values: 0+1x30}
      - {series: 'purveyor_webhook_alerts_total', values: 0+9x10 90x20}
    alert_rule_test:
      - {alertname: PurveyorWebhookFailing, eval_time: 10m}
      - alertname: PurveyorWebhookFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The webhook's receiver is not taking alerts."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_model_refusals_total{kind="items"}', values: 3x6 5+2x5}
    alert_rule_test:
      - {alertname: PurveyorModelRefused, eval_time: 6m}
      - alertname: PurveyorModelRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, kind: items}
            exp_annotations: {summary: "A worker cannot load the released items model."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_outputs_total{topic="alerts",basis="model"}', values: 0+9x70 630x120}
      - {series: 'purveyor_outputs_total{topic="alerts",basis="rule"}', values: 0+1x190}
    alert_rule_test:
      - {alertname: PurveyorFallbacks, eval_time: 70m}
      - alertname: PurveyorFallbacks
        eval_time: 180m
        exp_alerts:
          - exp_labels: {severity: warning, topic: alerts}
            exp_annotations: {summary: "A plain rule gives most answers on alerts."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_training_failures{kind="items"}', values: 0 1 2}
    alert_rule_test:
      - {alertname: PurveyorTrainingFailing, eval_time: 1m}
      - alertname: PurveyorTrainingFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, kind: items}
            exp_annotations: {summary: "Training the items model keeps failing."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_model_age_seconds{kind="items"}', values: 2591900+60x5}
    alert_rule_test:
      - {alertname: PurveyorModelOld, eval_time: 1m}
      - alertname: PurveyorModelOld
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, kind: items}
            exp_annotations: {summary: "The items model is over 30 days old."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_model_quality{kind="items",figure="recall"}', values: 0.6x300 0.3x70}
      - {series: 'purveyor_model_quality_cases{kind="items",figure="recall"}', values: 500x370}
      - {series: 'purveyor_model_quality{kind="backorder",figure="recall"}', values: 0.6x300 0.3x70}
      - {series: 'purveyor_model_quality_cases{kind="backorder",figure="recall"}', values: 9x370}
    alert_rule_test:
      - {alertname: PurveyorQualityFell, eval_time: 300m}
      - alertname: PurveyorQualityFell
        eval_time: 365m
        exp_alerts:
          - exp_labels: {severity: warning, kind: items, figure: recall}
            exp_annotations: {summary: "The items model's recall is a quarter below its usual."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_model_drift{kind="items",input="a"}', values: 0.3x400}
      - {series: 'purveyor_model_drift{kind="backorder",input="a"}', values: 0.2x400}
    alert_rule_test:
      - {alertname: PurveyorDrift, eval_time: 5h}
      - alertname: PurveyorDrift
        eval_time: 390m
        exp_alerts:
          - exp_labels: {severity: warning, kind: items}
            exp_annotations: {summary: "The items model's inputs are unlike its training data."}
  - interval: 1m
    input_series:
      - {series: 'purveyor_federation_round_age_seconds{stage="train"}', values: 3500+60x5}
      - {series: 'purveyor_federation_round_age_seconds{stage="done"}', values: 9999x5}
    alert_rule_test:
      - {alertname: PurveyorFederationStuck, eval_time: 1m}
      - alertname: PurveyorFederationStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A federated run has been in one round for an hour."}
