"""The main findings in plain words. None claims more than its interval allows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from vlmgauge.comparison.wording import changed_answers
from vlmgauge.core.verdicts import Comparison, RuleOutcome
from vlmgauge.metrics.registry import metric_named
from vlmgauge.report.explorer.listing import Turns, link
from vlmgauge.report.phrasing import (
    amount,
    capital,
    counted,
    in_full,
    is_clear,
    rule_demand,
    rule_name,
    size,
    slice_words,
    spelt,
)
from vlmgauge.report.subject import Figures, Subject, clearest_first, figure_of, turns_on_change

_LISTED = 3
_UNCLEAR = " The interval includes no change."
_FAITHFULNESS = {
    "consistency": "The decision follows from the rationale in {} of those judged.",
    "groundedness": "The judge finds every visual claim true in {} of rationales.",
    "sensitivity": "Sensitivity to the cited evidence is {}.",
}
_ABOUT_SENSITIVITY = (
    "That is how much weaker a decision is with that evidence edited than with a control edit (or "
    "unedited, where no control fits)."
)


class Finding(NamedTuple):
    lead: str
    text: str
    section: str = ""
    """Where the page shows more."""


def findings(subject: Subject, turns: Turns) -> list[Finding]:
    if subject.comparison:
        corrected = (one for judged in _FAITHFULNESS for one in _of_labels(subject, judged))
        compared = _of_comparison(subject.comparison)
        return [*compared, *_of_turns(subject, turns), *corrected, *_illusory_gains(subject)]
    return [
        *_of_task(subject),
        *_of_rationales(subject),
        *_of_corruption(subject),
        *_of_turns(subject, turns),
        *_of_breaking_points(subject),
        *_of_blank(subject),
        *_illusory_gains(subject),
    ]


def _of_corruption(subject: Subject) -> Iterator[Finding]:
    metrics = subject.main.metrics
    shift, ras = figure_of(metrics, "accuracy_shift"), figure_of(metrics, "ras")
    if subject.is_unlabelled:
        yield from _of_changes(subject)
    if shift.value is None:
        return
    yield Finding(
        f"Corruption changes accuracy by {in_full('accuracy_shift', shift)}.",
        "" if is_clear(shift) or shift.low is None else _UNCLEAR,
        "severity",
    )
    if ras.value is None:
        return
    trend = "less" if ras.value < 0 else "more"
    yield Finding(
        f"RAS is {in_full('ras', ras)}.",
        f"Under corruption, the model’s confidence is {trend} trustworthy than on clean images."
        if is_clear(ras)
        else "The data cannot tell that from 0, where confidence is as trustworthy as when clean.",
        "confidence",
    )
    corruptions = subject.main.sliced("corruption")
    if len(corruptions) > 1 and (worst := _lowest(corruptions, "ras")):
        figures = corruptions[worst]
        yield Finding(
            f"{capital(spelt(worst))} has the lowest RAS,",
            f"{in_full('ras', figures['ras'])}, and changes accuracy by "
            f"{in_full('accuracy_shift', figures['accuracy_shift'])}.",
            "where",
        )


def _of_turns(subject: Subject, turns: Turns) -> Iterator[Finding]:
    """Those that were mended can hide these in every mean."""
    conditions = [place for place in turns if place[1]]
    worst = max(conditions, key=lambda place: turns[place]["broke"], default=None)
    if worst and (broke := turns[worst]["broke"]):
        corruption, severity = worst
        against = "that the baseline got right" if subject.paired else "that were right when clean"
        yield Finding(
            f"{capital(spelt(corruption))} at severity {severity} breaks {counted(broke, 'item')}",
            f"{against}, and mends {turns[worst]['mended']:,}."
            + " No condition breaks more." * (len(conditions) > 1),
            link(corruption=corruption, severity=severity, outcome="broke")[1:],
        )


def _of_breaking_points(subject: Subject) -> Iterator[Finding]:
    summary = subject.main.summary
    points = sorted(summary.breaking_points, key=lambda point: point.order)
    if not points:
        return
    broken = [point for point in points if point.severity]
    held = [f"{spelt(it.corruption)} {it.holds_to}" for it in reversed(points) if not it.severity]
    failed = [f"{spelt(it.corruption)} {it.severity} ({it.interval})" for it in broken]
    listed = {"holds to": held, "fails at": failed}
    parts = [f"{verb} {_first(names)}" for verb, names in listed.items() if names]
    text = f"To fail is to lose {size('accuracy_shift', summary.breaking_drop)} of accuracy."
    if unsure := sum(point.low is not None for point in points if not point.severity):
        text += f" The data cannot rule that out for {unsure} of those where it holds."
    yield Finding(f"It {'; and '.join(parts)}.", text, "breaking")


def _of_blank(subject: Subject) -> Iterator[Finding]:
    metrics = subject.main.metrics
    if subject.has("visual_gain"):
        blank, gain = (in_full(one, metrics[one]) for one in ("blank_accuracy", "visual_gain"))
        yield Finding(f"On a blank image, accuracy is {blank}.", f"The image adds {gain}.", "blank")
    elif subject.has(name := "blank_flip_rate"):
        lead = f"A blank image changes {in_full(name, metrics[name])} of the answers."
        yield Finding(lead, "", "blank")


def _of_changes(subject: Subject) -> Iterator[Finding]:
    """What corruption does, where there are no labels."""
    name, corruptions = "answer_flip_rate", subject.main.sliced("corruption")
    if not subject.has(name):
        return
    apart = figure_of(subject.main.metrics, "divergence")
    yield Finding(
        f"Corruption changes {in_full(name, subject.main.metrics[name])} of the answers.",
        f"The probabilities diverge by {apart.value:.3g} bits." if apart.value is not None else "",
        "severity",
    )
    worst = max(corruptions, key=lambda one: figure_of(corruptions[one], name).value or 0)
    if len(corruptions) > 1 and (figure := figure_of(corruptions[worst], name)).value:
        yield Finding(
            f"{capital(spelt(worst))} changes the most,", f"{in_full(name, figure)}.", "where"
        )


def _lowest(parts: Mapping[str, Figures], metric: str) -> str | None:
    """The slice in which the figure is furthest below 0."""
    values = {name: figure_of(figures, metric).value or 0 for name, figures in parts.items()}
    name = min(values, key=values.__getitem__, default=None)
    return name if name is not None and values[name] < 0 else None


def _first(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" * (len(names) > _LISTED)
    return ", ".join(names[:_LISTED]) + more


def _some(slices: Sequence[str]) -> str:
    return _first([slice_words(name) for name in slices])


def _illusory_gains(subject: Subject) -> Iterator[Finding]:
    if gains := subject.main.summary.illusory_gains:
        named = _some([f"condition={name}" for name in gains])
        whose = " in the candidate" * (subject.comparison is not None)
        against = "its own on clean images"
        against += ", which says nothing of the baseline’s" * (subject.comparison is not None)
        yield Finding(
            f"{counted(len(gains), 'illusory gain')}{whose}.",
            f"Under {named}, RAS is negative, and yet accuracy is above {against}.",
            "severity",
        )


def _of_task(subject: Subject) -> Iterator[Finding]:
    """The task's accuracy, if it has a name of its own for that."""
    metrics, modes, name = subject.main.metrics, subject.main.sliced("mode"), subject.task.accuracy
    if not (metric_named(name).only_with and subject.has(name)):
        return
    by_mode = "; ".join(
        f"{spelt(mode)}, {in_full(name, figure_of(figures, name))}"
        for mode, figures in modes.items()
    )
    yield Finding(
        f"{metric_named(name).label} is {in_full(name, metrics[name])}.",
        f"By mode: {by_mode}." if modes else "",
        subject.task.name,
    )


