image:
  # Required. Build it from deploy/Dockerfile, and push it to your registry.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# A Secret that you create. docs/deployment.md lists its keys.
secretName: vlmgauge

# A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. Empty means no TLS.
tlsSecretName: ""

# Any keys of docs/reference/settings.md that hold no secret, for all three services.
settings:
  # Keep these well below evaluator.storage.size and model.cacheSize, which also hold other files.
  checkpoint_storage_bytes: 100000000000
  max_checkpoint_bytes: 100000000000
#  hub_models: ["my-team/*", "HuggingFaceTB/*"]
#  checkpoint_buckets: ["s3://checkpoints"]

# How long a stopping pod lets its calls finish.
drainSeconds: 60

evaluator:
  storage:
    size: 200Gi
    className: ""
  resources:
    requests: {cpu: "2", memory: 4Gi}
    limits: {memory: 8Gi}
  env: []
  nodeSelector: {}
  tolerations: []

model:
  replicas: 2
  # GPUs for each replica. 0 runs on the CPU: clear nodeSelector too.
  gpus: 1
  # Downloaded checkpoints, kept on the node for as long as the pod lives. The hub's cache is never
  # trimmed: when this is full, Kubernetes replaces the pod.
  cacheSize: 200Gi
  resources:
    requests: {cpu: "4", memory: 32Gi}
  env: []
  nodeSelector:
    nvidia.com/gpu.present: "true"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

corruption:
  autoscaling:
    minReplicas: 2
    maxReplicas: 8
    cpuPercent: 70
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 4Gi}
  env: []
  nodeSelector: {}
  tolerations: []

monitoring:
  # "bundled" runs a Prometheus and a Grafana for this release. "operator" makes a ServiceMonitor,
  # a PrometheusRule and a dashboard ConfigMap for the Prometheus Operator. Or "none".
  mode: bundled
  scrapeInterval: 30s
  # Labels by which the operator selects the ServiceMonitor and the PrometheusRule.
  operatorLabels: {}
  prometheus:
    image: prom/prometheus:v3.5.0
    retention: 180d
    storage:
      size: 20Gi
      className: ""
    # Where the alerts go, as HOST:PORT.
    alertmanagers: []
  grafana:
    image: grafana/grafana:12.1.0
