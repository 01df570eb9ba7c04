"""What is fixed before a run's first cell, and the cache keys that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import PIL

from vlmgauge import __version__
from vlmgauge.core.conditions import CLEAN, Condition, expand_corruptions
from vlmgauge.core.digests import digest_of
from vlmgauge.core.items import Item
from vlmgauge.core.persuasion import DECIDE_THEN_EXPLAIN, DIRECT, REASON_THEN_DECIDE
from vlmgauge.core.prompt_library import prompt_text
from vlmgauge.core.prompts import render_prompt
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.specs import RunSpec
from vlmgauge.v1.corruption_pb2 import Engine
from vlmgauge.v1.model_pb2 import ModelInfo
from vlmgauge_services.evaluator.peers.model import model_identity

# Raise this whenever the evaluator would send other pixels for the same stored file.
_DECODER_VERSION = "1"
_RATIONALE_STEPS = {REASON_THEN_DECIDE: "reason", DECIDE_THEN_EXPLAIN: "explain"}


@dataclass(frozen=True)
class ResolvedRun:
    spec: RunSpec
    model: ModelInfo
    engine: Engine
    answer_prefix: str
    answer_labels: tuple[str, ...] = ()
    """For persuasion: the spellings of yes, and then as many of no."""

    @property
    def cacheable(self) -> bool:
        """An endpoint with no revision can change its weights unseen."""
        return not self.model.unpinned

    @cached_property
    def decoding_digest(self) -> str:
        """Covers how a stored file becomes clean pixels."""
        return digest_of([self.spec.max_side, _decoder_versions()])

    def condition_digest(self, condition: Condition) -> str:
        """Covers the checkpoint, and how a stored file becomes the pixels that it is shown."""
        return self._clean_digest if condition == CLEAN else self._corrupted_digest

    def cache_key(self, item: Item, rotation: int, condition: Condition) -> str:
        """Covers all that can change the cell's probabilities, and no name, id or label."""
        return digest_of(
            [
                self.condition_digest(condition),
                condition,
                [image.sha256 for image in item.images],
                render_prompt(self.spec.prompt, item, rotation),
                len(item.orders[rotation].options),
            ]
        )

    def provenance(self, dataset_name: str, dataset_digest: str) -> Provenance:
        checkpoint = self.model.checkpoint
        corruptions = expand_corruptions(self.spec.corruptions)
        libraries = {
            "model": self.model.libraries,
            "corruption": self.engine.libraries,
            "evaluator": _decoder_versions(),
        }
        provenance = Provenance(
            task=self.spec.task,
            model=self.spec.model,
            revision=checkpoint.revision,
            adapter=checkpoint.adapter,
            weights_digest=checkpoint.digest,
            backend=self.model.backend,
            device=self.model.device,
            dtype=checkpoint.dtype,
            processor_options=dict(checkpoint.processor_options),
            answer_prefix=self.answer_prefix,
            prompt=self.spec.prompt,
            dataset_name=dataset_name,
            dataset_digest=dataset_digest,
            max_side=self.spec.max_side,
            corruptions=corruptions,
            severities=self.spec.severities if corruptions else (),
            seed=self.spec.seed,
            engine=self.engine.name,
            engine_version=self.engine.version,
            libraries={"vlmgauge": __version__}
            | {
                f"{service}.{name}": number
                for service, versions in libraries.items()
                for name, number in sorted(versions.items())
            },
            notices=tuple(self.model.notices),
        )
        return provenance.model_copy(update=self._persuasion_provenance())

    def _persuasion_provenance(self) -> dict[str, Any]:
        spec = self.spec
        if spec.task != "persuasion":
            return {}
        steps = ["decide", *(_RATIONALE_STEPS[mode] for mode in spec.modes if mode != DIRECT)]
        names = sorted(f"persuasion_{step}" for step in steps)
        return {
            "prompt": "",
            "prompts": {name: prompt_text(name, spec.prompts) for name in names},
            "modes": spec.modes,
            "rationale_tokens": spec.rationale_tokens if len(steps) > 1 else None,
            "answer_labels": self.answer_labels,
        }

    @cached_property
    def _clean_digest(self) -> str:
        identity = model_identity(self.model)
        return digest_of([identity, self.answer_prefix, self.spec.max_side, _decoder_versions()])

    @cached_property
    def _corrupted_digest(self) -> str:
        engine = [self.engine.name, self.engine.version, dict(self.engine.libraries)]
        return digest_of([self._clean_digest, engine, self.spec.seed])


def _decoder_versions() -> dict[str, str]:
    return {"decoder": _DECODER_VERSION, "pillow": PIL.__version__}
