"""The 19 image corruptions, at 5 severities each."""

from vlmgauge_services.corruption._variants import corrupt

__all__ = ["corrupt"]
