"""Ranks several runs of one grid."""

from collections.abc import Mapping
from itertools import combinations, permutations

from vlmgauge.comparison.paired import data_warnings, holm
from vlmgauge.comparison.pairing import check_runs, file_warnings, known_agreement, pair_runs
from vlmgauge.comparison.rules import SIGNIFICANCE
from vlmgauge.core.errors import InputError, RunError
from vlmgauge.core.tasks import task_named
from vlmgauge.core.verdicts import CellsUsed, Disagreement, Leaderboard, Standing
from vlmgauge.metrics.intervals import Resampler, Tally, difference
from vlmgauge.metrics.registry import reported, tallies
from vlmgauge.predictions import Predictions

_ROUNDING = 1e-12


class _Ranking:
    """The runs' order on one metric, and the pairs that the data separate."""

    def __init__(self, runs: Mapping[str, Tally], resampler: Resampler) -> None:
        self._values = {name: tally.value or 0.0 for name, tally in runs.items()}
        pairs = list(combinations(runs, 2))
        p_values = [
            resampler.figures({"": difference(runs[one], runs[other])})[""].p_value
            for one, other in pairs
        ]
        self._separated = {
            frozenset(pair)
            for pair, p_value in zip(pairs, holm(p_values), strict=True)
            if p_value < SIGNIFICANCE
        }

    def ahead(self, one: str, other: str) -> bool:
        return self._values[one] > self._values[other] + _ROUNDING

    def rank(self, name: str) -> int:
        return 1 + sum(self.ahead(other, name) for other in self._values)

    def separates(self, one: str, other: str) -> bool:
        return frozenset((one, other)) in self._separated

    def tied_with(self, name: str) -> tuple[str, ...]:
        tied = (
            other for other in self._values if other != name and not self.separates(name, other)
        )
        return tuple(sorted(tied, key=self.rank))


def leaderboard(runs: Mapping[str, Predictions], *, seed: int = 0) -> Leaderboard:
    """Rank the runs by accuracy, with their ranks by RAS beside, on the cells that all scored.

    Examples:
        >>> vlmgauge.leaderboard({"v1": first, "v2": second}).standings[0].name
    """
    if len(runs) < 2:
        raise InputError("A leaderboard needs two runs or more.")
    runs = dict(sorted(runs.items()))
    check_runs(runs)
    pairing, planned, gaps = pair_runs(runs)
    scores = dict(zip(runs, pairing.scores(), strict=True))
    first = next(iter(scores.values()))
    if first.table.is_unlabelled:
        raise InputError("A leaderboard ranks by accuracy, and these runs have no labels.")
    resampler = Resampler(first.clusters, seed)
    names = reported(first.everything())
    tallied = {run: tallies(own.everything(), names) for run, own in scores.items()}

    def ranking(metric: str) -> _Ranking | None:
        if metric not in names or any(own[metric].value is None for own in tallied.values()):
            return None
        return _Ranking({run: own[metric] for run, own in tallied.items()}, resampler)

    for ranked_by in task_named(first.table.task).ranked_by:
        if by_accuracy := ranking(ranked_by):
            break
    else:
        raise RunError(" ".join(["No cell with any weight was scored in every run.", *gaps]))
    by_ras = ranking("ras")
    order = sorted(runs, key=by_accuracy.rank)
    return Leaderboard(
        ranked_by=ranked_by,
        standings=tuple(
            Standing(
                name=run,
                rank=by_accuracy.rank(run),
                tied_with=by_accuracy.tied_with(run),
                ras_rank=by_ras.rank(run) if by_ras else None,
                ras_tied_with=by_ras.tied_with(run) if by_ras else (),
                metrics=resampler.estimates(tallied[run]),
            )
            for run in order
        ),
        disagreements=tuple(
            Disagreement(
                more_accurate=one,
                higher_ras=other,
                significant=by_accuracy.separates(one, other) and by_ras.separates(one, other),
            )
            for one, other in permutations(order, 2)
            if by_ras and by_accuracy.ahead(one, other) and by_ras.ahead(other, one)
        ),
        cells=CellsUsed(planned=planned, used=pairing.used),
        incomplete=bool(gaps),
        warnings=(*gaps, *file_warnings(runs), *data_warnings(scores)),
    ).with_agreement(known_agreement(runs))
