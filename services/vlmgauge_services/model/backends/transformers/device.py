"""The device: its defaults, the one thread that runs models on it, and its cache of images."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch

from vlmgauge.core.errors import SetupError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.backends.transformers.feeds import ImageCache

_T = TypeVar("_T")

# A CPU gains little from a batch, and each result waits for the rest of its batch.
_CPU_BATCH_TOKENS = 256
_ACCELERATOR_BATCH_TOKENS = 8192
# A pass reads all the weights however few its tokens, which costs about as much as this many more.
_CPU_PASS_TOKENS = 32
_ACCELERATOR_PASS_TOKENS = 256


class Device:
    def __init__(
        self,
        settings: Settings,
        without_gradients: Callable[[], AbstractContextManager[Any]] = torch.inference_mode,
    ) -> None:
        self.torch_device = _choose(settings.device)
        is_cpu = self.torch_device.type == "cpu"
        self.batch_tokens = settings.batch_tokens or (
            _CPU_BATCH_TOKENS if is_cpu else _ACCELERATOR_BATCH_TOKENS
        )
        self.pass_tokens = _CPU_PASS_TOKENS if is_cpu else _ACCELERATOR_PASS_TOKENS
        self.images = ImageCache(settings.image_cache_bytes)
        self.exclusive = threading.Lock()
        """No model runs while this is held."""
        self._without_gradients = without_gradients
        self._runner = ThreadPoolExecutor(1, "vlmgauge-model")
        preparers = min(8, max(1, (os.cpu_count() or 1) // 2))
        self._preparers = ThreadPoolExecutor(preparers, "vlmgauge-prepare")
        self._abandoned = threading.Event()
        self._closed = False
        if self.torch_device.type == "cuda":
            # Otherwise convolutions in float32 keep only ten bits of each number.
            torch.backends.cudnn.allow_tf32 = False

    @property
    def default_dtype(self) -> str:
        if self.torch_device.type != "cuda":
            return "float32"
        major, _ = torch.cuda.get_device_capability(self.torch_device)
        return "bfloat16" if major >= 8 else "float16"

    async def prepare(self, work: Callable[[], _T]) -> _T:
        """Run CPU work beside the model."""
        return await asyncio.wrap_future(self._preparers.submit(work))

    async def run(self, work: Callable[[], _T]) -> _T:
        """Run model work in its turn. If the caller is cancelled, it stops at the next layer."""
        abandoned = threading.Event()
        try:
            return await asyncio.wrap_future(self._runner.submit(self._run, work, abandoned))
        finally:
            abandoned.set()

    def run_blocking(self, work: Callable[[], _T]) -> _T:
        return self._runner.submit(self._run, work, threading.Event()).result()

    def make_interruptible(self, network: torch.nn.Module) -> None:
        for stack in network.modules():
            if isinstance(stack, torch.nn.ModuleList):
                for layer in stack:
                    layer.register_forward_pre_hook(lambda *_: self._stop_if_abandoned())

    def release_memory(self) -> None:
        if self.torch_device.type == "cuda":
            torch.cuda.empty_cache()

    def close(self) -> None:
        self._closed = True
        self._preparers.shutdown(wait=False, cancel_futures=True)
        self._runner.shutdown(cancel_futures=True)

    def _run(self, work: Callable[[], _T], abandoned: threading.Event) -> _T:
        self._abandoned = abandoned
        while not self.exclusive.acquire(timeout=0.1):
            self._stop_if_abandoned()
        try:
            with self._without_gradients():
                return work()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            reason = str(error)
        finally:
            self.exclusive.release()
        # Outside the handler, whose traceback still holds the tensors of the failed pass.
        self.release_memory()
        raise MemoryError(f"The {self.torch_device.type} device is out of memory. {reason}")

    def _stop_if_abandoned(self) -> None:
        if self._closed or self._abandoned.is_set():
            raise CancelledError


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA's allocator has an exception of its own.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    )


def _choose(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise SetupError(f"VLMGAUGE_DEVICE={name!r} cannot be used: {reason}") from None
