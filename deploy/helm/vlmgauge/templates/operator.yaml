{{- if not (has .Values.monitoring.mode (list "bundled" "operator" "none")) }}
{{- fail "monitoring.mode must be bundled, operator or none." }}
{{- end }}
{{- if eq .Values.monitoring.mode "operator" }}
{{- range $service := list "evaluator" "model" "corruption" }}
{{- $it := list $ $service }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
    {{- with $.Values.monitoring.operatorLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "vlmgauge.selector" $it | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $.Values.monitoring.scrapeInterval }}
      authorization:
        credentials: {name: {{ $.Values.secretName | quote }}, key: read-token}
      # The dashboards and alerts know the services by these job names.
      relabelings:
        - {targetLabel: job, replacement: vlmgauge-{{ $service }}}
      {{- with $.Values.tlsSecretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "vlmgauge.host" $it }}
        ca:
          secret: {name: {{ . | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "vlmgauge.metadata" (list $ "alerts") | nindent 2 }}
    {{- with .Values.monitoring.operatorLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
