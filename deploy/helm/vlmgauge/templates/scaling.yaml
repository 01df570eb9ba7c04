{{- $scaling := .Values.corruption.autoscaling }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "vlmgauge.metadata" (list $ "corruption") | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "vlmgauge.name" (list $ "corruption") }}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.cpuPercent }}}
{{- range $service := list "model" "corruption" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "vlmgauge.metadata" (list $ $service) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "vlmgauge.selector" (list $ $service) | nindent 6 }}
{{- end }}