def _of_rationales(subject: Subject) -> Iterator[Finding]:
    metrics = subject.main.metrics
    for judged, sentence in _FAITHFULNESS.items():
        figure, coverage = figure_of(metrics, judged), figure_of(metrics, f"{judged}_coverage")
        if figure.value is not None:
            covered = f"Coverage is {amount(f'{judged}_coverage', coverage.value)}."
            if judged == "sensitivity":
                flips = amount("sensitivity_flip_rate", metrics["sensitivity_flip_rate"].value)
                covered = f"{_ABOUT_SENSITIVITY} The edit flips {flips} of decisions. {covered}"
                covered += _UNCLEAR * (figure.low is not None and not is_clear(figure))
            yield Finding(sentence.format(in_full(judged, figure)), covered, "rationales")
            yield from _of_labels(subject, judged)
        elif coverage.value is not None:
            yield Finding(f"There is no figure for {judged}:", "it covered no cell.", "rationales")


def _of_labels(subject: Subject, judged: str) -> Iterator[Finding]:
    name = f"{judged}_corrected"
    for side in subject.sides:
        if (figure := figure_of(side.metrics, name)).value is not None:
            whose = f"the {side.role}’s " * (subject.comparison is not None and subject.paired)
            yield Finding(
                f"Corrected by people’s labels, {whose}{judged} is {in_full(name, figure)}.",
                f"That rests on {counted(figure.n, 'label')}.",
                subject.task.name,
            )


