{{- range $service := list "evaluator" "model" "corruption" }}
{{- $it := list $ $service }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
spec:
  {{- if eq $service "evaluator" }}
  # One pod holds the volume. The next takes over its unfinished runs.
  replicas: 1
  strategy: {type: Recreate}
  {{- else if eq $service "model" }}
  replicas: {{ $.Values.model.replicas }}
  # A cluster seldom has a spare GPU for an extra pod.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "vlmgauge.selector" $it | nindent 6 }}
  template:
    {{- include "vlmgauge.pod" $it | nindent 4 }}
{{- end }}
---
{{ include "vlmgauge.claim" (list $ "evaluator" .Values.evaluator.storage) }}
