{{/* Each of these takes (list $ COMPONENT). */}}

{{- define "vlmgauge.name" -}}
{{- $root := index . 0 -}}
{{ $root.Release.Name | trunc 48 | trimSuffix "-" }}-{{ index . 1 }}
{{- end }}

{{- define "vlmgauge.host" -}}
{{ include "vlmgauge.name" . }}.{{ (index . 0).Release.Namespace }}.svc
{{- end }}

{{- define "vlmgauge.selector" -}}
app.kubernetes.io/name: vlmgauge
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "vlmgauge.metadata" -}}
name: {{ include "vlmgauge.name" . }}
namespace: {{ (index . 0).Release.Namespace | quote }}
labels:
  {{- include "vlmgauge.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ (index . 0).Release.Service }}
{{- end }}

{{/* The gRPC port. The HTTP port is the next one. */}}
{{- define "vlmgauge.port" -}}
{{ get (dict "evaluator" 7400 "model" 7410 "corruption" 7420) . }}
{{- end }}

{{/* Takes a user id. */}}
{{- define "vlmgauge.podSecurity" -}}
automountServiceAccountToken: false
# Kubernetes would add variables such as VLMGAUGE_MODEL_PORT, named after the services.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  fsGroup: {{ . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "vlmgauge.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ VARIABLE KEY OPTIONAL). */}}
{{- define "vlmgauge.secretVariable" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef:
      name: {{ (index . 0).Values.secretName | quote }}
      key: {{ index . 2 }}
      optional: {{ index . 3 }}
{{- end }}

{{/* Takes (list $ COMPONENT STORAGE). Uninstalling keeps the volume. */}}
{{- define "vlmgauge.claim" -}}
{{- $storage := index . 2 -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "vlmgauge.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $storage.className }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ $storage.size }}
{{- end }}