def _of_comparison(comparison: Comparison) -> Iterator[Finding]:
    order = ("fail", "inconclusive", "pass")
    worst = min((order.index(outcome.verdict) for outcome in comparison.rules), default=0)
    telling = [outcome for outcome in comparison.rules if outcome.verdict == order[worst]]
    yield from map(_of_rule, clearest_first(telling)[:_LISTED])
    if worse := [mover for mover in comparison.movers if mover.worse]:
        most = worse[0]
        yield Finding(
            f"Worse beyond chance: {_some(list(dict.fromkeys(mover.slice for mover in worse)))}.",
            f"For {slice_words(most.slice)}, {_brief(most.metric)} changes by "
            f"{in_full(most.metric, most.difference, change=True)}.",
            "slices",
        )
    elif any(len(comparison.slices.get(name, {})) > 1 for name in ("corruption", "category")):
        lead = "No single corruption or category is worse beyond chance"
        has_labels = figure_of(comparison.candidate, "clean_accuracy").value is not None
        yield Finding(
            lead, "in accuracy or RAS." if has_labels else "in how answers change.", "slices"
        )
    same, apart = (
        figure_of(comparison.candidate, name)
        for name in ("answer_agreement", "baseline_divergence")
    )
    if same.value is not None and (apart.value or same.value < 1):
        yield Finding(
            f"Agreement with the baseline’s answers is {in_full('answer_agreement', same)}.",
            f"The probabilities diverge by {apart.value:.3g} bits." if apart.value else "",
        )
    flips = comparison.flips
    if flips.changed_cells:
        changed = f"{counted(flips.changed_cells, 'answer')} changed,"
        yield Finding(changed, f"in {counted(flips.total_items, 'item')}.", "cells?outcome=changed")
    elif flips.total_items:
        yield Finding(
            f"{counted(flips.broken_cells, 'answer')} went from right to wrong,",
            f"and {flips.fixed_cells:,} from wrong to right, in "
            f"{counted(flips.total_items, 'item')}.",
            "cells?outcome=broke",
        )
    elif comparison.cells.used:
        yield Finding(changed_answers(comparison), "")


def _brief(metric: str) -> str:
    return "RAS" if metric == "ras" else spelt(metric)


def _of_rule(outcome: RuleOutcome) -> Finding:
    rule, change = outcome.rule, outcome.difference
    if outcome.verdict == "inconclusive":
        return Finding(f"{rule_name(rule)} is not settled.", outcome.reason, "rules")
    if not turns_on_change(outcome) or change.value is None:
        lead = f"{rule_name(rule)} is {in_full(rule.metric, outcome.candidate)}."
        return Finding(lead, f"The rule: {rule_demand(rule)}.", "rules")
    label = metric_named(rule.metric).label if not rule.slice else f"{rule_name(rule)},"
    before, after = (amount(rule.metric, f.value) for f in (outcome.baseline, outcome.candidate))
    # A rule can be broken by less than the figures' last digit.
    if before == after and outcome.verdict == "pass":
        return Finding(f"{label} stayed at {after}.", "", "rules")
    return Finding(
        f"{label} {'fell' if change.value < 0 else 'rose'} from {before} to {after},",
        f"a change of {in_full(rule.metric, change, change=True)}.",
        "rules",
    )
