"""What a selection takes and gives. proto/vlmgauge/v1/selecting.proto describes each field."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from vlmgauge.core.records import Record

DEFAULT_IMAGE_EMBEDDER = "google/siglip-base-patch16-224"
DEFAULT_TEXT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


class SelectSpec(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    size: int | None = Field(default=None, ge=1)
    kappa_weight: float = Field(default=1.0, ge=0, le=1e6)
    diversity_weight: float = Field(default=1.0, ge=0, le=1e6)
    pool: int = Field(default=4000, ge=1)
    seed: int = Field(default=0, ge=0)
    image_embedder: str = Field(default=DEFAULT_IMAGE_EMBEDDER, min_length=1)
    text_embedder: str = Field(default=DEFAULT_TEXT_EMBEDDER, min_length=1)
    skip_incomplete: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.kappa_weight or self.diversity_weight):
            raise ValueError("The weights of κ and of diversity cannot both be 0.")
        if self.size and self.size > self.pool:
            raise ValueError(f"A size of {self.size:,} is more than the pool of {self.pool:,}.")
        return self


class Selector(Record):
    source: str = ""
    dataset: int = 0
    model: str = ""
    weights_digest: str = ""
    conditions: tuple[str, ...] = ()
    kappa: dict[str, Annotated[float, Field(ge=0, lt=1)]] = Field(default_factory=dict)
    incomplete: int = 0
    warnings: tuple[str, ...] = ()


class Pick(Record):
    dataset: int
    item: str
    kappa: float
    diversity: float
    score: float


class CategoryCount(Record):
    category: str
    items: int
    pool: int
    selected: int


class SourceCount(Record):
    name: str
    digest: str
    items: int
    pool: int
    selected: int


class Reweighting(Record):
    kappa_weight: float
    diversity_weight: float
    overlap: float
    mean_kappa: float
    mean_diversity: float


class Benchmark(Record):
    """A selected benchmark. It is harder than its sources by design."""

    spec: SelectSpec
    picks: tuple[Pick, ...]
    selectors: tuple[Selector, ...]
    sources: tuple[SourceCount, ...]
    composition: tuple[CategoryCount, ...]
    pool_mean_kappa: float
    reweightings: tuple[Reweighting, ...]
    embedders: dict[str, str] = Field(default_factory=dict)
    warnings: tuple[str, ...] = ()
