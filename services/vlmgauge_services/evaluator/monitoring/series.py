"""Sorts the stored runs into series: those of one model line, dataset and grid."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from vlmgauge.comparison import grid_of
from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import StateError
from vlmgauge.core.monitors import line_of, named_line
from vlmgauge.core.runs import Run
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.runs import Stamp


class Labels(NamedTuple):
    line: str
    dataset: str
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
    """The run that was pinned or, until one is, the first that scored its whole grid."""
    estimate: Stamp | None
    """A run in progress or, if it is newer than `latest`, one that stopped early."""
    gate: Stamp | None
    """The last run with a verdict."""
    updated_at: float


class _Place(NamedTuple):
    labels: Labels
    named: bool


class SeriesIndex:
    """Every method blocks. A run is read once, since its place never changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._places: dict[str, _Place | None] = {}
        self._lock = threading.Lock()

    def all(self) -> list[Series]:
        """Named lines first, and among equals the most recently run."""
        members: dict[Labels, list[Stamp]] = defaultdict(list)
        named = set()
        with self._lock:
            stamps = self._store.runs.stamps()
            self._places = {
                one.id: self._places[one.id] for one in stamps if one.id in self._places
            }
            for run in self._store.runs.briefs([s.id for s in stamps if s.id not in self._places]):
                # A run that has been resumed in the meantime keeps its provenance.
                self._places[run.id] = _place_of(run)
            for stamp in stamps:
                if place := self._places.get(stamp.id):
                    members[place.labels].append(stamp)
                    named |= {place.labels} if place.named else set()
        pins = self._store.baselines.pins()
        found = [
            _series(labels, labels in named, runs, pins.get(digest_of(labels)))
            for labels, runs in members.items()
        ]
        return sorted(found, key=lambda series: (not series.named, -series.updated_at))

    def of(self, run: Run) -> Series | None:
        place = _place_of(run)
        return place and next((one for one in self.all() if one.labels == place.labels), None)

    def pin(self, run: Run) -> None:
        if run.state != "succeeded":
            raise StateError(f"Run {run.id} is {run.state}. A baseline needs its whole grid.")
        if (place := _place_of(run)) is None:
            raise StateError(f"Run {run.id} was imported, so it belongs to no model line.")
        self._store.baselines.pin(digest_of(place.labels), run.id)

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


def _place_of(run: Run) -> _Place | None:
    if run.provenance is None or not (line := line_of(run)):
        return None
    grid = digest_of(grid_of(run.provenance))[:8]
    return _Place(Labels(line, run.provenance.dataset_name, grid), bool(named_line(run)))


def _series(labels: Labels, named: bool, oldest_first: list[Stamp], pin: str | None) -> Series:
    def last(runs: list[Stamp]) -> Stamp | None:
        return runs[-1] if runs else None

    whole = [run for run in oldest_first if run.state == "succeeded"]
    ended = last([run for run in oldest_first if run.state != "running"])
    running = last([run for run in oldest_first if run.state == "running"])
    return Series(
        labels,
        named,
        latest=last(whole),
        baseline=next((run for run in whole if run.id == pin), whole[0] if whole else None),
        estimate=running or (ended if ended and ended.state == "stopped_early" else None),
        gate=last([run for run in oldest_first if run.has_verdict]),
        updated_at=oldest_first[-1].at,
    )
