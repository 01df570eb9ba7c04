{{/* Helm's toToml writes every number as a float. JSON's scalars and arrays are TOML too. */}}
{{- define "vlmgauge.toml" -}}
{{- $prefix := index . 0 -}}
{{- range $key, $value := index . 1 -}}
{{- if kindIs "map" $value -}}
{{ include "vlmgauge.toml" (list (printf "%s%s." $prefix (toJson $key)) $value) }}
{{- else -}}
{{ $prefix }}{{ toJson $key }} = {{ toJson $value }}
{{ end -}}
{{- end -}}
{{- end -}}

apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vlmgauge.metadata" (list $ "settings") | nindent 2 }}
data:
  settings.toml: {{ include "vlmgauge.toml" (list "" .Values.settings) | toJson }}
