"""Tries a checkpoint as it loads, and takes the reusing feed only if it matches the plain one."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.backend import Turn
from vlmgauge_services.model.backends.transformers.device import Device, is_out_of_memory
from vlmgauge_services.model.backends.transformers.feeds import (
    Feed,
    PlainFeed,
    Prompt,
    ReusingFeed,
    per_token_names,
)
from vlmgauge_services.model.backends.transformers.inference import forward

_log = logging.getLogger(__name__)


class Abilities(NamedTuple):
    feed: Feed
    takes_several_images: bool


class Trial(NamedTuple):
    text: str
    images: Sequence[Pixels]
    prompt: Prompt


def trials_for(name: str, plain: PlainFeed) -> list[Trial]:
    """A question with one image and, if the processor takes it, one with two."""
    trials = [_trial(plain, 1)]
    try:
        trials.append(_trial(plain, 2))
    except Exception as error:  # noqa: BLE001 - templates and processors refuse in many ways
        _log.info("%s takes one image in a question: %s", name, error)
    return trials


def try_out(name: str, plain: PlainFeed, device: Device) -> Abilities:
    trials = trials_for(name, plain)
    expected = device.run_blocking(lambda: forward(plain.network, plain, [trials[0].prompt], 1))

    try:
        reusing = ReusingFeed(plain, device.images)
        try:
            prompts = [_same_tokens(reusing, plain, trial) for trial in trials]
            device.run_blocking(lambda: _same_output(plain.network, reusing, prompts[0], expected))
        finally:
            reusing.close()
    except Exception as error:
        # The feed is part of a run's record, so a passing shortage must not decide it.
        if is_out_of_memory(error):
            raise
        _log.warning("%s runs one question at a time, and reuses no image: %r", name, error)
        return Abilities(plain, len(trials) > 1)
    return Abilities(reusing, len(trials) > 1)


def _trial(plain: PlainFeed, count: int) -> Trial:
    random = np.random.default_rng(0)
    images = [random.integers(256, size=(64, 192 >> i, 3), dtype=np.uint8) for i in range(count)]
    text = plain.chat.render([Turn("user", (*range(count), "What is this?"))], "")
    return Trial(text, images, plain.prepare(text, images))


def _same_tokens(reusing: ReusingFeed, plain: PlainFeed, trial: Trial) -> Prompt:
    prompt = reusing.prepare(trial.text, trial.images)
    ours, theirs = reusing.token_inputs([prompt]), trial.prompt.inputs
    length = len(trial.prompt.tokens)
    for name in per_token_names(theirs):
        if not torch.equal(ours[name], theirs[name][:, :length]):
            raise ValueError(f"Its processor gives other {name} for a whole prompt.")
    return prompt


def _same_output(network: Any, reusing: ReusingFeed, prompt: Prompt, expected: Any) -> None:
    if (features := expected.get("image_outputs")) is not None:
        reusing.adopt_features(prompt.images[0], features)
    wanted = expected.logits[0, -1].float().softmax(-1)
    # In half precision, a batch of another shape rounds differently.
    padded_tolerance = 1e-3 if network.dtype == torch.float32 else 0.2
    longer = prompt.followed_by(prompt.tokens[-1:])
    for prompts, tolerance in ([prompt], 1e-3), ([prompt, longer], padded_tolerance):
        found = forward(network, reusing, prompts, 1).logits[0, -1].float().softmax(-1)
        if (gap := float((found - wanted).abs().sum()) / 2) > tolerance:
            raise ValueError(f"Reusing an image moved {gap:.2g} of the probability.")
