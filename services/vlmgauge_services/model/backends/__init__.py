"""The ways to run a checkpoint, and the choice among them. Importing one registers it."""

from vlmgauge_services.model.backends import endpoint, transformers, vllm

__all__ = ["endpoint", "transformers", "vllm"]
