"""The device: its defaults, the one thread that runs models on it, and its cache of images."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

import torch

from vlmgauge.core.errors import UnavailableError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model import hardware
from vlmgauge_services.model.backends.transformers.batching import BatchSizes
from vlmgauge_services.model.backends.transformers.feeds import ImageCache

_log = logging.getLogger(__name__)
_T = TypeVar("_T")

# The most, with memory to spare. A CPU gains little from a batch of prompts, and each result waits
# for the rest of its batch.
_CPU_BATCHES = BatchSizes(tokens=256, replies=32, kept_tokens=2**17)
_ACCELERATOR_BATCHES = BatchSizes(tokens=16_384, replies=256, kept_tokens=2**20)
# A pass reads all the weights however few its tokens, which costs about as much as this many more.
_CPU_PASS_TOKENS = 32
_ACCELERATOR_PASS_TOKENS = 256
_MOST_PREPARERS = 16


class Device:
    def __init__(
        self,
        settings: Settings,
        without_gradients: Callable[[], AbstractContextManager[Any]] = torch.inference_mode,
    ) -> None:
        self.torch_device = hardware.choose_device(settings.device)
        is_cpu = self.torch_device.type == "cpu"
        self.warning = hardware.unused_gpu_warning(settings.device)
        if self.warning:
            _log.warning("%s", self.warning)
        self.memory = hardware.device_memory(settings.device)
        self._memory_share = settings.model_memory_share
        self._batch_tokens = settings.batch_tokens
        self.batches_images = not is_cpu or settings.batch_tokens is not None
        """One image fills a CPU, so the check at each load would cost more than it could gain."""
        self.pass_tokens = _CPU_PASS_TOKENS if is_cpu else _ACCELERATOR_PASS_TOKENS
        self.images = ImageCache(settings.image_cache_bytes)
        self.exclusive = threading.Lock()
        """No model runs while this is held."""
        self.fills_batches = False
        """Whether model work waits for all that is being prepared. That slows a server down."""
        self._preparing: set[asyncio.Future[Any]] = set()
        self._without_gradients = without_gradients
        self._runner = ThreadPoolExecutor(1, "vlmgauge-model")
        # A CPU that runs the model needs its cores for that.
        cores = os.cpu_count() or 1
        preparers = max(1, min(_MOST_PREPARERS, cores // 2 if is_cpu else cores - 1))
        self._preparers = ThreadPoolExecutor(preparers, "vlmgauge-prepare")
        self._abandoned = threading.Event()
        self._closed = False
        if self.torch_device.type == "cuda":
            # Otherwise convolutions in float32 keep only ten bits of each number.
            torch.backends.cudnn.allow_tf32 = False
            # It plans anew for each shape, at 0.4 s a plan, and few batches have the same shape.
            torch.backends.cuda.enable_cudnn_sdp(False)

    def must_spread(self, weights_bytes: int) -> bool:
        """Whether weights would crowd one GPU, where there are several."""
        return len(self.memory) > 1 and weights_bytes > self._memory_share * self.memory[0]

    def batch_sizes(self, network: Any) -> BatchSizes:
        """For a network that has just been loaded, from the memory that it has left."""
        devices = {weights.device for weights in network.parameters()} - {torch.device("meta")}
        most = _CPU_BATCHES if self.torch_device.type == "cpu" else _ACCELERATOR_BATCHES
        sizes = most.within(min(map(hardware.spare_memory, devices)), network)
        if tokens := self._batch_tokens:
            # A step of decoding is a batch of one token for each reply.
            return sizes._replace(tokens=tokens, replies=min(sizes.replies, tokens))
        return sizes

    async def prepare(self, work: Callable[[], _T]) -> _T:
        """Run CPU work beside the model."""
        preparing = asyncio.ensure_future(self._on(self._preparers, work))
        self._preparing.add(preparing)
        preparing.add_done_callback(self._preparing.discard)
        return await preparing

    async def run(self, work: Callable[[], _T]) -> _T:
        """Run model work in its turn. If the caller is cancelled, it stops at the next layer."""
        while self.fills_batches and self._preparing:
            await asyncio.wait(self._preparing)
        abandoned = threading.Event()
        try:
            return await self._on(self._runner, partial(self._run, work, abandoned))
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
        elif self.torch_device.type == "mps":
            torch.mps.empty_cache()

    def close(self) -> None:
        self._closed = True
        self._preparers.shutdown(wait=False, cancel_futures=True)
        self._runner.shutdown(cancel_futures=True)

    async def _on(self, threads: ThreadPoolExecutor, work: Callable[[], _T]) -> _T:
        """Closing the device cancels its work, but to the caller that is an error.

        A cancellation would end the caller's task in silence, and others may be waiting on it.
        """
        if not self._closed:
            try:
                return await asyncio.wrap_future(threads.submit(work))
            except asyncio.CancelledError:
                caller = asyncio.current_task()
                if caller is None or caller.cancelling():
                    raise
        raise UnavailableError("The model service is shutting down.")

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
