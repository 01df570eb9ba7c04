apiVersion: 1
providers:
  - name: vlmgauge
    folder: vlmgauge
    type: file
    options:
      path: /etc/vlmgauge-dashboards
