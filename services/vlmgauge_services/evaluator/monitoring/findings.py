"""Puts what a monitor found into words, and into the body that the webhook is sent.

- `regression` and `inconclusive` are those verdicts.
- `not_compared`: the run is whole, but comparing it failed. It counts as inconclusive.
- `run_failed`, `run_incomplete`, `run_cancelled` and `run_interrupted`: it ended in that state.
- `run_deleted`: it was deleted before it was judged.
- `not_started`: it was refused, and the monitor waits for its next turn.
- `overdue`: it has not started 15 minutes after it was due, or one interval if that is less, with
  10 seconds the least.

A finding stands until the monitor's next result, and `overdue` until its run starts. The body has
`id`, `event`, `text`, `found_at`, `monitor`, `line`, `dataset`, `run`, `baseline_run`,
`judge_notes` and the `rules` that gave the verdict.
"""

import html
import uuid
from datetime import UTC, datetime

from vlmgauge.comparison.wording import printable
from vlmgauge.core.monitors import Monitor, line_of
from vlmgauge.core.names import as_label
from vlmgauge.core.runs import Run
from vlmgauge_services.evaluator.store.findings import Event, Finding

_LONGEST_TEXT = 2000
_BAD_ENDS: dict[str, Event] = {
    "failed": "run_failed",
    "cancelled": "run_cancelled",
    "interrupted": "run_interrupted",
}


def finding_in(monitor: Monitor, run: Run) -> Finding | None:
    """For a run that has ended and, if it is whole, been compared. Only a pass gives None."""
    if run.state != "succeeded":
        cells = run.summary.cells
        counts = f"{cells.failed:,} of its {cells.planned:,} cells failed." if cells.failed else ""
        cause = run.failure.message if run.failure else counts
        event = _BAD_ENDS.get(run.state, "run_incomplete")
        return describe(monitor, event, f"has a run that is {run.state} ({run.id}). {cause}", run)
    assert run.comparison is not None
    verdict = run.comparison.verdict
    if verdict == "pass":
        return None
    outcomes = [outcome for outcome in run.comparison.rules if outcome.verdict == verdict]
    if verdict == "fail":
        subjects = ", ".join(outcome.rule.subject for outcome in outcomes)
        return describe(monitor, "regression", f"found a regression in {subjects} ({run.id}).", run)
    reasons = " ".join([*run.comparison.blockers, *(outcome.reason for outcome in outcomes)])
    return describe(monitor, "inconclusive", f"could give no verdict ({run.id}). {reasons}", run)


def describe(monitor: Monitor, event: Event, words: str, run: Run | None = None) -> Finding:
    """`words` follow the monitor's name. Every event has the same fields, empty where unknown."""
    said = printable(f"monitor {monitor.name} {words}".strip())[:_LONGEST_TEXT]
    comparison = run.comparison if run else None
    rules = (
        [it for it in comparison.rules if it.verdict == comparison.verdict] if comparison else []
    )
    finding_id = uuid.uuid4().hex
    body = {
        "id": finding_id,
        "event": event,
        # Chat tools show this field, and read angle brackets in it as mentions and links.
        "text": html.escape(f"vlmgauge: the {said}", quote=False),
        "found_at": datetime.now(UTC).isoformat(),
        "monitor": monitor.name,
        "line": line_of(run) if run else as_label(monitor.spec.line),
        "dataset": run.provenance.dataset_name if run and run.provenance else "",
        "run": run.id if run else "",
        "baseline_run": run.baseline_run if run else "",
        "rules": [outcome.model_dump(mode="json") for outcome in rules],
        "judge_notes": comparison.judge_notes if comparison else (),
    }
    return Finding(finding_id, event, f"The {said}", body)
