"""Loads checkpoints into vLLM engines.

vLLM reads the files as they are, so it is not given:

- wrappers' names, tied tensors that differ, or a LoRA that lies among a model's own weights;
- an adapter that replaces weights of its base, as with `modules_to_save`, a resized vocabulary or
  layers in a second file;
- an adapter with a `rank_pattern` or `alpha_pattern`, or from PiSSA, OLoRA, CorDA or LoftQ;
- an adapter that is not LoRA, or has weights that vLLM would leave out, such as a vision tower's.

It also counts as unable if the engine does not start within an hour, does not compute the logits in
float32, or builds a trial prompt that differs by a token from the processor's.

An architecture that transformers lacks runs if vLLM has it, `VLMGAUGE_ALLOW_REMOTE_CODE` is set,
and the checkpoint has a processor and a chat template that take a turn with an image.
"""

from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

from vlmgauge.core.errors import ModelError
from vlmgauge.core.models import backend
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.backend import Backend, Checkpoint, LoadedModel
from vlmgauge_services.model.backends.transformers import TransformersBackend
from vlmgauge_services.model.backends.vllm.lora import check_adapters
from vlmgauge_services.model.backends.vllm.placement import Placement, place
from vlmgauge_services.model.backends.vllm.sharing import Engines
from vlmgauge_services.model.checkpoints.sources import Fetched, fetch_checkpoint
from vlmgauge_services.model.threads import in_daemon_thread


class CannotRunError(ModelError):
    """vLLM cannot run a checkpoint that transformers may be able to."""

    def __init__(self, name: str, reason: object) -> None:
        super().__init__(f"vLLM cannot run {name}. {reason}")


@backend("vllm")
class VllmBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # It finds the files and chooses the dtype, so that both back ends agree on them.
        self._resolver = TransformersBackend(settings)
        self._engines = Engines()

    @property
    def installed(self) -> bool:
        return self._settings.vllm_python is not None or find_spec("vllm") is not None

    async def resolve(self, checkpoint: Checkpoint) -> Checkpoint:
        if not self.installed:
            raise ModelError(
                "vLLM is not installed on the model service's machine. Install vlmgauge[vllm] "
                "there, or name the Python that has it in VLMGAUGE_VLLM_PYTHON."
            )
        resolved, fetched, placement = await self._examine(checkpoint)
        share = placement.memory_share
        shared = await self._engines.shared_weights(resolved, fetched, share)
        return replace(resolved, memory_share=share, shared=shared)

    async def load(self, checkpoint: Checkpoint) -> LoadedModel:
        """Raises `ModelError` if vLLM cannot run it as transformers would."""
        _, fetched, placement = await self._examine(checkpoint)
        # Importing it imports transformers.
        loading = await in_daemon_thread(
            lambda: import_module("vlmgauge_services.model.backends.vllm.loading")
        )
        try:
            model: LoadedModel = await loading.load_model(
                self._settings, checkpoint, fetched, placement, self._engines
            )
        except ModelError as error:
            raise CannotRunError(checkpoint.name, error) from error
        return model

    async def close(self) -> None:
        await self._resolver.close()

    async def _examine(self, checkpoint: Checkpoint) -> tuple[Checkpoint, Fetched, Placement]:
        """Makes every refusal that needs no engine."""
        resolved, repairs = await self._resolver.examine(checkpoint, any_architecture=True)
        fetched = await in_daemon_thread(lambda: fetch_checkpoint(self._settings, resolved))
        try:
            await in_daemon_thread(lambda: _refuse_misread_files(fetched, repairs))
            placement = await in_daemon_thread(
                lambda: place(self._settings, fetched, resolved.dtype)
            )
        except ModelError as error:
            raise CannotRunError(checkpoint.name, error) from error
        return resolved, fetched, placement


def _refuse_misread_files(fetched: Fetched, repairs: list[str]) -> None:
    """vLLM reads the files as they are, and passes over some of what it does not know."""
    if repairs:
        raise ModelError(f"{' '.join(repairs)} Only the transformers back end loads that rightly.")
    check_adapters(fetched)
