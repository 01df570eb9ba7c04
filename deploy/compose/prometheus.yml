global:
  scrape_interval: 30s
  evaluation_interval: 30s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: vlmgauge-evaluator
    authorization: &token {credentials_file: /run/secrets/read-token}
    static_configs: [{targets: ["vlmgauge:7401"]}]
  - job_name: vlmgauge-model
    authorization: *token
    static_configs: [{targets: ["vlmgauge:7411"]}]
  - job_name: vlmgauge-corruption
    authorization: *token
    static_configs: [{targets: ["vlmgauge:7421"]}]
