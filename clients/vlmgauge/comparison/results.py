"""The typed results of comparing runs. comparison.proto describes each field."""

from typing import Literal

from pydantic import Field

from vlmgauge.comparison.policy import Rule
from vlmgauge.records import Record
from vlmgauge.summary import Estimate

Verdict = Literal["pass", "fail", "inconclusive"]


class RuleOutcome(Record):
    rule: Rule
    verdict: Verdict
    baseline: Estimate = Estimate()
    candidate: Estimate = Estimate()
    difference: Estimate = Estimate()
    reason: str = ""


class Mover(Record):
    """A corruption or category on which the runs differ, after Holm's correction."""

    slice: str
    metric: str
    difference: Estimate
    p_value: float
    worse: bool


class FlippedItem(Record):
    item: str
    broken: int = 0
    """Cells that were right in the baseline and are wrong in the candidate."""
    fixed: int = 0
    cells: int = 0
    clean_broken: bool = False
    clean_fixed: bool = False


class Flips(Record):
    items: tuple[FlippedItem, ...] = ()
    """The items that lost most, then those that gained most. The totals count them all."""
    total_items: int = 0
    broken_cells: int = 0
    fixed_cells: int = 0


class CellsUsed(Record):
    """Counted for one side."""

    planned: int = 0
    used: int = 0


class Comparison(Record):
    verdict: Verdict
    metrics: dict[str, Estimate] = Field(default_factory=dict)
    """Differences: candidate minus baseline."""
    slices: dict[str, dict[str, dict[str, Estimate]]] = Field(default_factory=dict)
    cells: CellsUsed = CellsUsed()
    baseline: dict[str, Estimate] = Field(default_factory=dict)
    candidate: dict[str, Estimate] = Field(default_factory=dict)
    rules: tuple[RuleOutcome, ...] = ()
    blockers: tuple[str, ...] = ()
    """Reasons that no pass can be given, whatever the rules say."""
    movers: tuple[Mover, ...] = ()
    flips: Flips = Flips()
    estimated: bool = False
    """The gate stopped early, so the figures are estimates of the full grid's."""
    incomplete: bool = False
    """Cells failed or are missing on either side."""
    warnings: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        """What the command line exits with."""
        return 4 if self.incomplete else {"pass": 0, "fail": 1, "inconclusive": 3}[self.verdict]


class Standing(Record):
    name: str
    rank: int
    tied_with: tuple[str, ...] = ()
    """The runs that the data cannot separate from this one."""
    ras_rank: int | None = None
    ras_tied_with: tuple[str, ...] = ()
    metrics: dict[str, Estimate] = Field(default_factory=dict)


class Disagreement(Record):
    """Two runs that accuracy and RAS put in opposite orders."""

    more_accurate: str
    higher_ras: str
    significant: bool = False


class Leaderboard(Record):
    ranked_by: str
    standings: tuple[Standing, ...] = ()
    disagreements: tuple[Disagreement, ...] = ()
    cells: CellsUsed = CellsUsed()
    incomplete: bool = False
    warnings: tuple[str, ...] = ()
