"""The back end on transformers. Importing it imports neither transformers nor torch."""

from vlmgauge_services.model.backends.transformers.backend import TransformersBackend

__all__ = ["TransformersBackend"]
