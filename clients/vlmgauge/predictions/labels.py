"""Reads people's labels for a run's rationales, and finds the cell that each is for.

The sheet of `vlmgauge judge sample` is such a file. So is any CSV, xlsx, JSON Lines or Parquet
with:

- `item`, the dataset's id;
- `grounded`, `consistent` or both, as `yes`, `no`, `y`, `n`, `true`, `false`, `1` or `0`. Blanks
  are counted in a warning;
- `mode`, `corruption`, `severity` and `rotation`, where the item has several rationales. A
  `corruption` that is `clean` or empty means the clean image;
- optionally `rationale`, whose letters and digits must be those of the run's. Without it, labels
  for the wrong run cannot be noticed.
"""

import math
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vlmgauge.core.cells import Cell, CellKey
from vlmgauge.core.errors import InputError
from vlmgauge.metrics.cautions import FEW_IMAGES
from vlmgauge.metrics.checks import describe
from vlmgauge.metrics.scores import JUDGED_FIELDS, Verdicts, cluster_name
from vlmgauge.predictions.rows import field, listed
from vlmgauge.tables.reader import KnownColumns, Located, Row, column_name, read_rows
from vlmgauge.tables.text import RowError

LABEL_FIELDS = {role: JUDGED_FIELDS[role] for role in ("groundedness", "consistency")}
KEY_FIELDS = ("mode", "corruption", "severity", "rotation")
_COLUMNS = KnownColumns(
    known=("item", *KEY_FIELDS, "rationale", *LABEL_FIELDS.values()),
    headers=tuple(("item", name) for name in LABEL_FIELDS.values()),
)
_FLAGS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), True)
_FLAGS |= dict.fromkeys(("no", "n", "false", "0", "0.0"), False)
_CLEAN = ("clean", "none")
_LETTERS_COMPARED = 10_000
# A random sample lies this many standard errors from the whole about once in 2,000 times.
_TELLING_ERRORS = 3.5


class Labels(NamedTuple):
    verdicts: Verdicts
    warnings: tuple[str, ...]


def read_labels(path: str | os.PathLike[str], cells: Sequence[Cell]) -> Labels:
    """An `InputError` lists every faulty row."""
    try:
        return _Reader(cells).read(read_rows(Path(path), _COLUMNS))
    except OSError as error:
        raise InputError(f"Cannot read the labels {path}: {error.strerror or error}.") from None
    except InputError as error:
        raise InputError(f"Cannot use the labels {path}: {error}") from None


def is_judged(cell: Cell) -> bool:
    return cell.error is None and (cell.grounded, cell.consistent) != (None, None)


class _Reader:
    def __init__(self, cells: Sequence[Cell]) -> None:
        self._judged = [cell for cell in cells if is_judged(cell)]
        self._by_item: dict[str, list[Cell]] = defaultdict(list)
        for cell in cells:
            if cell.rationale is not None or cell.is_checked:
                self._by_item[unicodedata.normalize("NFC", cell.item)].append(cell)
        self._names_corruptions = False
        self._places: dict[tuple[str, CellKey], str] = {}
        self._labels: dict[str, dict[CellKey, bool]] = defaultdict(dict)
        self._blank: Counter[str] = Counter()
        self._uncovered: Counter[str] = Counter()

    def read(self, located: Iterable[Located]) -> Labels:
        if not self._judged:
            raise InputError("no rationale of the run was judged, so there is nothing to correct.")
        rows = [(place, _tidied(row)) for place, row in located]
        self._names_corruptions = any(
            "corruption" in row for _, row in rows if isinstance(row, dict)
        )
        faults = []
        for place, row in rows:
            try:
                if isinstance(row, RowError):
                    raise row
                self._add(place, row)
            except RowError as fault:
                item = None if isinstance(row, RowError) else row.get("item")
                faults.append(
                    f"{place}{f' (item {repr(item)[:60]})' * (item is not None)}: {fault}"
                )
        if faults:
            raise InputError(listed(faults))
        if not self._labels:
            why = "the judges covered none of the rationales that it labels"
            raise InputError(f"{why if self._uncovered else 'it has no label filled in'}.")
        return Labels(dict(self._labels), tuple(self._warnings(len(rows))))

    def _add(self, place: str, row: Row) -> None:
        cell = self._cell_of(row)
        if row.get("rationale") is not None:
            _check_text(str(row["rationale"]), cell)
        for role, label in _flags(row).items():
            if label is None:
                self._blank[role] += 1
            elif (first := self._places.setdefault((role, cell.key), place)) != place:
                raise RowError(f"{first} says already whether it is {LABEL_FIELDS[role]}")
            elif getattr(cell, LABEL_FIELDS[role]) is None:
                self._uncovered[role] += 1
            else:
                self._labels[role][cell.key] = label

    def _cell_of(self, row: Row) -> Cell:
        if row.get("item") is None:
            raise RowError("it has no item")
        item = field(row, "item")
        if not (alike := self._by_item.get(unicodedata.normalize("NFC", item))):
            raise RowError("the run has no rationale for this item")
        # Some systems save an accent apart from its letter.
        cells = [cell for cell in alike if cell.item == item] or alike
        given = {name: field(row, name) for name in KEY_FIELDS if row.get(name) is not None}
        # As in a predictions file, no corruption means clean, but only beside rows that name one.
        if self._names_corruptions and given.get("corruption", "clean").lower() in _CLEAN:
            given["corruption"] = None
        found = [cell for cell in cells if all(getattr(cell, k) == it for k, it in given.items())]
        if not found:
            named = ", ".join(
                f"{name} {'clean' if it is None else it}" for name, it in given.items()
            )
            raise RowError(f"the run has no rationale for this item with {named[:200]}")
        if unsaid := [name for name in KEY_FIELDS if len({getattr(c, name) for c in found}) > 1]:
            raise RowError(f"it fits {len(found):,} rationales. Give its {' and '.join(unsaid)}")
        return found[0]

    def _warnings(self, rows: int) -> Iterator[str]:
        for role, name in LABEL_FIELDS.items():
            covered = [cell for cell in self._judged if getattr(cell, name) is not None]
            if covered and (blank := self._blank[role]):
                yield f"In the labels, {name} is blank in {blank:,} of {rows:,} rows."
            if left_out := self._uncovered[role]:
                yield f"Labels left out, since the {role} judge did not cover them: {left_out:,}."
            if labels := self._labels.get(role):
                yield from _doubts(role, [it for it in covered if it.corruption is None], labels)


