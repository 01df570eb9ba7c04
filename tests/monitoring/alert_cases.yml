rule_files: [../../deploy/helm/vlmgauge/files/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'vlmgauge_last_run_timestamp_seconds{line="a",dataset="d"}', values: 0x5}
      - {series: 'vlmgauge_ras_drift{line="a",dataset="d"}', values: 0 -0.015 -0.05}
      - {series: 'vlmgauge_corrupted_accuracy_drift{line="a",dataset="d"}', values: 0.05 0.05 -0.1}
      - {series: 'vlmgauge_consistency_drift{line="a",dataset="d"}', values: 0 -0.04 -0.2}
      - {series: 'vlmgauge_groundedness_drift{line="a",dataset="d"}', values: 0 0 -0.1}
      - {series: 'vlmgauge_clean_accuracy{line="a",dataset="d"}', values: 0.7x5}
      - {series: 'vlmgauge_answer_flip_rate_drift{line="a",dataset="d"}', values: 0.1x5}
      # This dataset has no labels.
      - {series: 'vlmgauge_last_run_timestamp_seconds{line="a",dataset="traffic"}', values: 0x5}
      - {series: 'vlmgauge_answer_flip_rate_drift{line="a",dataset="traffic"}', values: 0 0.02 0.1}
      # No one has run this line for a month.
      - {series: 'vlmgauge_last_run_timestamp_seconds{line="old",dataset="d"}', values: -2592000x5}
      - {series: 'vlmgauge_ras_drift{line="old",dataset="d"}', values: -0.5x5}
      - {series: 'vlmgauge_last_run_timestamp_seconds{line="unnamed",dataset="d"}', values: -2592000x5}
      - {series: 'vlmgauge_named_line{line="a"}', values: 1x5}
      - {series: 'vlmgauge_named_line{line="old"}', values: 1x5}
      - {series: 'vlmgauge_monitor_interval_seconds{monitor="m"}', values: 3600x5}
      - {series: 'vlmgauge_monitor_last_success_timestamp_seconds{monitor="m"}', values: -10740x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: VlmgaugeRasDrift, exp_alerts: []}
      - eval_time: 2m
        alertname: VlmgaugeRasDrift
        exp_alerts:
          - exp_labels: {line: a, dataset: d, severity: warning}
            exp_annotations: {summary: RAS of a on d is -0.050 from its baseline.}
      - {eval_time: 1m, alertname: VlmgaugeAccuracyDrop, exp_alerts: []}
      - eval_time: 2m
        alertname: VlmgaugeAccuracyDrop
        exp_alerts:
          - exp_labels: {line: a, dataset: d, figure: corrupted_accuracy, severity: warning}
            exp_annotations: {summary: corrupted_accuracy of a on d is -0.100 from its baseline.}
      - {eval_time: 1m, alertname: VlmgaugeFaithfulnessDrop, exp_alerts: []}
      - eval_time: 2m
        alertname: VlmgaugeFaithfulnessDrop
        exp_alerts:
          - exp_labels: {line: a, dataset: d, figure: consistency, severity: warning}
            exp_annotations: {summary: consistency of a on d is -0.200 from its baseline.}
          - exp_labels: {line: a, dataset: d, figure: groundedness, severity: warning}
            exp_annotations: {summary: groundedness of a on d is -0.100 from its baseline.}
      - {eval_time: 1m, alertname: VlmgaugeAnswersLessStable, exp_alerts: []}
      - eval_time: 2m
        alertname: VlmgaugeAnswersLessStable
        exp_alerts:
          - exp_labels: {line: a, dataset: traffic, figure: answer_flip_rate, severity: warning}
            exp_annotations: {summary: answer_flip_rate of a on traffic is 0.100 above its baseline.}
      - {eval_time: 0m, alertname: VlmgaugeAccuracyRisesWhileRasFalls, exp_alerts: []}
      - eval_time: 1m
        alertname: VlmgaugeAccuracyRisesWhileRasFalls
        exp_alerts:
          - exp_labels: {line: a, dataset: d, severity: warning}
            exp_annotations: {summary: "a is more accurate on d than its baseline, yet less reliable."}
      - {eval_time: 2m, alertname: VlmgaugeAccuracyRisesWhileRasFalls, exp_alerts: []}
      - eval_time: 0m
        alertname: VlmgaugeEvaluationStale
        exp_alerts:
          - exp_labels: {line: old, severity: warning}
            exp_annotations: {summary: old has had no whole run for 30d 0h 0m 0s.}
      - {eval_time: 1m, alertname: VlmgaugeMonitorStale, exp_alerts: []}
      - eval_time: 2m
        alertname: VlmgaugeMonitorStale
        exp_alerts:
          - exp_labels: {monitor: m, severity: warning}
            exp_annotations: {summary: The monitor m has had no whole run for 3h 1m 0s.}

  - interval: 1m
    input_series:
      - {series: 'up{job="vlmgauge-evaluator"}', values: 1x10}
      - {series: 'up{job="vlmgauge-model"}', values: 1 0x9}
      - {series: 'up{job="other"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: VlmgaugeServiceDown, exp_alerts: []}
      - eval_time: 7m
        alertname: VlmgaugeServiceDown
        exp_alerts:
          - exp_labels: {job: vlmgauge-model, severity: critical}
            exp_annotations: {summary: vlmgauge-model does not answer.}
          - exp_labels: {job: vlmgauge-corruption, severity: critical}
            exp_annotations: {summary: vlmgauge-corruption does not answer.}

  - interval: 1m
    input_series:
      - {series: 'vlmgauge_monitor_finding{monitor="m",event="inconclusive"}', values: 0 1 1 0x20}
      - {series: 'vlmgauge_monitor_finding{monitor="m",event="overdue"}', values: 0 0 1 0x20}
      - {series: 'vlmgauge_monitor_finding{monitor="m",event="regression"}', values: 0x20}
      - {series: vlmgauge_undelivered_findings, values: 0 1 2x10 0x5}
      - {series: 'vlmgauge_has_baseline{line="a",dataset="d"}', values: 0x20}
      - {series: 'vlmgauge_last_run_timestamp_seconds{line="a",dataset="d"}', values: 0x20}
      - {series: 'vlmgauge_named_line{line="a"}', values: 1x20}
      # A first run that is judged a moment later, a retired grid, and a line that no one named.
      - {series: 'vlmgauge_has_baseline{line="a",dataset="new"}', values: 0 1x20}
      - {series: 'vlmgauge_last_run_timestamp_seconds{line="a",dataset="new"}', values: 0x20}
      - {series: 'vlmgauge_has_baseline{line="a",dataset="old"}', values: 0x20}
      - {series: 'vlmgauge_last_run_timestamp_seconds{line="a",dataset="old"}', values: -2592000x20}
      - {series: 'vlmgauge_has_baseline{line="unnamed",dataset="d"}', values: 0x20}
      - {series: 'vlmgauge_last_run_timestamp_seconds{line="unnamed",dataset="d"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 0m, alertname: VlmgaugeMonitorFinding, exp_alerts: []}
      - eval_time: 2m
        alertname: VlmgaugeMonitorFinding
        exp_alerts:
          - exp_labels: {monitor: m, event: inconclusive, severity: warning}
            exp_annotations: {summary: The monitor m reports inconclusive. `vlmgauge monitors list` says why.}
          - exp_labels: {monitor: m, event: overdue, severity: warning}
            exp_annotations: {summary: The monitor m reports overdue. `vlmgauge monitors list` says why.}
      - {eval_time: 3m, alertname: VlmgaugeMonitorFinding, exp_alerts: []}
      - {eval_time: 10m, alertname: VlmgaugeWebhookFailing, exp_alerts: []}
      - eval_time: 11m
        alertname: VlmgaugeWebhookFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The webhook has not taken 2 of the monitors' findings.}
      - {eval_time: 14m, alertname: VlmgaugeWebhookFailing, exp_alerts: []}
      - {eval_time: 0m, alertname: VlmgaugeNoBaseline, exp_alerts: []}
      - eval_time: 5m
        alertname: VlmgaugeNoBaseline
        exp_alerts:
          - exp_labels: {line: a, dataset: d, severity: warning}
            exp_annotations: {summary: "a has no run on d that passed, so its drift is not measured."}
