"""The typed results of comparing runs. comparison.proto describes each field."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import ConfigDict, Field, field_validator

from vlmgauge.core.errors import GateError
from vlmgauge.core.records import Record
from vlmgauge.core.summary import Estimate, Judged


class Rule(Record):
    """One demand on the candidate: a largest drop, a floor or ceiling, or both."""

    model_config = ConfigDict(extra="forbid")

    metric: str
    slice: str = ""
    """Empty for the whole grid, or as `corruption=fog`."""
    max_drop: float | None = None
    """The largest allowed move from the baseline in the metric's worse direction."""
    floor: float | None = None
    ceiling: float | None = None
    significance: bool = False
    """Judge the 95% interval instead of the figure."""

    @field_validator("max_drop", "floor", "ceiling", mode="before")
    @classmethod
    def _refuse_lookalikes(cls, limit: object) -> object:
        # Python would read true, and the slip 0_01, as 1.
        if isinstance(limit, bool) or (isinstance(limit, str) and "_" in limit):
            raise ValueError(f"The limit {limit!r} is not a number.")
        return limit

    @property
    def subject(self) -> str:
        return f"{self.metric} on {self.slice}" if self.slice else self.metric

    @property
    def demand(self) -> str:
        limits = (("drop ≤", self.max_drop), ("≥", self.floor), ("≤", self.ceiling))
        parts = [f"{sign} {limit:g}" for sign, limit in limits if limit is not None]
        return ", ".join(parts + ["significant"] * self.significance)


Verdict = Literal["pass", "fail", "inconclusive"]


class Policy(Record):
    """The rules that a candidate must meet."""

    model_config = ConfigDict(extra="forbid")

    rules: tuple[Rule, ...] = ()
    """No rules means the default policy."""
    within_noise: Verdict = "fail"
    """The verdict on a drop that is over its `max_drop`, but cannot be told from noise."""


class RuleOutcome(Record):
    rule: Rule
    verdict: Verdict
    baseline: Estimate = Estimate()
    candidate: Estimate = Estimate()
    difference: Estimate = Estimate()
    reason: str = ""
    within_noise: bool | None = None
    """For a drop that is over its `max_drop`: whether other images could as well show none."""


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
    question: str = ""
    """Empty if neither side's cells hold it, as in another harness's file."""
    condition: str = ""
    """Of the cell whose answers follow: the first that flipped the way that most did."""
    baseline_answer: str = ""
    candidate_answer: str = ""
    changed: int = 0
    """For an unlabelled item, which has no right or wrong: cells whose answer changed."""


class Flips(Record):
    items: tuple[FlippedItem, ...] = ()
    """The items that lost most, then those that gained most. The totals count them all."""
    total_items: int = 0
    broken_cells: int = 0
    fixed_cells: int = 0
    changed_cells: int = 0


class CellsUsed(Record):
    """Counted for one side."""

    planned: int = 0
    used: int = 0


class Comparison(Judged):
    """The verdict on a candidate against its baseline, with the figures and the reasons."""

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
    within_noise: bool | None = None
    """Whether every drop that is over its limit is within noise.

    None if there is no such drop, or if too few images or too small a sample leave that open.
    """
    caveats: tuple[str, ...] = ()
    """What a headline must say beside the verdict, in a few words each. `warnings` says more."""

    def _figure_sets(self) -> Iterable[Mapping[str, Estimate]]:
        return self.baseline, self.candidate, *self.slices.get("severity", {}).values()

    @property
    def exit_code(self) -> int:
        """What the command line exits with."""
        return 4 if self.incomplete else {"pass": 0, "fail": 1, "inconclusive": 3}[self.verdict]

    def assert_passed(self) -> None:
        """Raise a `GateError`, which is an `AssertionError`, with the reasons if it is no pass.

        Examples:
            >>> vlmgauge.compare(before, after).assert_passed()
        """
        __tracebackhide__ = True  # pytest then shows the caller's line.
        if self.exit_code:
            reasons = (outcome.reason for outcome in self.rules if outcome.verdict != "pass")
            raise GateError(
                "\n  ".join([f"The verdict is {self.verdict}.", *reasons, *self.blockers])
            )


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


class Leaderboard(Judged):
    """Several runs of one grid, from the most accurate down."""

    ranked_by: str
    standings: tuple[Standing, ...] = ()
    disagreements: tuple[Disagreement, ...] = ()
    cells: CellsUsed = CellsUsed()
    incomplete: bool = False
    warnings: tuple[str, ...] = ()

    def _figure_sets(self) -> Iterable[Mapping[str, Estimate]]:
        return (standing.metrics for standing in self.standings)
