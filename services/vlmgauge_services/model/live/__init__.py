"""Scores a model that lives in the caller's process. Importing this does not import torch."""

from vlmgauge_services.model.live.backend import LiveBackend

__all__ = ["LiveBackend"]
