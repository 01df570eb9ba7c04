"""Tries a checkpoint as it loads, and takes each fast path only if it matches the plain one.

The service logs each one that it does not take:

- `runs one question at a time`: images are encoded at each step, and the run records `feed: plain`.
- `runs a question with several images alone`: the same, for such questions only. LLaVA-OneVision
  tiles an image only when it is alone.
- `encodes one image at a time`: all else is batched.
- `runs each prompt whole`: no keys and values are reused, and replies are written one at a time.
  Layers with neither full nor sliding-window attention, and LongRoPE positions, cause this.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers.cache_utils import get_layer_types_and_kwargs

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.backend import Turn
from vlmgauge_services.model.backends.transformers.decoding import DecodingBatch
from vlmgauge_services.model.backends.transformers.device import Device, is_out_of_memory
from vlmgauge_services.model.backends.transformers.feeds import (
    Feeds,
    ImageCache,
    PlainFeed,
    Prefix,
    Prompt,
    ReusingFeed,
    SharedImage,
    per_token_names,
    tensors_in,
)
from vlmgauge_services.model.backends.transformers.inference import Row, forward
from vlmgauge_services.model.backends.transformers.prefixes import PrefixScorer
from vlmgauge_services.model.backends.transformers.quantization import rounds_activations

_log = logging.getLogger(__name__)


class Abilities(NamedTuple):
    feeds: Feeds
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
    network, (trial, *with_two) = plain.network, trials_for(name, plain)
    expected = device.run_blocking(lambda: forward(network, plain, [trial.prompt], 1))
    if rounds_activations(network.config):
        alone = "runs one question at a time, since its quantiser rounds activations"
        return Abilities(Feeds(plain, plain, [alone]), bool(with_two))
    feeds: list[ReusingFeed] = []
    fallbacks: list[str] = []

    def passes(check: Callable[[], object], otherwise: str) -> bool:
        try:
            device.run_blocking(check)
        except Exception as error:
            # The feed is part of a run's record, so a passing shortage must not decide it.
            if is_out_of_memory(error):
                raise
            fallbacks.append(f"{otherwise}: {error!r}")
            _log.warning("%s %s", name, fallbacks[-1])
            return False
        return True

    def reuse_an_image() -> None:
        feeds.append(feed := ReusingFeed(plain, device.images))
        _same_output(network, feed, _same_tokens(feed, plain, trial), expected)

    try:
        if not passes(reuse_an_image, "runs one question at a time, and reuses no image"):
            return Abilities(Feeds(plain, plain, fallbacks), bool(with_two))
        (feed,) = feeds
        prompt, scorer = feed.prepare(trial.text, trial.images), PrefixScorer(network, feed, device)
        feed.reuses_prefixes = passes(
            partial(_same_after_prefix, network, scorer, prompt, expected),
            "runs each prompt whole, writes one reply at a time, and reuses no keys and values",
        )
        feed.batches_images = device.batches_images and passes(
            partial(_same_in_a_batch, plain, trial, prompt.images[0]), "encodes one image at a time"
        )
        reuses_several = not with_two or passes(
            lambda: _same_tokens(feed, plain, with_two[0]),
            "runs a question with several images alone, and reuses none of them",
        )
    finally:
        for feed in feeds:
            feed.close()
    return Abilities(Feeds(feed, feed if reuses_several else plain, fallbacks), bool(with_two))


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
    # In half precision, a batch of another shape rounds differently.
    padded_tolerance = 1e-3 if network.dtype == torch.float32 else 0.2
    longer = prompt.followed_by(prompt.tokens[-1:])
    for prompts, tolerance in ([prompt], 1e-3), ([prompt, longer], padded_tolerance):
        found = forward(network, reusing, prompts, 1).logits[0]
        if (gap := _moved_probability(found, expected)) > tolerance:
            raise ValueError(f"Reusing an image moved {gap:.2g} of the probability.")


def _moved_probability(logits: torch.Tensor, expected: Any) -> float:
    found, wanted = (it[-1].float().softmax(-1) for it in (logits, expected.logits[0]))
    return float((found - wanted).abs().sum()) / 2


def _same_in_a_batch(plain: PlainFeed, trial: Trial, alone: SharedImage) -> None:
    """Encodes the trial's image again, after another."""
    (pixels,) = trial.images
    feed = ReusingFeed(plain, ImageCache(0))
    images = [feed.prepare(trial.text, [it]).images[0] for it in (255 - pixels, pixels)]
    _, together = feed.encode(images)
    most = 1e-3 if plain.network.dtype == torch.float32 else 0.1
    for name, features in alone.features.items():
        for wanted, found in zip(tensors_in(features), tensors_in(together[name]), strict=True):
            if not (error := _relative_error(found, wanted)) <= most:
                raise ValueError(f"Another image in the batch changed its features by {error:.2g}.")


