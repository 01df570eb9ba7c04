"""Rationales that are judged outside a run, and people's ratings of them."""

import os

from pydantic import ConfigDict, Field, field_validator

from vlmgauge.judging.judgements import Judgement
from vlmgauge.records import Record


class Rationale(Record):
    model_config = ConfigDict(extra="forbid")

    id: str = ""
    text: str
    decision: bool | None = None
    """Without one, its consistency is not judged."""
    image: str = ""
    """A file's path, or an upload's blob digest. Without one, groundedness is not judged."""
    message: str = ""

    @field_validator("image", mode="before")
    @classmethod
    def _path_as_text(cls, image: object) -> object:
        return os.fspath(image) if isinstance(image, os.PathLike) else image


class JudgedRationale(Record):
    id: str = ""
    consistency: Judgement | None = None
    groundedness: Judgement | None = None


class LabelledRationale(Record):
    rationale: Rationale
    consistent: dict[str, bool] = Field(default_factory=dict)
    """By rater."""
    grounded: dict[str, bool] = Field(default_factory=dict)


class Preference(Record):
    """One rater's choice between two rationales."""

    model_config = ConfigDict(allow_inf_nan=False)

    preferred: Rationale
    other: Rationale
    preferred_sensitivity: float | None = None
    other_sensitivity: float | None = None


class Ratings(Record):
    labels: tuple[LabelledRationale, ...] = ()
    preferences: tuple[Preference, ...] = ()

    @property
    def rationales(self) -> list[Rationale]:
        """Each one once, in order."""
        pairs = (one for pair in self.preferences for one in (pair.preferred, pair.other))
        return list(dict.fromkeys([*(one.rationale for one in self.labels), *pairs]))
