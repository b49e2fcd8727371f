# docs/runbook.md has a section for each rule. The scrape job must be named purveyor.
groups:
  - name: purveyor-service
    rules:
      - alert: PurveyorNoWorker
        expr: absent(purveyor_live{role="worker"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No worker is running, so nothing is answered."}
      - alert: PurveyorProcessMissing
        expr: absent(purveyor_live{role="trainer"}) or absent(purveyor_live{role="dashboard"})
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "No {{ $labels.role }} is running."}
      - alert: PurveyorProcessDown
        expr: up{job="purveyor"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot be scraped."}
      - alert: PurveyorStalled
        expr: purveyor_live == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.role }} at {{ $labels.instance }} has stalled."}
      - alert: PurveyorServerDown
        expr: min by (server) (purveyor_server_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A process cannot use {{ $labels.server }}."}
      - alert: PurveyorConsumerStuck
        expr: max by (group, topic) (purveyor_lag_stuck_seconds{group!="webhook"}) > 300
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.group }} has not moved on {{ $labels.topic }} for five minutes."}
      - alert: PurveyorFallingBehind
        expr: >-
          max by (group, topic) (purveyor_lag_messages) > 10000
          and max by (group, topic) (deriv(purveyor_lag_messages[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.group }} is falling behind on {{ $labels.topic }}."}
      - alert: PurveyorSlowAnswers
        expr: histogram_quantile(0.95, sum by (topic, le) (rate(purveyor_latency_seconds_bucket[5m]))) > 15
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Messages on {{ $labels.topic }} wait over 15 s."}
      - alert: PurveyorDeadLetters
        # A series that has just appeared has no increase, so the second half catches a topic's first letters.
        expr: >-
          sum by (topic) (increase(purveyor_dead_letters_total[15m]) > 0
          or (purveyor_dead_letters_total unless purveyor_dead_letters_total offset 15m))
        labels: {severity: warning}
        annotations: {summary: "Messages on {{ $labels.topic }} could not be answered."}
      - alert: PurveyorStateKeepsBeingLost
        expr: max(increase(purveyor_state_restores_total[1h])) > 2
        labels: {severity: warning}
        annotations: {summary: "Redis has lost its state several times in an hour."}
      - alert: PurveyorWebhookFailing
        expr: sum(rate(purveyor_webhook_failures_total[5m])) > 0 and sum(rate(purveyor_webhook_alerts_total[5m])) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The webhook's receiver is not taking alerts."}

  - name: purveyor-models
    rules:
      - alert: PurveyorModelRefused
        expr: sum by (kind) (increase(purveyor_model_refusals_total[5m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A worker cannot load the released {{ $labels.kind }} model."}
      - alert: PurveyorFallbacks
        expr: >-
          sum by (topic) (rate(purveyor_outputs_total{basis!="model"}[30m]))
          / sum by (topic) (rate(purveyor_outputs_total[30m])) > 0.5
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A plain rule gives most answers on {{ $labels.topic }}."}
      - alert: PurveyorTrainingFailing
        expr: max by (kind) (purveyor_training_failures) >= 2
        labels: {severity: warning}
        annotations: {summary: "Training the {{ $labels.kind }} model keeps failing."}
      - alert: PurveyorModelOld
        expr: max by (kind) (purveyor_model_age_seconds) > 30 * 86400
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.kind }} model is over 30 days old."}
      - alert: PurveyorQualityFell
        expr: >-
          max by (kind, figure) (purveyor_model_quality and purveyor_model_quality_cases >= 100)
          < 0.75 * avg by (kind, figure) (avg_over_time(purveyor_model_quality[7d]))
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.kind }} model's {{ $labels.figure }} is a quarter below its usual."}
      - alert: PurveyorDrift
        expr: max by (kind) (purveyor_model_drift) > 0.25
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.kind }} model's inputs are unlike its training data."}
      - alert: PurveyorFederationStuck
        expr: max(purveyor_federation_round_age_seconds{stage=~"survey|train|validate"}) > 3600
        labels: {severity: warning}
        annotations: {summary: "A federated run has been in one round for an hour."}
