{{- define "vlmgauge.scraping" -}}
global:
  scrape_interval: {{ .Values.monitoring.scrapeInterval }}
  evaluation_interval: {{ .Values.monitoring.scrapeInterval }}
rule_files: [alerts.yml]
alerting:
  alertmanagers:
    - static_configs:
        - targets: {{ toJson .Values.monitoring.prometheus.alertmanagers }}
scrape_configs:
  {{- range $service := list "evaluator" "model" "corruption" }}
  {{- $host := include "vlmgauge.host" (list $ $service) }}
  {{- $port := include "vlmgauge.port" $service | add1 }}
  - job_name: vlmgauge-{{ $service }}
    authorization: {credentials_file: /etc/vlmgauge-token/read-token}
    {{- if $.Values.tlsSecretName }}
    scheme: https
    tls_config: {ca_file: /etc/vlmgauge-tls/ca.crt, server_name: {{ $host }}}
    {{- end }}
    {{- if eq $service "evaluator" }}
    static_configs:
      - targets: ["{{ $host }}:{{ $port }}"]
    {{- else }}
    dns_sd_configs:
      - {names: [{{ $host }}], type: A, port: {{ $port }}}
    {{- end }}
  {{- end }}
{{- end }}

{{- if eq .Values.monitoring.mode "bundled" }}
{{- $it := list $ "prometheus" }}
{{- $own := .Values.monitoring.prometheus }}
{{- $files := dict "prometheus.yml" (include "vlmgauge.scraping" .) "alerts.yml" (.Files.Get "files/alerts.yml") }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
data:
  {{- toYaml $files | nindent 2 }}
---
{{ include "vlmgauge.claim" (list $ "prometheus" $own.storage) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "vlmgauge.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "vlmgauge.selector" $it | nindent 8 }}
      annotations:
        checksum/config: {{ toJson $files | sha256sum }}
    spec:
      {{- include "vlmgauge.podSecurity" 65534 | nindent 6 }}
      containers:
        - name: prometheus
          image: {{ $own.image | quote }}
          args:
            - --config.file=/etc/prometheus/prometheus.yml
            - --storage.tsdb.path=/prometheus
            - --storage.tsdb.retention.time={{ $own.retention }}
          {{- include "vlmgauge.containerSecurity" . | nindent 10 }}
          ports:
            - {name: web, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /-/ready, port: web}
          volumeMounts:
            - {name: data, mountPath: /prometheus}
            - {name: config, mountPath: /etc/prometheus, readOnly: true}
            - {name: token, mountPath: /etc/vlmgauge-token, readOnly: true}
            {{- if .Values.tlsSecretName }}
            - {name: tls, mountPath: /etc/vlmgauge-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ include "vlmgauge.name" $it }}}
        - name: config
          configMap: {name: {{ include "vlmgauge.name" $it }}}
        - name: token
          secret:
            secretName: {{ .Values.secretName | quote }}
            items: [{key: read-token, path: read-token}]
        {{- with .Values.tlsSecretName }}
        - name: tls
          secret:
            secretName: {{ . | quote }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "vlmgauge.selector" $it | nindent 4 }}
  ports:
    - {name: web, port: 9090}
---
# Prometheus asks for no token, so only Grafana may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "vlmgauge.selector" $it | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "vlmgauge.selector" (list $ "grafana") | nindent 14 }}
{{- end }}
