"""The back end on vLLM. vLLM is imported only in an engine's own process."""

from vlmgauge_services.model.vllm_backend.backend import VllmBackend

__all__ = ["VllmBackend"]
