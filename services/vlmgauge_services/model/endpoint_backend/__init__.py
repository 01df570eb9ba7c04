"""The back end for a model that is deployed at an OpenAI-compatible endpoint."""

from vlmgauge_services.model.endpoint_backend.backend import EndpointBackend

__all__ = ["EndpointBackend"]
