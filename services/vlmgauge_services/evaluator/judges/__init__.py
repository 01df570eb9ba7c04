"""The judges of consistency and groundedness. Their models run in the model service."""

from vlmgauge_services.evaluator.judges.panel import Panel
from vlmgauge_services.evaluator.judges.vlm import JudgeFault, VlmJudge, quoted

__all__ = ["JudgeFault", "Panel", "VlmJudge", "quoted"]
