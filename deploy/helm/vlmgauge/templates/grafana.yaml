{{- $dashboards := .Files.Glob "files/dashboards/*.json" }}
{{- if ne .Values.monitoring.mode "none" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vlmgauge.metadata" (list $ "dashboards") | nindent 2 }}
    grafana_dashboard: "1"
data:
  {{- $dashboards.AsConfig | nindent 2 }}
{{- end }}
{{- if eq .Values.monitoring.mode "bundled" }}
{{- $it := list $ "grafana" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
data:
  {{- (.Files.Glob "files/grafana/*.yml").AsConfig | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "vlmgauge.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "vlmgauge.selector" $it | nindent 8 }}
    spec:
      {{- include "vlmgauge.podSecurity" 472 | nindent 6 }}
      containers:
        - name: grafana
          image: {{ .Values.monitoring.grafana.image | quote }}
          {{- include "vlmgauge.containerSecurity" . | nindent 10 }}
          env:
            {{- include "vlmgauge.secretVariable" (list $ "GF_SECURITY_ADMIN_PASSWORD" "grafana-password" false) | nindent 12 }}
            - {name: GF_ANALYTICS_REPORTING_ENABLED, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_UPDATES, value: "false"}
            - {name: GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES, value: "false"}
            - {name: PROMETHEUS_URL, value: "http://{{ include "vlmgauge.host" (list $ "prometheus") }}:9090"}
          ports:
            - {name: web, containerPort: 3000}
          readinessProbe:
            httpGet: {path: /api/health, port: web}
          volumeMounts:
            - {name: data, mountPath: /var/lib/grafana}
            - {name: dashboards, mountPath: /etc/vlmgauge-dashboards, readOnly: true}
            - {name: provisioning, mountPath: /etc/grafana/provisioning/datasources/vlmgauge.yml, subPath: datasource.yml}
            - {name: provisioning, mountPath: /etc/grafana/provisioning/dashboards/vlmgauge.yml, subPath: dashboards.yml}
      volumes:
        - name: data
          emptyDir: {}
        - name: dashboards
          configMap: {name: {{ include "vlmgauge.name" (list $ "dashboards") }}}
        - name: provisioning
          configMap: {name: {{ include "vlmgauge.name" $it }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "vlmgauge.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "vlmgauge.selector" $it | nindent 4 }}
  ports:
    - {name: web, port: 3000}
{{- end }}
