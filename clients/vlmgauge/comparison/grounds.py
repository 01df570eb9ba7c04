"""What a verdict rests on besides the cells: how each side was run, and the rows left out."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vlmgauge.comparison.pairing import file_warnings, grid_of, known_agreement
from vlmgauge.core.provenance import BAD_ROW, Provenance
from vlmgauge.core.summary import Estimate
from vlmgauge.core.verdicts import Comparison
from vlmgauge.predictions import Predictions

_SET_UP = {"dtype": "dtypes", "backend": "back ends", "device": "devices"}


class Caveat(NamedTuple):
    brief: str
    warning: str


def with_grounds(comparison: Comparison, runs: Mapping[str, Predictions]) -> Comparison:
    """Adds what the two runs say of themselves. Their cells are not read."""
    baseline, candidate = (run.provenance or Provenance() for run in runs.values())
    caveats = list(set_up_caveats(baseline, candidate))
    # Another digest does not show other weights: an adapter that was never trained has one.
    if _is_identical(comparison) and not same_weights(baseline, candidate):
        warning = (
            "Every result is the same on both sides, so the candidate may have the "
            "baseline's weights."
        )
        caveats.insert(0, Caveat("the results are identical", warning))
    briefs = [caveat.brief for caveat in caveats]
    if skipped := max(side.left_out.get(BAD_ROW, 0) for side in (baseline, candidate)):
        briefs.append(
            "1 bad row was skipped" if skipped == 1 else f"{skipped:,} bad rows were skipped"
        )
    blockers = dict.fromkeys([*too_many_bad_rows(baseline), *too_many_bad_rows(candidate)])
    blocked = blockers and comparison.verdict == "pass"
    warnings = (*(caveat.warning for caveat in caveats), *file_warnings(runs))
    return comparison.with_agreement(known_agreement(runs)).model_copy(
        update={
            "verdict": "inconclusive" if blocked else comparison.verdict,
            "blockers": (*comparison.blockers, *blockers),
            "warnings": (*warnings, *comparison.warnings),
            "caveats": tuple(briefs),
        }
    )


def _is_identical(comparison: Comparison) -> bool:
    agreement, divergence = (
        comparison.candidate.get(name, Estimate()).value
        for name in ("answer_agreement", "baseline_divergence")
    )
    if divergence is not None:
        return agreement == 1 and divergence == 0
    # Written replies have no divergence. Other weights would move their confidence.
    return agreement == 1 and comparison.metrics.get("clean_confidence", Estimate()).value == 0


def same_weights(baseline: Provenance, candidate: Provenance) -> bool:
    is_known = baseline.weights_digest and not (baseline.unpinned or candidate.unpinned)
    return bool(is_known) and baseline.weights_digest == candidate.weights_digest


def same_results(first: Provenance | None, second: Provenance | None) -> bool:
    """Whether two runs asked the same of the same weights, and ran and read them alike."""
    if not (first and second and same_weights(first, second)):
        return False
    fields = {*_SET_UP, "answer_prefix", "thinks"}
    is_alike = first.model_dump(include=fields) == second.model_dump(include=fields)
    return is_alike and grid_of(first) == grid_of(second)


def set_up_caveats(baseline: Provenance, candidate: Provenance) -> Iterator[Caveat]:
    if same_weights(baseline, candidate):
        yield Caveat(
            "the weights are the same",
            "The weights are the same on both sides, so this tests no new checkpoint. If it "
            "should, check the names of the model and its adapter.",
        )
    for field, words in _SET_UP.items():
        before, after = (getattr(side, field) for side in (baseline, candidate))
        if before and after and before != after:
            yield Caveat(
                f"the {words} differ",
                f"The {words} differ: {before} in the baseline, and {after} in the candidate. "
                "That alone can change an answer that is nearly tied.",
            )


def too_many_bad_rows(run: Provenance) -> Iterator[str]:
    if 2 * (skipped := run.left_out.get(BAD_ROW, 0)) > run.rows:
        yield f"Over half of the dataset's rows were skipped as bad: {skipped:,} of {run.rows:,}."
