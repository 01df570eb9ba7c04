"""Sorts the stored runs into series: those of one model line on one grid."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from vlmgauge.core.errors import StateError
from vlmgauge.core.runs import Run
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.series import Stamp


class Labels(NamedTuple):
    line: str
    dataset: str
    """The name that the items had in the series' first run."""
    grid: str
    """Keeps a run on other items or conditions from passing for a change in the figure."""


@dataclass(frozen=True)
class Series:
    labels: Labels
    named: bool
    """Whether someone named the line, and so means to follow it."""
    latest: Stamp | None
    """The last run that scored its whole grid."""
    baseline: Stamp | None
    """The run that was pinned or, until one is, the first whole one that passed or had no gate."""
    estimate: Stamp | None
    """A run in progress or, if it is newer than `latest`, one that stopped early."""
    gate: Stamp | None
    """The last run with a verdict."""
    updated_at: float


class SeriesIndex:
    """Every method blocks."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def all(self) -> list[Series]:
        """Named lines first, and among equals the most recently run."""
        return sorted(self._find(), key=lambda series: (not series.named, -series.updated_at))

    def of(self, run: Run) -> Series | None:
        stamp = Stamp.of(run)
        return next(iter(self._find(stamp.series)), None) if stamp else None

    def pin(self, run: Run) -> None:
        if run.state != "succeeded":
            raise StateError(f"Run {run.id} is {run.state}. A baseline needs its whole grid.")
        if (stamp := Stamp.of(run)) is None:
            raise StateError(f"Run {run.id} was imported, so it belongs to no model line.")
        self._store.baselines.pin(stamp.series, run.id)

    def check_dispensable(self, run: Run) -> None:
        """Deleting a line's baseline would wipe out its drift, and no one would see it go."""
        series = self.of(run)
        if not (series and series.named and series.baseline and series.latest):
            return
        if series.baseline.id == run.id != series.latest.id:
            raise StateError(
                f"The drift of the line {series.labels.line!r} is measured from run {run.id}. Pin "
                "another run first, with `vlmgauge baselines pin`."
            )

    def _find(self, only: str | None = None) -> list[Series]:
        stamps = self._store.runs.series.stamps(only)
        # After the stamps: a monitor's run must not be seen finished, yet missing from these.
        unjudged = self._store.monitors.unsettled_runs()
        running = filter(None, map(Stamp.of, self._store.runs.running()))
        members: dict[str, list[Stamp]] = defaultdict(list)
        for stamp in (*stamps, *running):
            if only in (None, stamp.series):
                members[stamp.series].append(stamp)
        pinned = set(self._store.baselines.pins().values())
        return [_series(runs, pinned, unjudged) for runs in members.values()]


def _series(
    oldest_first: list[Stamp], pinned: Collection[str], unjudged: Collection[str]
) -> Series:
    def last(runs: list[Stamp]) -> Stamp | None:
        return runs[-1] if runs else None

    def is_sound(run: Stamp) -> bool:
        return run.verdict == "pass" if run.verdict else run.id not in unjudged

    first = oldest_first[0]
    whole = [run for run in oldest_first if run.state == "succeeded"]
    ended = last([run for run in oldest_first if run.state != "running"])
    running = last([run for run in oldest_first if run.state == "running"])
    # Version 0.1 kept a series for each name of a dataset, so it may have left several pins.
    pin = last([run for run in whole if run.id in pinned])
    return Series(
        Labels(first.line, first.dataset, first.grid),
        named=any(run.named for run in oldest_first),
        latest=last(whole),
        baseline=pin or next(filter(is_sound, whole), None),
        estimate=running or (ended if ended and ended.state == "stopped_early" else None),
        gate=last([run for run in oldest_first if run.verdict]),
        updated_at=max(run.at for run in oldest_first),
    )
