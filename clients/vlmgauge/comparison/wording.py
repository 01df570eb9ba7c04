"""Figures and findings as words, the same in a terminal, a pull request and a test report."""

from vlmgauge.core.summary import Estimate
from vlmgauge.core.verdicts import Comparison, FlippedItem, Flips

NO_FIGURE = "–"
MOVERS_SHOWN = 10
_ITEMS_SHOWN = 5


def printable(text: str) -> str:
    """One line with no control characters, which a terminal would obey and XML forbids."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in " ".join(text.split()))


def number(value: float | None, *, signed: bool = False) -> str:
    return NO_FIGURE if value is None else f"{value:{'+' * signed}z.3f}"


def interval(figure: Estimate, *, signed: bool = False) -> str:
    if figure.low is None:
        return NO_FIGURE
    return f"{number(figure.low, signed=signed)} to {number(figure.high, signed=signed)}"


def headline(comparison: Comparison) -> str:
    verdict = {
        "pass": "PASS: the candidate meets every rule",
        "fail": "FAIL: the candidate breaks a rule",
        "inconclusive": "INCONCLUSIVE: the data support neither a pass nor a fail",
    }[comparison.verdict]
    return verdict + " (incomplete)" * comparison.incomplete


def basis(comparison: Comparison) -> str:
    used, planned = comparison.cells.used, comparison.cells.planned
    if comparison.estimated:
        return (
            f"Stopped early, after {used:,} of {planned:,} cells a side ({used / planned:.1%}). "
            "The figures are estimates."
        )
    return f"Compared on {used:,} of {planned:,} cells a side."


def flips_in_words(flips: Flips) -> str:
    if not flips.total_items:
        return "No answer changed between right and wrong."
    return (
        f"Cells that went from right to wrong: {flips.broken_cells:,}. "
        f"From wrong to right: {flips.fixed_cells:,}. Items affected: {flips.total_items:,}."
    )


def worst_items(flips: Flips) -> list[FlippedItem]:
    return [item for item in flips.items if item.broken > item.fixed][:_ITEMS_SHOWN]