def _doubts(role: str, clean: Sequence[Cell], labels: dict[CellKey, bool]) -> Iterator[str]:
    """Of the overall figure, which rests on the labels for clean images."""
    sample = [cell for cell in clean if cell.key in labels]
    if (images := len({cluster_name(cell.item, cell.cluster) for cell in sample})) < FEW_IMAGES:
        yield (
            f"Too few clean images have a {role} label ({images}): a corrected figure from fewer "
            f"than {FEW_IMAGES} is rough."
        )
    if not sample:
        return
    overall, sampled = (
        sum(getattr(cell, LABEL_FIELDS[role]) for cell in cells) / len(cells)
        for cells in (clean, sample)
    )
    if abs(sampled - overall) > _TELLING_ERRORS * math.sqrt(overall * (1 - overall) / len(sample)):
        yield (
            f"The {role} labels may not be a random sample, which the correction needs: the judge "
            f"passed {sampled:.0%} of their rationales, and {overall:.0%} of all."
        )


def _tidied(row: Row | RowError) -> Row | RowError:
    """JSON as a sheet gives it: with columns named in any case, and no space round a value."""
    if isinstance(row, RowError):
        return row
    tidy = {column_name(name): value for name, value in row.items()}
    for name in (*KEY_FIELDS, "rationale", *LABEL_FIELDS.values()):
        if isinstance(value := tidy.get(name), str):
            tidy[name] = value.strip() or None
    if isinstance(item := tidy.get("item"), float) and item.is_integer():
        tidy["item"] = int(item)
    return tidy


def _flags(row: Row) -> dict[str, bool | None]:
    """By role, for the columns that the row has."""
    given = {name: row[name] for name in LABEL_FIELDS.values() if name in row}
    words = {name: str(value).lower() for name, value in given.items() if value is not None}
    if bad := [name for name, word in words.items() if word not in _FLAGS]:
        said = " and ".join(f"its {name} is {repr(given[name])[:40]}" for name in bad)
        raise RowError(f"{said}, where a label is yes, no or blank")
    if not given:
        raise RowError("it has neither grounded nor consistent")
    return {
        role: _FLAGS.get(words.get(name, ""))
        for role, name in LABEL_FIELDS.items()
        if name in given
    }


def _check_text(rationale: str, cell: Cell) -> None:
    if cell.rationale is None:
        raise RowError("it has a rationale, and the run holds none to check that against")
    if _letters(rationale) != _letters(cell.rationale):
        raise RowError(
            f"its rationale is not that of {describe(cell)}. Labels hold only for the run that "
            "they were drawn from"
        )


def _letters(text: str) -> str:
    """What a spreadsheet leaves alone. It may change line ends and quotes, and cut a long text."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text)))[:_LETTERS_COMPARED]
