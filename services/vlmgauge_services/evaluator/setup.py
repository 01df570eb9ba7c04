"""What is fixed before a run's first cell, and the cache keys that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

from google.protobuf.json_format import MessageToDict

from vlmgauge.conditions import CLEAN, Condition, expand_corruptions
from vlmgauge.items import Item
from vlmgauge.prompts import render_prompt
from vlmgauge.provenance import Provenance
from vlmgauge.runs import RunSpec
from vlmgauge.v1.corruption_pb2 import Engine
from vlmgauge.v1.model_pb2 import ModelInfo
from vlmgauge_services.evaluator.digests import digest_of

# Raise this whenever the evaluator would send other pixels for the same stored file.
_DECODER_VERSION = "1"


@dataclass(frozen=True)
class Setup:
    spec: RunSpec
    model: ModelInfo
    engine: Engine
    answer_prefix: str

    def cache_key(self, item: Item, rotation: int, condition: Condition) -> str:
        """Covers all that can change the cell's probabilities, and no name, id or label."""
        return digest_of(
            [
                self._clean_digest if condition == CLEAN else self._corrupted_digest,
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
        return Provenance(
            task=self.spec.task,
            model=self.spec.model,
            revision=checkpoint.revision,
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
            libraries={"vlmgauge": version("vlmgauge")}
            | {
                f"{service}.{name}": number
                for service, versions in libraries.items()
                for name, number in sorted(versions.items())
            },
        )

    @cached_property
    def _clean_digest(self) -> str:
        identity = model_identity(self.model)
        return digest_of([identity, self.answer_prefix, self.spec.max_side, _decoder_versions()])

    @cached_property
    def _corrupted_digest(self) -> str:
        engine = [self.engine.name, self.engine.version, dict(self.engine.libraries)]
        return digest_of([self._clean_digest, engine, self.spec.seed])


def model_identity(model: ModelInfo) -> dict[str, Any]:
    """All that the model service reports, but for where the files were found."""
    identity = MessageToDict(model)
    for location in ("name", "revision"):
        identity["checkpoint"].pop(location, None)
    return identity


def _decoder_versions() -> dict[str, str]:
    return {"decoder": _DECODER_VERSION, "pillow": version("pillow")}
