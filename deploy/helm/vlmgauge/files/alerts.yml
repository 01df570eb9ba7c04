# The limits are those of the default gate policy. They compare figures, and not intervals.
groups:
  - name: vlmgauge-quality
    rules:
      # A grid that no one runs any more keeps its last figures, and must not alert for ever.
      - record: vlmgauge:followed
        expr: time() - vlmgauge_last_run_timestamp_seconds < 14 * 86400

      - alert: VlmgaugeRasDrift
        expr: vlmgauge_ras_drift < -0.02 and vlmgauge:followed
        labels: {severity: warning}
        annotations:
          summary: 'RAS of {{ $labels.line }} on {{ $labels.dataset }} is {{ printf "%.3f" $value }} from its baseline.'

      - alert: VlmgaugeAccuracyDrop
        expr: |
          (label_replace(vlmgauge_clean_accuracy_drift < -0.03, "figure", "clean_accuracy", "", "")
            or label_replace(vlmgauge_corrupted_accuracy_drift < -0.03, "figure", "corrupted_accuracy", "", "")
            or label_replace(vlmgauge_persuasion_accuracy_drift < -0.03, "figure", "persuasion_accuracy", "", "")
            or label_replace(vlmgauge_yes_f1_drift < -0.03, "figure", "yes_f1", "", ""))
          and ignoring (figure) vlmgauge:followed
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.figure }} of {{ $labels.line }} on {{ $labels.dataset }} is {{ printf "%.3f" $value }} from its baseline.'

      - alert: VlmgaugeFaithfulnessDrop
        expr: |
          (label_replace(vlmgauge_consistency_drift < -0.05, "figure", "consistency", "", "")
            or label_replace(vlmgauge_groundedness_drift < -0.05, "figure", "groundedness", "", "")
            or label_replace(vlmgauge_correct_support_rate_drift < -0.05, "figure", "correct_support_rate", "", "")
            or label_replace(vlmgauge_sensitivity_flip_rate_drift < -0.05, "figure", "sensitivity_flip_rate", "", ""))
          and ignoring (figure) vlmgauge:followed
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.figure }} of {{ $labels.line }} on {{ $labels.dataset }} is {{ printf "%.3f" $value }} from its baseline.'

      # Where there are labels, the alerts above say more.
      - alert: VlmgaugeAnswersLessStable
        expr: |
          (label_replace(vlmgauge_answer_flip_rate_drift > 0.03, "figure", "answer_flip_rate", "", "")
            or label_replace(vlmgauge_divergence_drift > 0.02, "figure", "divergence", "", ""))
          and ignoring (figure) vlmgauge:followed
          unless ignoring (figure) vlmgauge_clean_accuracy
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.figure }} of {{ $labels.line }} on {{ $labels.dataset }} is {{ printf "%.3f" $value }} above its baseline.'

      - alert: VlmgaugeAccuracyRisesWhileRasFalls
        expr: |
          vlmgauge_ras_drift < -0.01
          and vlmgauge_corrupted_accuracy_drift > 0.01
          and vlmgauge:followed
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.line }} is more accurate on {{ $labels.dataset }} than its baseline, yet less reliable.'

      - alert: VlmgaugeEvaluationStale
        expr: |
          time() - max by (line) (vlmgauge_last_run_timestamp_seconds) > 14 * 86400
          and on (line) vlmgauge_named_line
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.line }} has had no whole run for {{ humanizeDuration $value }}.'

      - alert: VlmgaugeNoBaseline
        expr: vlmgauge_has_baseline == 0 and vlmgauge:followed and on (line) vlmgauge_named_line
        # A monitor's first run has no baseline for the moment before it is judged.
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.line }} has no run on {{ $labels.dataset }} that passed, so its drift is not measured.'

      - alert: VlmgaugeMonitorFinding
        expr: vlmgauge_monitor_finding == 1
        labels: {severity: warning}
        annotations:
          summary: 'The monitor {{ $labels.monitor }} reports {{ $labels.event }}. `vlmgauge monitors list` says why.'

      # This one needs no evaluator to notice, so it also covers a store that cannot be written.
      - alert: VlmgaugeMonitorStale
        expr: |
          time() - vlmgauge_monitor_last_success_timestamp_seconds
          > 2 * vlmgauge_monitor_interval_seconds + 3600
        labels: {severity: warning}
        annotations:
          summary: 'The monitor {{ $labels.monitor }} has had no whole run for {{ humanizeDuration $value }}.'

  - name: vlmgauge-operation
    rules:
      - alert: VlmgaugeWebhookFailing
        expr: vlmgauge_undelivered_findings > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The webhook has not taken {{ $value }} of the monitors'' findings.'

      - alert: VlmgaugeServiceDown
        # Service discovery drops a pod that is not ready, so a whole job can go missing.
        expr: |
          up{job=~"vlmgauge.*"} == 0
          or absent(up{job="vlmgauge-evaluator"})
          or absent(up{job="vlmgauge-model"})
          or absent(up{job="vlmgauge-corruption"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.job }} does not answer.'
