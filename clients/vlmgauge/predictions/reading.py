"""Reads a predictions file, and names everything that is wrong with it at once."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from vlmgauge.core.cells import Cell, CellKey
from vlmgauge.core.conditions import BLANK, family_of
from vlmgauge.core.errors import InputError
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.records import Record, validate
from vlmgauge.core.scorers import DEFAULT_SCORER
from vlmgauge.core.summary import CellCounts
from vlmgauge.metrics.checks import CellChecker, describe
from vlmgauge.predictions.record import SCORED_BY_DEFAULT, Predictions, graded
from vlmgauge.predictions.rows import (
    CELL_FIELDS,
    FILE_FIELDS,
    FORMAT_VERSION,
    field,
    holds_reply,
    listed,
    to_cell,
)
from vlmgauge.tables.reader import KnownColumns, Located, Row, read_rows
from vlmgauge.tables.text import RowError

_COLUMNS = KnownColumns(
    known=(*CELL_FIELDS, *FILE_FIELDS),
    headers=(("item", "answer"), ("item", "answers"), ("item", "unlabelled")),
)


class _Run(Record):
    provenance: Provenance | None = None
    counts: CellCounts | None = None


def read_predictions(path: str | os.PathLike[str]) -> Predictions:
    """Read JSON Lines, CSV or Parquet, whichever the content is.

    The file may be an export of a run, or come from another harness. An `InputError` lists its bad
    rows. What is amiss but can be scored, such as a file that was cut short, is in `warnings`.

    Examples:
        >>> predictions = vlmgauge.read_predictions("run.jsonl")
        >>> predictions.cells[0].probs
        (0.7, 0.2, 0.1)
    """
    try:
        return _Reader().read(read_rows(Path(path), _COLUMNS))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except InputError as error:
        raise InputError(f"Cannot read {path}: {error}") from None


class _Reader:
    def __init__(self) -> None:
        self._checker = CellChecker()
        self._cells: list[Cell] = []
        self._places: dict[CellKey, str] = {}
        self._faults: list[str] = []
        self._run: _Run | None = None
        self._written: int | None = None
        self._is_free_text = self._lacked_scores = False

    def read(self, rows: Iterable[Located]) -> Predictions:
        self._is_free_text, rows = _kind_of(iter(rows))
        for place, row in rows:
            try:
                if isinstance(row, RowError):
                    raise row
                self._read_file_fields(row)
                self._read_cell(place, row)
            except RowError as fault:
                item = None if isinstance(row, RowError) else row.get("item")
                about = "" if item is None else f" (item {repr(item)[:60]})"
                self._faults.append(f"{place}{about}: {fault}")
        # A run that was stopped may lack a clean cell, but then its export says so.
        if not self._faults and self._written is None:
            self._faults.extend(self._orphans())
        if self._faults:
            raise InputError(listed(self._faults))
        if not self._cells:
            raise InputError("it holds no cells.")
        run = self._run or _Run()
        if self._written is not None and run.counts:
            # A CSV file that is cut inside its first row's count, 14, says that it has 1 cell.
            self._written = max(self._written, run.counts.done)
        return Predictions(
            self._cells, run.provenance, self._counts(run.counts), tuple(self._warnings(run))
        )

    def _read_file_fields(self, row: Row) -> None:
        if row.get("format_version") is None:
            return
        version = field(row, "format_version")
        if version > FORMAT_VERSION:
            raise InputError(
                f"it is in format {version}, and this vlmgauge reads up to format "
                f"{FORMAT_VERSION}. Upgrade vlmgauge."
            )
        if row.get("cells_in_file") is None:
            raise RowError("it has a format_version but no cells_in_file")
        written = field(row, "cells_in_file")
        if self._written not in (None, written):
            raise RowError(
                f"its cells_in_file is {written}, but {self._written} above: the file was cut "
                "short, or joins several exports"
            )
        self._written = written
        if row.get("run") is not None:
            try:
                run = validate(field(row, "run"), _Run)
            except InputError as error:
                raise RowError(f"its run cannot be read ({error})") from None
            if self._run not in (None, run):
                raise RowError("it describes another run than an earlier line does")
            self._run = run

    def _read_cell(self, place: str, row: Row) -> None:
        cell = to_cell(row, free_text=self._is_free_text)
        if cell.reply is not None and cell.answers and cell.score is None:
            cell, self._lacked_scores = graded(cell, DEFAULT_SCORER), True
        if fault := self._checker.fault(cell):
            raise RowError(fault)
        if (first := self._places.setdefault(cell.key, place)) != place:
            raise RowError(f"it repeats the cell on {first} ({cell.condition})")
        self._cells.append(cell)

    def _orphans(self) -> Iterator[str]:
        named = set()
        for cell in self._cells:
            clean = cell.key._replace(corruption=None, severity=0)
            if clean not in self._places and clean not in named:
                named.add(clean)
                yield f"{self._places[cell.key]}: {describe(cell)} has no clean cell to go with it"

    def _counts(self, stated: CellCounts | None) -> CellCounts | None:
        found = len(self._cells)
        if self._written is None or self._written == found:
            return stated
        if found > self._written:
            raise InputError(f"it holds {found:,} cells, but was written with {self._written:,}.")
        failed = sum(cell.error is not None for cell in self._cells)
        planned = max(self._written, stated.planned if stated else 0)
        return CellCounts(planned=planned, computed=found - failed, failed=failed)

    def _warnings(self, run: _Run) -> Iterator[str]:
        if self._written is not None and len(self._cells) < self._written:
            yield (
                f"The file was cut short or filtered: it holds {len(self._cells):,} of the "
                f"{self._written:,} cells that were written to it."
            )
        known = {"", BLANK.corruption, *(run.provenance or Provenance()).corruptions}
        named = {cell.corruption or "" for cell in self._cells} - known
        if unknown := {name for name in named if family_of(name) == "other"}:
            names = ", ".join(map(repr, sorted(unknown)[:5]))
            yield f"Corruptions that vlmgauge does not know count as the family other: {names}."
        if run.provenance is None:
            yield "The file has no provenance, so nothing shows how its cells were made."
        if self._lacked_scores:
            yield SCORED_BY_DEFAULT
        if any(cell.option_mass is None and cell.probs for cell in self._cells):
            yield (
                "The file lacks option mass, so nothing shows that the model answered with an "
                "option's label."
            )


def _kind_of(rows: Iterator[Located]) -> tuple[bool, Iterator[Located]]:
    """Whether the file is of free text, by the first row that shows it, and all its rows."""
    seen = []
    for place, row in rows:
        seen.append((place, row))
        if not isinstance(row, RowError) and (is_free_text := holds_reply(row)) is not None:
            return is_free_text, chain(seen, rows)
    return False, iter(seen)
