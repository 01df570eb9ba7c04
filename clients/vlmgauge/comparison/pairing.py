"""Sets runs side by side, cell for cell, and refuses runs that were not asked the same."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vlmgauge.core.cells import Asked, Cell, CellKey
from vlmgauge.core.errors import IncomparableError, InputError
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.summary import JudgeAgreement
from vlmgauge.metrics.cautions import cells as count_of_cells
from vlmgauge.metrics.checks import describe
from vlmgauge.metrics.scores import Scores, Verdicts
from vlmgauge.metrics.table import ItemFacts, TableBuilder
from vlmgauge.predictions import Predictions
from vlmgauge.predictions.record import judges_of, metric_changes

_ROUNDED_SCORE = 0.006
_ALWAYS = {
    "task": "task",
    "dataset_digest": "dataset",
    "max_side": "image sizing (max_side)",
    "processor_options": "processor options",
    "prompt": "prompt",
    "corruptions": "grid of corruptions",
}
_WHERE_USED = {
    "scorer": "scorer",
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

    Examples:
        >>> grid_of(before.provenance) == grid_of(after.provenance)
    """
    grid = provenance.model_dump(mode="json", include=set(GRID_FIELDS))
    if not provenance.corruptions:
        grid |= Provenance().model_dump(mode="json", include=set(WITH_CORRUPTION))
    # Prometheus labels a grid with a digest of this, which a field that the run has no use for must
    # not move.
    return {name: value for name, value in grid.items() if value or name not in _WHERE_USED}


def check_comparable(baseline: Provenance, candidate: Provenance) -> None:
    """Raise an `IncomparableError` that names every difference other than the checkpoint.

    Examples:
        >>> check_comparable(before.provenance, after.provenance)
    """
    _check_provenance({"the baseline": baseline, "the candidate": candidate})


def _check_provenance(runs: Mapping[str, Provenance]) -> None:
    corrupted = all(run.corruptions for run in runs.values())
    differences = []
    for field, label in GRID_FIELDS.items():
        if field in WITH_CORRUPTION and not corrupted:
            continue
        values = {name: getattr(run, field) for name, run in runs.items()}
        values = {name: sorted(v) if isinstance(v, tuple) else v for name, v in values.items()}
        first, *others = values.values()
        if any(value != first for value in others):
            differences.append(f"{label}: {', '.join(f'{v!r} in {k}' for k, v in values.items())}")
    _refuse(differences)


def check_runs(runs: Mapping[str, Predictions]) -> None:
    """The same check from what the runs hold, since a file may have no provenance."""
    known = {name: run.provenance for name, run in runs.items() if run.provenance is not None}
    if known:
        _check_provenance(known)
    grids = {name: _grid(run.cells) for name, run in runs.items()}
    differences = list(_scorer_differences(runs))
    for name, run in runs.items():
        if run.counts is not None and run.counts.planned > len(run.cells):
            continue  # It says itself that cells are missing: it is incomplete, not different.
        for label, own in grids[name].items():
            if absent := sorted(set().union(*(grid[label] for grid in grids.values())) - own):
                more = f" and {len(absent) - 5:,} more" * (len(absent) > 5)
                differences.append(f"{label}: {name} lacks {', '.join(absent[:5])}{more}")
    _refuse(differences)


def _scorer_differences(runs: Mapping[str, Predictions]) -> Iterator[str]:
    used = [
        (scorer, name)
        for name, run in runs.items()
        for scorer in sorted({cell.scorer for cell in run.cells if cell.scorer})
    ]
    if len({scorer for scorer, _ in used}) > 1:
        listed = ", ".join(f"{scorer!r} in {name}" for scorer, name in used)
        yield f"scorer: {listed}. --scorer grades a file's replies anew."


def _grid(cells: Sequence[Cell]) -> dict[str, set[str]]:
    return {
        "dataset items": {repr(item) for item in {cell.item for cell in cells}},
        "grid of conditions": {str(condition) for condition in {cell.condition for cell in cells}},
        "option rotations": {str(rotation) for rotation in {cell.rotation for cell in cells}},
        "prompting modes": {cell.mode for cell in cells},
    }


def _refuse(differences: Sequence[str]) -> None:
    if differences:
        heading = "The runs differ in more than the checkpoint, so they cannot be compared."
        raise IncomparableError("\n  ".join([heading, *differences]))


def by_key(cells: Iterable[Cell]) -> dict[CellKey, Cell]:
    keyed: dict[CellKey, Cell] = {}
    for cell in cells:
        if (key := cell.key) in keyed:
            raise InputError(f"The cell of {describe(cell)} is there more than once.")
        keyed[key] = cell
    return keyed


