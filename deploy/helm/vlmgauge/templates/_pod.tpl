{{/* The pod of one of the three services. Takes (list $ COMPONENT). */}}
{{- define "vlmgauge.pod" -}}
{{- $root := index . 0 -}}
{{- $service := index . 1 -}}
{{- $all := $root.Values -}}
{{- $own := get $all $service -}}
{{- $port := include "vlmgauge.port" $service | int -}}
{{- $scheme := $all.tlsSecretName | empty | ternary "HTTP" "HTTPS" -}}
{{- $resources := deepCopy $own.resources -}}
{{- if $own.gpus -}}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" $own.gpus)) -}}
{{- end -}}
metadata:
  labels:
    {{- include "vlmgauge.selector" . | nindent 4 }}
  annotations:
    checksum/settings: {{ toJson $all.settings | sha256sum }}
spec:
  {{- include "vlmgauge.podSecurity" 10001 | nindent 2 }}
  terminationGracePeriodSeconds: {{ add $all.drainSeconds 15 }}
  imagePullSecrets: {{ toJson $all.image.pullSecrets }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  containers:
    - name: {{ $service }}
      image: "{{ required "Set image.repository." $all.image.repository }}:{{ $all.image.tag | default $root.Chart.AppVersion }}"
      imagePullPolicy: {{ $all.image.pullPolicy }}
      command: [vlmgauge, serve, {{ $service }}]
      {{- include "vlmgauge.containerSecurity" . | nindent 6 }}
      resources: {{ toJson $resources }}
      ports:
        - {name: grpc, containerPort: {{ $port }}}
        - {name: http, containerPort: {{ add1 $port }}}
      startupProbe:
        httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
        periodSeconds: 5
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
        timeoutSeconds: 10
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
        periodSeconds: 5
        timeoutSeconds: 5
      env:
        - {name: VLMGAUGE_HOST, value: 0.0.0.0}
        - {name: VLMGAUGE_HOME, value: /data}
        - {name: VLMGAUGE_CONFIG, value: /etc/vlmgauge/settings.toml}
        - {name: VLMGAUGE_DRAIN_SECONDS, value: {{ $all.drainSeconds | quote }}}
        {{- include "vlmgauge.secretVariable" (list $root "VLMGAUGE_TOKEN" "internal-token" false) | nindent 8 }}
        {{- include "vlmgauge.secretVariable" (list $root "VLMGAUGE_READ_TOKENS" "read-token" false) | nindent 8 }}
        {{- if eq $service "evaluator" }}
        {{- include "vlmgauge.secretVariable" (list $root "CALLER_TOKENS" "write-tokens" false) | nindent 8 }}
        {{- include "vlmgauge.secretVariable" (list $root "VLMGAUGE_DATABASE_URL" "database-url" false) | nindent 8 }}
        - {name: VLMGAUGE_WRITE_TOKENS, value: "$(CALLER_TOKENS),$(VLMGAUGE_TOKEN)"}
        {{- if not (hasKey $all.settings "cells_in_flight") }}
        - {name: VLMGAUGE_CELLS_IN_FLIGHT, value: {{ mul 32 (max 1 $all.model.replicas) | quote }}}
        {{- end }}
        - {name: VLMGAUGE_MODEL_ADDRESS, value: "dns:///{{ include "vlmgauge.host" (list $root "model") }}:7410"}
        - {name: VLMGAUGE_CORRUPTION_ADDRESS, value: "dns:///{{ include "vlmgauge.host" (list $root "corruption") }}:7420"}
        {{- else }}
        - {name: VLMGAUGE_WRITE_TOKENS, value: "$(VLMGAUGE_TOKEN)"}
        {{- end }}
        {{- if eq $service "model" }}
        {{- include "vlmgauge.secretVariable" (list $root "HF_TOKEN" "hf-token" true) | nindent 8 }}
        - {name: VLMGAUGE_EVALUATOR_ADDRESS, value: "{{ include "vlmgauge.host" (list $root "evaluator") }}:7400"}
        {{- if $own.gpus }}
        {{- /* So that a replica which finds no GPU fails, and does not carry on with the CPU. */}}
        - {name: VLMGAUGE_DEVICE, value: cuda}
        - {name: VLMGAUGE_VLLM_TENSOR_PARALLEL, value: {{ $own.gpus | quote }}}
        {{- end }}
        {{- end }}
        {{- if $all.tlsSecretName }}
        - {name: VLMGAUGE_TLS_CERT, value: /etc/vlmgauge-tls/tls.crt}
        - {name: VLMGAUGE_TLS_KEY, value: /etc/vlmgauge-tls/tls.key}
        - {name: VLMGAUGE_TLS_CA, value: /etc/vlmgauge-tls/ca.crt}
        {{- end }}
        {{- range $own.env }}
        - {{ toJson . }}
        {{- end }}
      volumeMounts:
        - {name: data, mountPath: /data}
        - {name: settings, mountPath: /etc/vlmgauge, readOnly: true}
        {{- if eq $service "model" }}
        - {name: shared-memory, mountPath: /dev/shm}
        {{- end }}
        {{- if $all.tlsSecretName }}
        - {name: tls, mountPath: /etc/vlmgauge-tls, readOnly: true}
        {{- end }}
  volumes:
    - name: settings
      configMap: {name: {{ include "vlmgauge.name" (list $root "settings") }}}
    - name: data
      {{- if eq $service "evaluator" }}
      persistentVolumeClaim: {claimName: {{ include "vlmgauge.name" . }}}
      {{- else }}
      emptyDir: {sizeLimit: {{ $own.cacheSize | default "1Gi" }}}
      {{- end }}
    {{- if eq $service "model" }}
    - name: shared-memory
      emptyDir: {medium: Memory}
    {{- end }}
    {{- with $all.tlsSecretName }}
    - name: tls
      secret: {secretName: {{ . | quote }}}
    {{- end }}
{{- end }}
