"""The judges of consistency and groundedness. Their models run in the model service."""

# Importing these two registers the built-in judges.
from vlmgauge_services.evaluator.judges import consistency, groundedness  # noqa: F401
from vlmgauge_services.evaluator.judges.panel import Panel
from vlmgauge_services.evaluator.judges.vlm import JudgeFault, VlmJudge, quoted

__all__ = ["JudgeFault", "Panel", "VlmJudge", "quoted"]
