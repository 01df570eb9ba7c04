"""The corruption × severity heat maps. They are tables, so every figure in them is text."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from vlmgauge.comparison.wording import NO_FIGURE
from vlmgauge.core.conditions import family_of, in_grid_order
from vlmgauge.core.summary import Estimate
from vlmgauge.metrics import METRICS
from vlmgauge.report.explorer.listing import Turns, link
from vlmgauge.report.explorer.references import clean_reference
from vlmgauge.report.phrasing import bare, counted, in_full, is_clear, unit
from vlmgauge.report.subject import Figures, Side, Subject, figure_of

Slices = Mapping[str, Mapping[str, Figures]]

# The colours never stretch over less than this, or noise would look like damage.
_LEAST_REACH = 0.1
# By metric: its title, and the metric that a comparison shows in its place, with that one's title.
_WITH_LABELS = {
    "accuracy_shift": ("Change in accuracy from clean", "corrupted_accuracy", "Accuracy"),
    "ras": ("Robustness score (RAS)", "ras", "RAS"),
}
_WITHOUT_LABELS = {
    "answer_flip_rate": ("Answers that corruption changes", "answer_flip_rate", "Changed answers"),
    "divergence": ("Divergence from clean, in bits", "divergence", "Divergence"),
}


@dataclass(frozen=True)
class Square:
    text: str
    hint: str
    link: str
    """To its items. Empty if it has none."""
    heat: float
    """From -1, the worst, to 1."""
    is_clear: bool = False
    illusory: bool = False


@dataclass(frozen=True)
class HeatRow:
    corruption: str
    starts_family: bool
    squares: tuple[Square, ...]
    """One for each severity, and one for all of them if there are several."""


@dataclass(frozen=True)
class HeatMap:
    title: str
    unit: str
    severities: tuple[str, ...]
    rows: tuple[HeatRow, ...]
    worst: str
    best: str
    """What the ends of its colours stand for. One that is empty is at 0."""


class _Place(NamedTuple):
    corruption: str
    severity: str | None
    """None for all of them."""

    def figure(self, slices: Slices, metric: str) -> Estimate:
        dimension = "condition" if self.severity else "corruption"
        return figure_of(slices[dimension].get(self.name, {}), metric)

    @property
    def name(self) -> str:
        return ":".join(filter(None, self))


def heat_maps(subject: Subject, turns: Turns) -> dict[str, list[HeatMap]]:
    """By view: a comparison's difference, each side on one scale, and the items that turned."""
    maps = _WITHOUT_LABELS if subject.is_unlabelled else _WITH_LABELS
    maps = {name: words for name, words in maps.items() if subject.has(name)}
    if not (subject.corrupted and maps):
        return {}
    views = {}
    if subject.comparison and subject.comparison.slices.get("condition"):
        slices = subject.comparison.slices
        views["Difference"] = [
            _of_figures(f"{title}, candidate minus baseline", name, slices, _reach(name, slices))
            for _, name, title in maps.values()
        ]
    titles = {name: title for name, (title, *_) in maps.items()}
    reaches = {name: max(_reach(name, s.summary.slices) for s in subject.sides) for name in titles}
    for side in subject.sides:
        views[side.role.capitalize() if subject.comparison and subject.paired else "From clean"] = [
            _of_figures(title, name, side.summary.slices, reaches[name], side)
            for name, title in titles.items()
        ]
    if not subject.is_unlabelled:
        views["Broke and mended"] = list(_of_turns(subject, turns))
    return views


def _reach(metric: str, slices: Slices) -> float:
    sizes = (abs(figure_of(figures, metric).value or 0) for figures in slices["condition"].values())
    return max(_LEAST_REACH, *sizes)


def _of_figures(
    title: str, metric: str, slices: Slices, reach: float, side: Side | None = None
) -> HeatMap:
    """With no side, the figures are differences."""
    better, change = -1 if METRICS[metric].worse == "higher" else 1, side is None

    def square(place: _Place) -> Square:
        figure = place.figure(slices, metric)
        against = side and side.role != "alone" and clean_reference(side.role)
        return Square(
            bare(metric, figure.value, change),
            f"{in_full(metric, figure, change)}, {counted(figure.n, 'cell')}",
            "" if figure.value is None else link(against=against or None, **place._asdict()),
            (figure.value or 0) / reach * better,
            is_clear(figure),
            side is not None and place.name in side.summary.illusory_gains,
        )

    worst, best = (bare(metric, sign * reach * better, change) for sign in (-1, 1))
    ends = f"Worse {worst}", f"{best} better" if change or better > 0 else ""
    kind = {"": "", "%": "in percent"}.get(unit(metric, change), "in points")
    return HeatMap(title, kind, *_grid(slices, square), *ends)


def _of_turns(subject: Subject, turns: Turns) -> Iterator[HeatMap]:
    """Where as many items were mended as broke, every other map shows no change."""
    slices = subject.main.summary.slices
    most = max((count for one in turns.values() for count in one.values()), default=0)
    reach = max(most, round(len(subject.main.scores.table.items) * _LEAST_REACH), 1)
    against = "against the baseline" if subject.paired else "against clean"

    def square(outcome: str, sign: int, place: _Place) -> Square:
        if (found := turns.get(place)) is None:
            return Square(NO_FIGURE, "No cells", "", 0)
        hint = f"{counted(found['broke'], 'item')} broke, and {found['mended']:,} mended"
        to = link(**place._asdict(), outcome=outcome)
        return Square(f"{found[outcome]:,}", hint, to, sign * found[outcome] / reach)

    broke, mended = (
        _grid(slices, partial(square, *kind)) for kind in (("broke", -1), ("mended", 1))
    )
    yield HeatMap("Items that broke", against, *broke, f"{reach:,}", "")
    yield HeatMap("Items that were mended", against, *mended, "", f"{reach:,}")


def _grid(
    slices: Slices, square: Callable[[_Place], Square]
) -> tuple[tuple[str, ...], tuple[HeatRow, ...]]:
    severities = tuple(sorted(slices["severity"], key=int))
    columns = (*severities, None) if len(severities) > 1 else severities
    rows: list[HeatRow] = []
    for name in in_grid_order(slices["corruption"]):
        squares = tuple(square(_Place(name, severity)) for severity in columns)
        new_family = bool(rows) and family_of(name) != family_of(rows[-1].corruption)
        rows.append(HeatRow(name, new_family, squares))
    return severities, tuple(rows)