class Pairing:
    """Keeps the cells that every run scored, so that row n of each run's scores is one cell."""

    def __init__(self, names: Sequence[str], judges: Collection[str] = ()) -> None:
        self.names = names
        self._judges = judges
        self.labels: Sequence[Verdicts | None] = [None] * len(names)
        """Each run's own, since they are of its own rationales."""
        self.used = 0
        self._builders = [TableBuilder() for _ in names]
        self._offered = [0] * len(names)
        self._errors: list[Counter[str]] = [Counter() for _ in names]
        self.seen = 0
        """Cells that any run has, scored or failed."""
        self.asked: dict[tuple[str, int], Asked] = {}
        """The questions that any run's cells hold, by item and rotation."""

    def add(self, *runs: Iterable[Cell]) -> None:
        sides = [by_key(cells) for cells in runs]
        self.seen += len(set().union(*sides))
        for number, side in enumerate(sides):
            self._offered[number] += len(side)
            self._errors[number].update(c.error for c in side.values() if c.error is not None)
        for key in sides[0]:
            cells = [side[key] for side in sides if key in side and side[key].error is None]
            if len(cells) == len(sides):
                for builder, cell in zip(self._builders, cells, strict=True):
                    builder.add([cell])
                    if cell.asked:
                        self.asked[cell.item, cell.rotation] = cell.asked
                self._check_question(cells)
                self.used += 1

    def _check_question(self, cells: Sequence[Cell]) -> None:
        first = _question(cells[0])
        for name, cell in zip(self.names[1:], cells[1:], strict=True):
            other = _question(cell)
            if fact := next((f for f in first if f in other and first[f] != other[f]), None):
                ours, theirs = f"{first[fact]} in {self.names[0]}", f"{other[fact]} in {name}"
                _refuse([f"dataset: the {fact} of {describe(cell)} is {ours}, and {theirs}"])
            # Another harness's file does not name its scorer, but this shows that it differs.
            gap = abs((cell.score or 0) - (cells[0].score or 0))
            if cell.reply == cells[0].reply and gap > _ROUNDED_SCORE:
                scores = f"{cells[0].score} in {self.names[0]}, and {cell.score} in {name}"
                _refuse([f"scorer: the same reply to {describe(cell)} scores {scores}"])

    def gaps(self, expected: int) -> Iterator[str]:
        """What each run lacks of the cells that it should have by now."""
        for name, offered, errors in zip(self.names, self._offered, self._errors, strict=True):
            if errors:
                cause = min(errors, key=lambda text: (-errors[text], text))
                failed = count_of_cells(errors.total())
                yield f"{failed} failed in {name}. The commonest cause: {cause}"
            if offered < expected:
                yield f"Missing from {name}: {count_of_cells(expected - offered)} of {expected:,}."

    def scores(self) -> list[Scores]:
        tables = [builder.build() for builder in self._builders]
        items = {item: _merged(item, [t.items[item] for t in tables]) for item in tables[0].items}
        # RAS and calibration must rest on the same cells, and not each on those that it can.
        lacking = np.any([np.isnan(table.readings["confidence"]) for table in tables], axis=0)
        sides = [
            Scores(replace(table.without_confidence(lacking), items=items), self._judges, labels)
            for table, labels in zip(tables, self.labels, strict=True)
        ]
        # A side whose rationales went unjudged must show that, and not just lack the metrics.
        has_faithfulness = any(side.has_faithfulness for side in sides)
        for side in sides:
            side.has_faithfulness = has_faithfulness
        return sides


def _question(cell: Cell) -> dict[str, object]:
    facts: dict[str, object] = {"answer": sorted(cell.answers) or cell.answer}
    # An unanswered cell shows neither its options nor, in another harness's file, its task.
    read = {} if cell.unanswered else {"number of options": len(cell.probs), "task": cell.task}
    return facts | read | {"weight": cell.weight}


def _merged(item: str, facts: Sequence[ItemFacts]) -> ItemFacts:
    """A category or cluster that only some of the runs state holds for them all."""
    merged = {}
    for name in ("category", "cluster"):
        stated = sorted({getattr(fact, name) for fact in facts} - {None})
        if len(stated) > 1:
            _refuse([f"dataset: the {name} of item {item!r} is {stated[0]!r} and {stated[1]!r}"])
        merged[name] = stated[0] if stated else None
    return ItemFacts(facts[0].weight, **merged)


def pair_runs(runs: Mapping[str, Predictions]) -> tuple[Pairing, int, list[str]]:
    """Whole runs paired, the number of cells planned, and what is lacking of them."""
    pairing = Pairing(list(runs), judges_of(runs.values()))
    pairing.labels = [run.labels and run.labels.verdicts for run in runs.values()]
    pairing.add(*(run.cells for run in runs.values()))
    planned = max(pairing.seen, *(run.counts.planned if run.counts else 0 for run in runs.values()))
    gaps = list(pairing.gaps(planned)) or [
        f"By its own count, {name} has failed or missing cells."
        for name, run in runs.items()
        if run.counts is not None and not run.counts.complete
    ]
    return pairing, planned, gaps


def known_agreement(runs: Mapping[str, Predictions]) -> Iterator[JudgeAgreement]:
    """Comparable runs share their judges, but a file with no provenance may have had any."""
    is_shared = all(run.provenance for run in runs.values())
    for name, run in runs.items():
        for one in run.judge_agreement:
            only = {"labels": f"{one.labels} (the judge of {name} only)"}
            yield one if is_shared else one.model_copy(update=only)


def file_warnings(runs: Mapping[str, Predictions]) -> list[str]:
    return attributed({name: (*run.cautions, *metric_changes(run)) for name, run in runs.items()})


def attributed(warnings: Mapping[str, Iterable[str]]) -> list[str]:
    """Each warning once, after the names of the runs that it is about."""
    runs_of: dict[str, list[str]] = {}
    for name, texts in warnings.items():
        for text in texts:
            runs_of.setdefault(text, []).append(name)
    return [f"In {' and '.join(names)}: {text}" for text, names in runs_of.items()]
