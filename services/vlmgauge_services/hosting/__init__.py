"""What the three services share: gRPC and HTTP serving, request metrics, and their processes."""

SERVICE_NAMES = ("model", "corruption", "evaluator")
