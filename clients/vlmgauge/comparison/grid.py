"""What makes the grid of a run: all that two runs must share to be compared."""

from collections.abc import Mapping
from typing import Any

from vlmgauge.core.provenance import Provenance

_ALWAYS = {
    "task": "task",
    "dataset_digest": "dataset",
    "max_side": "image sizing (max_side)",
    "processor_options": "processor options",
    "prompt": "prompt",
    "corruptions": "grid of corruptions",
}
_WHERE_USED = {
    "modes": "prompting modes",
    "prompts": "task's prompts",
    "rationale_tokens": "longest rationale (rationale_tokens)",
    "judges": "judges",
    "plugins": "plug-ins",
    "options": "run options",
}
WITH_CORRUPTION = {
    "severities": "grid of severities",
    "seed": "seed",
    "engine": "corruption engine",
    "engine_version": "corruption engine version",
}
GRID_FIELDS: Mapping[str, str] = _ALWAYS | _WHERE_USED | WITH_CORRUPTION
"""The fields of a provenance that define its grid, each with its name in words."""


def grid_of(provenance: Provenance) -> dict[str, Any]:
    """The fields that define a run's grid, as plain data that is equal for runs on the same one.

    Example:
        >>> grid_of(before.provenance) == grid_of(after.provenance)
    """
    grid = provenance.model_dump(mode="json", include=set(GRID_FIELDS))
    if not provenance.corruptions:
        grid |= Provenance().model_dump(mode="json", include=set(WITH_CORRUPTION))
    # Prometheus labels a grid with a digest of this, which a field that the run has no use for must
    # not move.
    return {name: value for name, value in grid.items() if value or name not in _WHERE_USED}
