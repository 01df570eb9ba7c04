# The whole stack on one machine, with Prometheus and Grafana. See docs/deployment.md.
name: vlmgauge

services:
  vlmgauge:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    init: true
    restart: unless-stopped
    stop_grace_period: 35s
    environment:
      VLMGAUGE_HOST: 0.0.0.0
      VLMGAUGE_WRITE_TOKENS: ${VLMGAUGE_WRITE_TOKENS:?Set one or more tokens, with commas between}
      VLMGAUGE_READ_TOKENS: ${VLMGAUGE_READ_TOKEN:?Set the token with which Prometheus reads}
      HF_TOKEN:
    env_file:
      - {path: settings.env, required: false}
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:7400:7400
      - ${PUBLISH_ON:-127.0.0.1}:7401:7401
    volumes:
      - data:/data
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 7401))"]
      start_period: 2m

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=180d
    secrets: [read-token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/vlmgauge/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Set a password for Grafana's admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      PROMETHEUS_URL: http://prometheus:9090
    ports:
      - ${PUBLISH_ON:-127.0.0.1}:3000:3000
    volumes:
      - ../helm/vlmgauge/files/grafana/datasource.yml:/etc/grafana/provisioning/datasources/vlmgauge.yml:ro
      - ../helm/vlmgauge/files/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/vlmgauge.yml:ro
      - ../helm/vlmgauge/files/dashboards:/etc/vlmgauge-dashboards:ro

secrets:
  read-token:
    environment: VLMGAUGE_READ_TOKEN

volumes:
  data:
  prometheus:
