"""The back end for a model that is deployed at an OpenAI-compatible endpoint."""

from vlmgauge_services.model.backends.endpoint.backend import EndpointBackend

__all__ = ["EndpointBackend"]
