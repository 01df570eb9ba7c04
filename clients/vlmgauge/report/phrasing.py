"""Figures and names as a page prints them: rates as percentages, and their changes as points."""

from vlmgauge.comparison.wording import NO_FIGURE
from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import BLANK, CLEAN, Condition
from vlmgauge.core.summary import Estimate
from vlmgauge.core.verdicts import Rule
from vlmgauge.metrics.registry import metric_named

_SPELLINGS = {
    "jpeg_compression": "JPEG compression",
    "gaussian_noise": "Gaussian noise",
    "gaussian_blur": "Gaussian blur",
}


def bare(name: str, value: float | None, change: bool = False) -> str:
    """Without its unit."""
    if value is None:
        return NO_FIGURE
    sign = "+" * _is_signed(name, change)
    text = f"{value * 100:{sign}z.1f}" if metric_named(name).is_rate else f"{value:{sign}z.3f}"
    return text.replace("-", "−") if text.strip("+0.") else text.lstrip("+")


def unit(name: str, change: bool = False) -> str:
    if not metric_named(name).is_rate:
        return ""
    return "\N{NO-BREAK SPACE}points" if _is_signed(name, change) else "%"


def amount(name: str, value: float | None, change: bool = False) -> str:
    return NO_FIGURE if value is None else bare(name, value, change) + unit(name, change)


def size(name: str, change: float) -> str:
    """How large a change is, for a sentence that says its direction."""
    return amount(name, abs(change), change=True).lstrip("+")


def span(name: str, figure: Estimate, change: bool = False) -> str:
    if figure.low is None:
        return "no interval"
    ends = (bare(name, end, change) for end in (figure.low, figure.high))
    return "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}".join(ends)


def in_full(name: str, figure: Estimate, change: bool = False) -> str:
    if figure.value is None:
        return "no figure"
    return f"{amount(name, figure.value, change)} ({span(name, figure, change)})"


def is_clear(figure: Estimate) -> bool:
    """Whether the interval leaves out 0."""
    return figure.low is not None and figure.high is not None and figure.low * figure.high > 0


def percent(share: float) -> str:
    """A probability, which is never rounded to a certainty that it lacks."""
    if 0 < share < 0.005 or 0.995 <= share < 1:
        return "<1%" if share < 0.5 else ">99%"
    return f"{share:.0%}"


def signed(value: float) -> str:
    return f"{value:+z.2f}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def spelt(name: str) -> str:
    """A corruption's or a mode's name as words."""
    return " + ".join(_SPELLINGS.get(one, one.replace("_", " ")) for one in name.split("+"))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def clip(text: str, most: int = 2000) -> str:
    return text if len(text) <= most else f"{text[:most]}… [{len(text) - most:,} more characters]"


def condition_words(condition: Condition) -> str:
    if condition in (CLEAN, BLANK):
        return condition.corruption or "clean"
    return f"{spelt(str(condition.corruption))}, severity {condition.severity}"


def cell_name(cell: Cell) -> str:
    """Tells an item's cells apart in an address. explorer.js spells it too."""
    return f"{cell.condition}/{cell.mode}/{cell.rotation}"


def slice_words(name: str) -> str:
    """`corruption=fog` as a sentence names it."""
    dimension, _, value = name.partition("=")
    if dimension == "condition":
        corruption, _, severity = value.rpartition(":")
        return f"{spelt(corruption)} at severity {severity}"
    if dimension == "category":
        return f"category “{value}”"
    return spelt(value) if dimension == "corruption" else f"{dimension} {spelt(value)}"


def rule_name(rule: Rule) -> str:
    label = metric_named(rule.metric).label
    return f"{label}, {slice_words(rule.slice)}" if rule.slice else label


def rule_demand(rule: Rule) -> str:
    """Limits keep every digit that the policy gave them."""
    metric, parts = metric_named(rule.metric), []
    scale = 100 if metric.is_rate else 1
    if rule.max_drop is not None:
        move = {"lower": "fall", "higher": "rise", None: "worsen"}[metric.worse]
        parts.append(f"may {move} by {rule.max_drop * scale:g}{unit(rule.metric, change=True)}")
    for words, limit in (("at least", rule.floor), ("at most", rule.ceiling)):
        if limit is not None:
            parts.append(f"{words} {limit * scale:g}{unit(rule.metric)}".replace("-", "−"))
    return ", ".join(parts + ["judged by its interval"] * rule.significance)


def _is_signed(name: str, change: bool) -> bool:
    return change or metric_named(name).bounds[0] < 0
