"""Compares two finished runs."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping

from vlmgauge.comparison.gate import GridItem, SequentialGate
from vlmgauge.comparison.grounds import with_grounds
from vlmgauge.comparison.paired import SIDES, Paired
from vlmgauge.comparison.pairing import check_runs, pair_runs
from vlmgauge.comparison.policy import check_policy
from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import BLANK, Condition
from vlmgauge.core.errors import InputError
from vlmgauge.core.verdicts import CellsUsed, Comparison, Policy
from vlmgauge.metrics import cautions
from vlmgauge.predictions import Predictions
from vlmgauge.predictions.record import judges_of


def compare(
    baseline: Predictions,
    candidate: Predictions,
    policy: Policy | None = None,
    *,
    early_stop: bool = False,
    seed: int = 0,
    labels: str | os.PathLike[str] | None = None,
    baseline_labels: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Pair two runs cell by cell, and give a verdict on the candidate.

    Args:
        baseline: Predictions, such as a file's or the result of `evaluate`.
        candidate: The same, on the same grid. Otherwise an `IncomparableError` says what differs.
        policy: The rules, in place of the default ones.
        early_stop: Replay a gate that stops early on them.
        seed: Moves the intervals and, with `early_stop`, chooses the sample.
        labels: A file of people's labels for a random sample of the candidate's rationales.
        baseline_labels: The same for the baseline's. Neither is used for the other side.

    Examples:
        >>> before = vlmgauge.read_predictions("baseline.jsonl")
        >>> vlmgauge.compare(before, vlmgauge.evaluate("./candidate", "val.jsonl")).assert_passed()
    """
    runs = dict(zip(SIDES, (baseline, candidate), strict=True))
    if wrong := [name for name, run in runs.items() if not isinstance(run, Predictions)]:
        raise InputError(f"Give {wrong[0]} as `evaluate` or `read_predictions` returns it.")
    runs = {
        SIDES[0]: baseline.with_labels(baseline_labels),
        SIDES[1]: candidate.with_labels(labels),
    }
    if early_stop and any(_labelled(runs)):
        raise InputError("A gate that stops early has no labels, so they cannot go with a replay.")
    check_policy(policy or Policy(), labels=_labelled(runs))
    check_runs(runs)
    comparison = _replay(runs, policy, seed) if early_stop else None
    if comparison is None:
        comparison = _in_full(runs, policy, seed)
        if early_stop:
            note = "Early stopping was not replayed: the runs lack cells of the grid."
            comparison = comparison.model_copy(update={"warnings": (note, *comparison.warnings)})
    return with_grounds(comparison, runs)


def _labelled(runs: Mapping[str, Predictions]) -> list[Collection[str]]:
    return [run.labels.verdicts if run.labels else () for run in runs.values()]


def _in_full(runs: Mapping[str, Predictions], policy: Policy | None, seed: int) -> Comparison:
    pairing, planned, gaps = pair_runs(runs)
    paired = Paired(pairing, policy, seed)
    table = paired.baseline.table
    if policy is not None and not gaps:
        categories = {facts.category for facts in table.items.values()}
        check_policy(
            policy,
            conditions=[*table.conditions, *[BLANK] * bool(len(table.blank))],
            categories=categories,
            modes={view.mode for view in table.views},
            labels=_labelled(runs),
        )
    comparison = paired.comparison(CellsUsed(planned=planned, used=pairing.used), gaps)
    ragged = () if gaps else cautions.ragged_grid(table)
    return comparison.model_copy(update={"warnings": (*ragged, *comparison.warnings)})


def _replay(runs: Mapping[str, Predictions], policy: Policy | None, seed: int) -> Comparison | None:
    """None unless each run is whole, or holds just the sample, as a stopped gate's runs do."""
    sides: list[dict[tuple[str, Condition], list[Cell]]] = [defaultdict(list) for _ in runs]
    views: dict[str, set[tuple[str, int]]] = defaultdict(set)
    samples: dict[str, Cell] = {}
    for side, run in zip(sides, runs.values(), strict=True):
        for cell in run.cells:
            side[cell.item, cell.condition].append(cell)
            views[cell.item].add((cell.mode, cell.rotation))
            if cell.category is not None or cell.item not in samples:
                samples[cell.item] = cell
    if not samples:
        return None
    conditions = list({condition for side in sides for _, condition in side})
    real = {name for run in runs.values() if run.provenance for name in run.provenance.variants}
    variants = [condition for condition in conditions if condition.corruption in real]

    def lacks(item: str) -> frozenset[Condition]:
        return frozenset(one for one in variants if not any((item, one) in it for it in sides))

    items = [
        GridItem(item, len(views[item]), cell.weight, cell.category, cell.cluster, lacks(item))
        for item, cell in samples.items()
    ]
    gate = SequentialGate(items, conditions, policy, seed, judges=judges_of(runs.values()))
    while batch := gate.next_batch():
        gate.observe(*([cell for key in batch for cell in side.get(key, ())] for side in sides))
    comparison = gate.comparison()
    sound = all(_is_sound(run, comparison.cells) for run in runs.values())
    return comparison if sound and not comparison.incomplete else None


def _is_sound(run: Predictions, cells: CellsUsed) -> bool:
    counts = run.counts
    if any(cell.error is not None for cell in run.cells) or (counts and counts.failed):
        return False
    if len(run.cells) == cells.planned:
        return counts is None or (counts.complete and counts.planned <= cells.planned)
    return len(run.cells) == cells.used and (counts is None or counts.planned <= cells.planned)