def _relative_error(found: torch.Tensor, wanted: torch.Tensor) -> float:
    return float((found.float() - wanted.float()).norm() / wanted.float().norm())


def _same_after_prefix(network: Any, scorer: PrefixScorer, prompt: Prompt, expected: Any) -> None:
    """Runs the prompt whole, from another question's prefix, and as a step of a batched reply."""
    _refuse_what_a_short_prompt_hides(network)

    def run(known: dict[Any, Prefix], *prompts: Prompt) -> tuple[torch.Tensor, Prefix]:
        *_, output = scorer.outputs_after([Row(p, len(p.tokens), ()) for p in prompts], known)
        if not known:
            raise ValueError("Its logits are not finite.")
        (latest,) = known.values()
        return output.logits, latest

    start, rest = prompt.tokens[: prompt.images_end], prompt.tokens[prompt.images_end :]
    filler = next(token for token in rest if token != rest[0])
    other = replace(prompt, tokens=(*start, filler, filler))
    known: dict[Any, Prefix] = {}
    run(known, other)
    # This one has a longer prefix and a longer rest, so the prompt is padded on both sides.
    longer = other.followed_by((filler,) * (len(rest) + 1))
    (whole_logits, whole), (logits, continued) = run({}, prompt), run(known, longer, prompt)

    if not whole.layers:
        raise ValueError("It does not use the cache that it is given.")
    batch = DecodingBatch(network)
    layers = {n: [it[:, :-1] for it in two] for n, two in whole.layers.items()}
    batch.add([replace(whole, tokens=whole.tokens[:-1], layers=layers), whole])
    step_logits = batch.step((prompt.tokens[-1], filler))[:1]

    is_float32 = network.dtype == torch.float32
    gap = max(_moved_probability(it, expected) for it in (whole_logits, logits, step_logits))
    if gap > (1e-4 if is_float32 else 0.2):
        raise ValueError(f"A kept prefix moved {gap:.2g} of the probability.")
    # A confident answer, or the rounding of half precision, can hide a wrong position or mask.
    for other_way, first in (continued, len(start)), (batch.prefix(0), -1):
        for layer, states in whole.layers.items():
            for wanted, found in zip(states, other_way.layers[layer], strict=True):
                error = _relative_error(found[:, first:], wanted[:, first:])
                if error > (1e-3 if is_float32 else 0.1):
                    raise ValueError(f"A kept prefix changed layer {layer} by {error:.2g}.")


def _refuse_what_a_short_prompt_hides(network: Any) -> None:
    kinds, _ = get_layer_types_and_kwargs(network.config.get_text_config())
    if others := set(kinds) - {"full_attention", "sliding_attention"}:
        raise ValueError(f"It has layers of the kinds {sorted(others)}.")
    for module in network.modules():
        rope = getattr(module, "rope_type", None)
        if "longrope" in (rope.values() if isinstance(rope, dict) else [rope]):
            raise ValueError("Its keys depend on the length of the whole prompt.")
