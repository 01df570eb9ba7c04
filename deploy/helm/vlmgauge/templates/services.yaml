{{- range $service := list "evaluator" "model" "corruption" }}
{{- $it := list $ $service }}
{{- $port := include "vlmgauge.port" $service | int }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
spec:
  {{- if ne $service "evaluator" }}
  # Headless, so that the name resolves to every replica and gRPC balances call by call.
  clusterIP: None
  {{- end }}
  selector:
    {{- include "vlmgauge.selector" $it | nindent 4 }}
  ports:
    - {name: grpc, port: {{ $port }}, appProtocol: grpc}
    - {name: http, port: {{ add1 $port }}}
{{- end }}
