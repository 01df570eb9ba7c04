apiVersion: v2
name: vlmgauge
description: Tells a team whether a vision-language checkpoint is still reliable.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0"
