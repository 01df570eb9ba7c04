"""The demo's gate: a small checkpoint against a larger one, what broke, and one rationale."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from vlmgauge.cli.flags import CommandClient
from vlmgauge.cli.gate import report_gate
from vlmgauge.cli.output import note
from vlmgauge.cli.progress import follow
from vlmgauge.cli.report import report_run
from vlmgauge.cli.verdicts import VerdictRequest
from vlmgauge.comparison.wording import printable
from vlmgauge.core.cells import Cell, Evidence
from vlmgauge.core.judges import Judgement
from vlmgauge.core.runs import Run
from vlmgauge.datasets import ReadOptions
from vlmgauge.sdk.options import RunOptions

BASELINE = "HuggingFaceTB/SmolVLM-500M-Instruct"
CANDIDATE = "HuggingFaceTB/SmolVLM-256M-Instruct"
# A new image costs a CPU seconds, and another question about it a tenth of that. So the demo has
# few images, and asks about each in every order of its options.
_GRID: RunOptions = {
    "corruptions": "motion_blur",
    "severities": [3],
    "processor_options": {"do_image_splitting": "false"},
    "resume": True,
}
_ITEMS: RunOptions = {"sample": 8, "rotate_options": True}
_JUDGED: RunOptions = {"faithfulness": "consistency,groundedness", "rationale_tokens": 96}
_AS_FLAGS = (
    "--corruptions motion_blur --severities 3 --processor-option do_image_splitting=false "
    "--sample 8 --rotate-options"
)


def show_gate(questions: Path, report: Path, server: str | None) -> None:
    """Raises if a run breaks. A verdict of fail is what the demo is there to show."""
    note(f"You ship {BASELINE}. Can the smaller {CANDIDATE} replace it?")
    note("The demo's questions are model-labelled, and too few to judge a checkpoint by.")
    with CommandClient(server) as client:

        def to_its_end(started: Run) -> Run:
            return follow(client, started.id, server)

        # A gate would start with the baseline, and show no figure until that was done. The
        # candidate's cells are cached, so scoring it first costs nothing more.
        note("\n1. Score the candidate, on clean images and under motion blur.")
        to_its_end(client.create_run(CANDIDATE, questions, **_GRID | _ITEMS)).raise_for_state()

        note("\n2. Gate it against the baseline.")
        gate = to_its_end(client.create_gate(BASELINE, CANDIDATE, questions, **_GRID | _ITEMS))
        exit_code = report_gate(gate, VerdictRequest(), None)
        report_run(client, gate.id, report)

        note("\n3. Ask the candidate for its reasons on the blurred item that lost most.")
        assert gate.comparison is not None
        worst = ReadOptions(ids=tuple(flip.item for flip in gate.comparison.flips.items[:1]))
        options = _GRID | _JUDGED | {"read_options": worst, "limit": 1}
        judged = to_its_end(client.create_run(CANDIDATE, questions, **options))
        judged.raise_for_state()
        clean, blurred = sorted(client.predictions(judged.id).cells, key=lambda it: it.severity)
        for line in (*_rationale_lines(clean, blurred), *judged.summary.judge_notes):
            click.echo(printable(line))

    checkpoints = shlex.join(["--baseline", BASELINE, "--model", CANDIDATE])
    note(f"\nIn CI, step 2 is this command, which exits with {exit_code}:")
    note(f"$ vlmgauge gate {checkpoints} --dataset {shlex.quote(str(questions))} {_AS_FLAGS}")
    note(f"Open the report to see each item that broke: {report}")


def _rationale_lines(clean: Cell, blurred: Cell) -> Iterator[str]:
    assert clean.asked is not None
    assert clean.answer is not None
    options, evidence = clean.asked.options, blurred.evidence or Evidence()
    answer = options[blurred.probs.index(max(blurred.probs))]
    yield f"Question: {clean.asked.question}"
    yield f"Rationale: {blurred.rationale}"
    yield f"Answer: {answer}. The right one: {options[clean.answer]}."
    consistency, groundedness = evidence.consistency, evidence.groundedness
    yield "Two small models judge that rationale, and can be wrong."
    yield f"Does the answer follow from it? {_verdict(consistency, blurred.consistency_gap)}"
    yield f"Is it true of the clean image? {_verdict(groundedness, blurred.groundedness_gap)}"
    for claim in groundedness.claims if groundedness else ():
        yield f"- {'Seen' if claim.supported else 'Not seen'}: {claim.text}"


def _verdict(judgement: Judgement | None, gap: str | None) -> str:
    if judgement is None or judgement.passed is None:
        return f"Not judged ({gap})."
    return "Yes." if judgement.passed else "No."
