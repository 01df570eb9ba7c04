"""An excerpt: the file that a report exports, which names some of a dataset's items.

It holds no images. A report has only compressed previews, and those would give other figures.
"""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from pydantic import Field, ValidationError

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import Item
from vlmgauge.core.records import Record
from vlmgauge.datasets._checks import check_some_weight, quote
from vlmgauge.datasets._dataset import ReadReport

_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?:excerpt_of|dataset|ids)"')
_MARK = re.compile(rb'"excerpt_of"\s*:')
_END_BYTES = 4096
_NAMED = 5


class Excerpt(Record):
    excerpt_of: str
    """The dataset's name, for people to read."""
    dataset: str = ""
    """Its id in the store that held the run. Empty for the report of a predictions file."""
    ids: tuple[str, ...] = Field(min_length=1)

    def without_its_store(self, path: object) -> DatasetError:
        source = f"the dataset {quote(self.excerpt_of)}" if self.excerpt_of else "a dataset"
        return DatasetError(
            f"{path} names items of {source}, which is not at hand here. Give that dataset's own "
            f"file, with --items {path}."
        )


def read_excerpt(source: object) -> Excerpt | None:
    """None for any other source, of whatever kind.

    Examples:
        >>> read_excerpt("excerpt.json").ids
    """
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113
        return None
    try:
        if not _is_excerpt(Path(source)):
            return None
        return Excerpt.model_validate_json(Path(source).read_text("utf-8-sig"))
    except OSError as error:
        raise DatasetError(f"{source} cannot be read: {error.strerror}.") from None
    except (ValidationError, UnicodeDecodeError):
        raise DatasetError(
            f"{source} is a damaged excerpt: it must be JSON with a list of `ids`, each in quotes."
        ) from None


def _is_excerpt(path: Path) -> bool:
    """A dataset may be huge. Only `ids` is long, so in any order the mark is near an end."""
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(path.stat().st_size - _END_BYTES, 0))
        return bool(_OPENING.match(head) and _MARK.search(head + file.read()))


def keep_ids(
    items: Sequence[Item], report: ReadReport, ids: Collection[str]
) -> tuple[list[Item], ReadReport]:
    """Those items, in the dataset's order, and a report that says so.

    Examples:
        >>> items, report = keep_ids(dataset.items, dataset.report, ["q1", "q4"])
    """
    wanted = set(ids)
    kept = [item for item in items if item.id in wanted]
    if absent := sorted(wanted - {item.id for item in kept}):
        more = f" and {len(absent) - _NAMED:,} more" * (len(absent) > _NAMED)
        raise DatasetError(
            f"The dataset has no item {', '.join(map(quote, absent[:_NAMED]))}{more}. Read it with "
            "the options of the run that the items were chosen from."
        )
    check_some_weight(kept, "the excerpt")
    note = f"Only the {len(kept):,} of its {len(items):,} items that were named are kept."
    return kept, report.model_copy(update={"notes": (*report.notes, note)})
