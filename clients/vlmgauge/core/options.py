"""Marks a record's field as an option. Its flag and its SDK keyword follow from that alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel
from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class Option:
    """Use it as `top_k: Annotated[int, Option("How many to keep.", "N")] = 5`."""

    help: str
    metavar: str | None = None
    flag: str | None = None
    """By default the field's name with dashes."""
    form: Literal["list", "file", "model", "excerpt"] | None = None
    """`list`: values with commas between. `file`: the flag names a file that holds the text.
    `model`: a name, or a folder that is made absolute. `excerpt`: the flag names a file of ids."""
    choices: tuple[str, ...] = ()
    """For a field that stays free text, so that stored values of any version can be read."""
    default: str | None = None
    """The default in words, where the field's own value would not say it."""
    changes_cells: bool = True
    """Whether a new run option enters the cache key, the provenance and so the grid."""


def options_of(record: type[BaseModel]) -> Iterator[tuple[str, FieldInfo, Option]]:
    for name, field in record.model_fields.items():
        yield from ((name, field, one) for one in field.metadata if isinstance(one, Option))
