"""The 19 image corruptions, at 5 severities each."""

from vlmgauge_services.corruption._engines import corrupt

__all__ = ["corrupt"]
