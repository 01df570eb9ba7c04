"""Metrics that plug-ins add, and the columns of cells that they read."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vlmgauge.core.errors import PluginError, VlmgaugeError
from vlmgauge.core.tasks import TASKS
from vlmgauge.metrics.formulas import Floats, Reading
from vlmgauge.metrics.registry import METRICS, Metric
from vlmgauge.metrics.scores import DIMENSIONS, ITEM_DIMENSIONS, Scores, Slice
from vlmgauge.metrics.table import DECISION_FIELDS, VALUE_PREFIX

# Its Prometheus series would be mistaken for another's, or would clash with the evaluator's own.
_RESERVED = re.compile(
    r".*_(low|high|baseline|drift|estimate|by_(corruption|severity|condition))"
    r"|verdict|named_line|series_left_out|last_run_timestamp_seconds|illusory_gains|active_runs"
    r"|judge_(measured|balanced_accuracy)"
    r"|estimate_progress_ratio|monitor_.*|(cells|requests)(_total|_created)?|request_duration_.*"
)


def _of_view(pick: Callable[[Scores, Any], object]) -> Callable[[Scores], NDArray[Any]]:
    return lambda s: np.array([pick(s, view) for view in s.table.views], object)[s.view]


def _stored(name: str) -> Callable[[Scores], NDArray[Any]]:
    return lambda s: s.table.column(name)


COLUMNS: dict[str, Callable[[Scores], NDArray[Any]]] = {
    "item": _of_view(lambda s, view: view.item),
    "corruption": lambda s: np.array([c[0] for c in s.table.conditions], object)[s.condition],
    "severity": lambda s: np.array([c[1] for c in s.table.conditions], int)[s.condition],
    "rotation": lambda s: np.array([view.rotation for view in s.table.views], int)[s.view],
    "mode": _of_view(lambda s, view: view.mode),
    "category": _of_view(lambda s, view: s.table.items[view.item].category),
    "weight": lambda s: s.item_weight[s.view],
    "clean": lambda s: s.clean,
    "answer": lambda s: s.table.rows["answer"],
    **{name: _stored(name) for name in (*Reading._fields, "option_mass")},
    "pick": lambda s: s.table.column("pick").astype(int),
    "right": lambda s: s.right == 1,
    "was_right": lambda s: s.was_right,
    "clean_confidence": lambda s: s.when_clean(s.table.column("confidence")),
    "entropy_shift": lambda s: s.entropy_shift,
    "calibration_shift": lambda s: s.calibration_shift,
    "ras": lambda s: s.ras,
    "flipped": lambda s: s.flipped,
    "divergence": lambda s: s.divergence,
    "reply": lambda s: np.array([s.table.replies.get(n) for n in s.table.rows["source"]], object),
    **{name: _stored(name) for name in DECISION_FIELDS},
}
LABEL_COLUMNS = (
    "answer",
    "right",
    "score",
    "was_right",
    "brier",
    "nll",
    "calibration_shift",
    "ras",
)


class _NoLabelsError(VlmgaugeError):
    """A metric has read a column that the cells lack, so it has no figure."""


class Columns:
    """Scored cells as arrays of equal length, one for each attribute. NaN means no such number.

    Of the cell: `item`, `corruption`, `severity`, `clean`, `rotation`, `mode`, `category`,
    `weight`, `answer`. Of its reply: `pick`, `reply`, `right`, `score`, `confidence`,
    `uncertainty`, `brier`, `nll`, `option_mass`. Against its clean cell: `was_right`, `flipped`,
    `clean_confidence`, `divergence`, `entropy_shift`, `calibration_shift`, `ras`. These are NaN on
    a clean cell, so write `was_right == 1`. A metric that reads one that needs labels has no figure
    in a run with none.

    Of a decision and its rationale, as in `vlmgauge.Cell`: `margin`, `edited_margin`,
    `control_margin`, `answer_margin`, `edit_flipped`, `consistent`, `grounded`, `describes_only`,
    `supported_share`, `truncated`.
    """

    def __init__(self, cells: Slice) -> None:
        self._cells = cells

    def __len__(self) -> int:
        return len(self._cells.clean)

    def __getattr__(self, name: str) -> NDArray[Any]:
        if name not in COLUMNS:
            raise AttributeError(f"There is no column {name!r}. There are: {', '.join(COLUMNS)}.")
        if name in LABEL_COLUMNS and self._cells.scores.table.is_unlabelled:
            raise _NoLabelsError
        # A copy, so that a metric cannot change what the others read.
        return np.array(COLUMNS[name](self._cells.scores)[self._cells.rows])

    def value(self, name: str) -> Floats:
        """One of the numbers that a task keeps in `Reply.values`."""
        is_stored = VALUE_PREFIX + name in self._cells.scores.table.extras
        if not is_stored and not any(name in task.values for task in TASKS.values()):
            raise KeyError(f"No task has {name!r} among its values.")
        return np.array(self._cells.column(VALUE_PREFIX + name))


_F = TypeVar("_F", bound=Callable[[Columns], ArrayLike])


def metric(
    name: str,
    *,
    worse: Literal["lower", "higher"] | None,
    cells: Literal["clean", "corrupted", "all"] = "all",
    rate: bool = False,
    bounds: tuple[float, float] | None = None,
    label: str = "",
    default_drop: float | None = None,
    task: str | None = None,
    version: int | str = 1,
) -> Callable[[_F], _F]:
    """Add a metric: a function from `Columns` to one number for each cell, or NaN to leave it out.

    The figure is the weighted mean of those numbers. It gets an interval, breakdowns, gate rules,
    a place in the report and a Prometheus series. A cell's number must not depend on other cells.

    Args:
        name: What policies, results and Prometheus call it.
        worse: The direction in which `max_drop` counts, or None if neither is worse.
        cells: The cells that the function is given.
        rate: Whether the numbers are true or false, so that the figure reads as a percentage.
        bounds: The least and greatest number. A gate needs them to stop early. A rate has 0 and 1.
        label: Its name in words.
        default_drop: Makes the default policy guard it, with this tolerance.
        task: The one task that it applies to.
        version: Raise it when the meaning changes through something outside the source.

    Examples:
        >>> @vlmgauge.metric("confident_errors", worse="higher", cells="corrupted", rate=True)
        ... def confident_errors(cells):
        ...     return (cells.confidence > 0.9) & ~cells.right
    """
    low, high = bounds or ((0.0, 1.0) if rate else (-math.inf, math.inf))
    for is_fault, fault in (
        (_RESERVED.fullmatch(str(name)), "has a name that Prometheus needs for another series"),
        (worse not in ("lower", "higher", None), "needs worse='lower', 'higher' or None"),
        (cells not in ("clean", "corrupted", "all"), "needs cells='clean', 'corrupted' or 'all'"),
        (not low < high, "needs its lower bound first"),
        (default_drop is not None and worse is None, "needs `worse` to have a default_drop"),
    ):
        if is_fault:
            raise PluginError(f"The metric {name!r} {fault}.")

    def register(function: _F) -> _F:
        def compute(scores: Scores) -> Floats:
            chosen = (scores.clean == (cells == "clean")) | (cells == "all")
            values = np.full(len(chosen), np.nan)
            if chosen.any() and task in (None, scores.table.task):
                with suppress(_NoLabelsError):
                    with METRICS.calling(name):
                        given = np.asanyarray(function(Columns(scores.everything().where(chosen))))
                    values[chosen] = _checked(name, given, int(chosen.sum()))
            return values

        def of_slice(s: Slice) -> Floats:
            if name not in s.scores.custom:
                s.scores.custom[name] = compute(s.scores)
            return s.scores.custom[name][s.rows]

        described = Metric(
            *(name, label or name.replace("_", " ").capitalize(), worse, cells, (low, high)),
            default_drop=default_drop,
            # A gate's sample holds every clean cell, so it would bias a mean over both kinds.
            is_mean=cells != "all",
            is_rate=rate,
            dimensions=ITEM_DIMENSIONS if cells == "clean" else DIMENSIONS,
            only_with=task,
            exported="sliced",
            values=of_slice,
        )
        METRICS.register(name, described, version=version, code=function)
        return function

    return register


def _checked(name: str, values: NDArray[Any], count: int) -> Floats:
    if values.shape != (count,) or values.dtype.kind not in "biuf":
        raise METRICS.fault(
            name,
            f"returned {values.dtype} of shape {values.shape}. It must return a number or a "
            f"truth value for each cell, which here is the shape {(count,)}.",
        )
    values = np.ma.filled(values.astype(np.float64), np.nan)
    low, high = METRICS[name].bounds
    if (outside := np.isinf(values) | (values < low) | (values > high)).any():
        raise METRICS.fault(
            name, f"returned {values[outside][0]:g}, not a finite number from {low:g} to {high:g}."
        )
    return values
