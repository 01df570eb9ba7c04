"""Sets what the model service computes against plain forward passes.

- `load` fails if a back end does not load a checkpoint, or a fast path had to be turned off.
- `parity` compares options' probabilities, in 36 questions of as many lengths.
- `replies` compares each token of a batched reply, and its log-probability.
- `noise` compares the questions in batches with the same questions one by one.
- `speed` never fails. Only that of a real checkpoint means much, since preprocessing takes most of
  the random ones' time.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers

from vlmgauge.core.errors import SetupError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model import hardware
from vlmgauge_services.model.backend import Checkpoint, LoadedModel
from vlmgauge_services.model.backends.transformers import TransformersBackend
from vlmgauge_services.model.backends.transformers.adapters import apply_adapter
from vlmgauge_services.model.backends.transformers.architectures import load_config
from vlmgauge_services.model.backends.transformers.chat import Chat
from vlmgauge_services.model.backends.transformers.device import Device
from vlmgauge_services.model.backends.transformers.feeds import PlainFeed
from vlmgauge_services.model.backends.transformers.loading import load_network
from vlmgauge_services.model.backends.transformers.model import TransformersModel
from vlmgauge_services.model.backends.transformers.processor_options import parse_options
from vlmgauge_services.model.backends.transformers.processors import load_processor
from vlmgauge_services.model.backends.transformers.sharing import drop_weights
from vlmgauge_services.model.backends.vllm import VllmBackend
from vlmgauge_services.model.checkpoints.digests import one_line
from vlmgauge_services.model.checkpoints.sources import fetch_checkpoint
from vlmgauge_services.model.doctor import machine, passes, random_weights

# The largest gaps that rounding explains: in an option's probability, and in a token's logarithm.
_TOLERANCES = {"float32": (1e-4, 1e-3), "float16": (0.005, 0.03), "bfloat16": (0.025, 0.12)}
# A real checkpoint is many times as deep, and its logits are several times as large.
_REAL_IN_HALF = 4
_MACHINE = "This machine"


class Finding(NamedTuple):
    subject: str
    check: str
    detail: str
    passed: bool | None = None
    """None for a fact that is neither good nor bad."""


@dataclass(frozen=True)
class _Trial:
    title: str
    checkpoint: Checkpoint
    is_random: bool


async def examine(settings: Settings, dtype: str, own: Checkpoint | None) -> AsyncIterator[Finding]:
    """`dtype` is checked beside float32. Without it, the fastest is."""
    # Whoever runs this is the operator, and the random checkpoints lie in a temporary folder.
    settings = settings.model_copy(update={"embedded": True, "checkpoint_folders": ()})
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    yield Finding(_MACHINE, "software", machine.software())
    try:
        device = hardware.choose_device(settings.device)
        yield Finding(_MACHINE, "device", machine.device(settings.device), True)
    except (SetupError, RuntimeError) as error:
        yield Finding(_MACHINE, "device", one_line(error), False)
        return
    if warning := hardware.unused_gpu_warning(settings.device):
        yield Finding(_MACHINE, "driver", warning, False)
    yield Finding(_MACHINE, "dtype", machine.dtypes(device))
    backends = ["transformers", "vllm"] if VllmBackend(settings).installed else ["transformers"]
    absent = "" if "vllm" in backends else "; vLLM is not installed"
    yield Finding(_MACHINE, "back ends", " and ".join(backends) + absent)
    if own:
        # A mistyped name is the user's to mend, and says nothing of the machine.
        own = (await asyncio.to_thread(fetch_checkpoint, settings, own)).pin(own)

    other = hardware.fastest_dtype(device).name if dtype in ("", "auto") else dtype
    with tempfile.TemporaryDirectory(prefix="vlmgauge-doctor-") as folder:
        trials = _random_trials(Path(folder), backends, other)
        if own:
            trials += [_Trial(own.name, replace(own, backend=it), False) for it in backends]
        for trial in trials:
            async for finding in _try(settings, trial):
                yield finding


def _random_trials(folder: Path, backends: list[str], dtype: str) -> list[_Trial]:
    builders = {"Idefics3": random_weights.idefics3, "Qwen2.5-VL": random_weights.qwen2_5_vl}
    saved = {name: random_weights.save(folder / name, *build()) for name, build in builders.items()}
    dtypes = dict.fromkeys(["float32", dtype])
    wanted = [(name, "transformers", one) for name in saved for one in dtypes]
    # An engine is slow to start, so it gets one checkpoint.
    wanted += [("Idefics3", "vllm", dtype)] if "vllm" in backends else []
    return [
        _Trial(f"Random {name}", Checkpoint(str(saved[name]), dtype=one, backend=backend), True)
        for name, backend, one in wanted
    ]


async def _try(settings: Settings, trial: _Trial) -> AsyncIterator[Finding]:
    checkpoint, stage = trial.checkpoint, "load"
    subject = f"{trial.title} on {checkpoint.backend}"
    is_cpu = hardware.choose_device(settings.device).type == "cpu"
    # A real checkpoint takes a CPU seconds for each pass.
    is_slow = is_cpu and not trial.is_random
    cases = passes.cases(4 if is_slow else 36)
    repliers = cases[2:4] if is_slow else cases[::4]
    timed = [passes.picture(100 + seed) for seed in range(2 if is_slow else 32)]
    try:
        async with AsyncExitStack() as opened:
            kind = VllmBackend if checkpoint.backend == "vllm" else TransformersBackend
            opened.push_async_callback((backend := kind(settings)).close)
            checkpoint = await backend.resolve(checkpoint)
            subject += f", in {checkpoint.dtype}"
            opened.push_async_callback((model := await backend.load(checkpoint)).close)
            yield _loaded(subject, model, trial)
            stage = "served passes"
            # A small model outruns its preprocessing, and would never be given a batch.
            with model.filling_batches() if isinstance(model, TransformersModel) else nullcontext():
                together = await passes.served_probabilities(model, cases)
                replies = await passes.served_replies(model, repliers)
            pace = await passes.served_pace(model, timed)
            if isinstance(model, TransformersModel):
                model.forget_images()
            alone = [await passes.served_probabilities(model, [it]) for it in reversed(cases)]
        # The served model has gone, since a device may hold only one copy.
        stage = "plain passes"
        with closing(Device(settings)) as device:
            plain = _plain(settings, checkpoint, device)
            # A wrong kernel would be wrong in a plain pass too, so the reference uses none of them.
            reference = _in_float64(settings, checkpoint) if trial.is_random else plain
            expected = passes.plain_probabilities(reference, cases)
            gaps = [passes.reply_gaps(reference, *it) for it in zip(repliers, replies, strict=True)]
            bare = passes.bare_pace(plain, timed, 1 if is_cpu else 8)
            drop_weights(plain.network)
            device.release_memory()
    # A fault of a device or a library can surface as any exception.
    except Exception as error:  # noqa: BLE001
        # A run gives transformers a checkpoint that vLLM cannot run.
        falls_back = checkpoint.backend == "vllm" and stage == "load" and not trial.is_random
        detail = f"{type(error).__name__}: {one_line(error)[:600]}"
        yield Finding(subject, stage, detail, None if falls_back else False)
        return

    slack = 1 if trial.is_random or checkpoint.dtype == "float32" else _REAL_IN_HALF
    most, most_in_logs = (slack * it for it in _TOLERANCES[checkpoint.dtype])
    against = "plain passes" + (" in float64 on the CPU" if trial.is_random else "")
    one_by_one = np.concatenate(alone[::-1])

    def gap(check: str, what: str, differences: passes.Floats, limit: float) -> Finding:
        largest = float(np.abs(differences).max())
        detail = f"{what}: at most {largest:.1e} apart (limit {limit:.1e})"
        return Finding(subject, check, detail, largest <= limit)

    both = np.stack([together, one_by_one]) - expected
    yield gap("parity", f"{len(cases)} questions against {against}", both, most)
    tokens = np.concatenate(gaps)
    yield gap("replies", f"{len(tokens)} tokens' log-probabilities", tokens, most_in_logs)
    yield gap("noise", "a run in batches against one by one", together - one_by_one, most)
    speed = f"{pace:.3g} cells a second, and {bare:.3g} in bare passes on ready tensors"
    yield Finding(subject, "speed", f"{speed}: {pace / bare:.2f} times")


def _loaded(subject: str, model: LoadedModel, trial: _Trial) -> Finding:
    fallbacks = model.feeds.fallbacks if isinstance(model, TransformersModel) else ()
    if not fallbacks:
        return Finding(subject, "load", "loaded, and no fast path failed its trial", True)
    # Only of these architectures is it known that each fast path must work.
    detail = "; ".join(f"it {fallback}" for fallback in fallbacks)
    return Finding(subject, "load", detail, False if trial.is_random else None)


def _plain(settings: Settings, checkpoint: Checkpoint, device: Device) -> PlainFeed:
    """The network as transformers makes it, with none of the service's changes."""
    source = fetch_checkpoint(settings, checkpoint)
    network = load_network(checkpoint, source, load_config(checkpoint.name, source), device)
    if source.tuning:
        apply_adapter(checkpoint.name, network, source.tuning)
    processor = load_processor(checkpoint.name, source)
    options = parse_options(processor, checkpoint.processor_options)
    return PlainFeed(network.eval(), processor, Chat(processor), options)


def _in_float64(settings: Settings, checkpoint: Checkpoint) -> PlainFeed:
    with closing(Device(settings.model_copy(update={"device": "cpu"}))) as cpu:
        plain = _plain(settings, replace(checkpoint, dtype="float32"), cpu)
    plain.network.to(torch.float64).set_attn_implementation("eager")
    return plain
