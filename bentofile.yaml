# docs/serving.md says how to build and serve it.
service: deploy.bento_service:service
name: vlmgauge
description: "file: ./docs/serving.md"
include:
  - /clients/
  - /services/
  - /deploy/bento_service.py
  - /pyproject.toml
  - /uv.lock
  - /README.md
exclude:
  - __pycache__/
envs:
  # BentoML takes no other spelling of true.
  - name: BENTOML_DO_NOT_TRACK
    value: "true"
  - name: HF_HUB_DISABLE_TELEMETRY
    value: "1"
  - name: PROMETHEUS_DISABLE_CREATED_SERIES
    value: "true"
