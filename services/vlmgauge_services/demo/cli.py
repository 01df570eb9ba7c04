"""`vlmgauge demo`."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import click

from vlmgauge.cli.output import note
from vlmgauge.cli.run import run
from vlmgauge.core.errors import SetupError
from vlmgauge.core.extras import require_server_extra
from vlmgauge.core.settings import load_settings
from vlmgauge_services.demo.gate import show_gate
from vlmgauge_services.demo.questions import write_messages, write_questions

_MODEL = "--model HuggingFaceTB/SmolVLM-500M-Instruct --processor-option do_image_splitting=false"
# A second run would overwrite what the first put there.
_FLAGS_OF_ONE_RUN = ("--json", "--predictions", "--report", "--promote", "--request-id")


class _Part(NamedTuple):
    items: str
    write: Callable[[Path], Path]
    flags: str


_PARTS = {
    "robustness": _Part(
        "twelve questions",
        write_questions,
        "--corruptions gaussian_noise,motion_blur --severities 5",
    ),
    "persuasion": _Part("four persuasion items", write_messages, "--task persuasion"),
}


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--task", type=click.Choice(list(_PARTS)), help="Score this task, with no gate.")
@click.option(
    "--write-to",
    type=click.Path(file_okay=False, path_type=Path),
    help="Only write one task's items and their images into this folder.",
)
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
def demo(task: str | None, write_to: Path | None, flags: tuple[str, ...]) -> int:
    """Gate SmolVLM-256M against SmolVLM-500M, on a few built-in, model-labelled questions.

    It shows the verdict, what broke and one judged rationale, and writes a report. It exits with 0
    whatever the verdict. The first use downloads the checkpoints and the judges, about 2.5 GB.

    With --task or FLAGS there is no gate: it scores SmolVLM-500M on robustness and then persuasion,
    and passes FLAGS on to `vlmgauge run`. With one that names a run's output, such as --json, only
    one task runs: robustness, unless --task says otherwise.
    """
    require_server_extra("`vlmgauge demo`")
    if write_to:
        click.echo(_write(_PARTS[task or "robustness"], write_to))
        return 0
    if task is None and not flags:
        report = _report_path("gate")
        server = os.environ.get("VLMGAUGE_SERVER") or None
        show_gate(_write(_PARTS["robustness"], report.parent), report, server)
        return 0
    if task is None and any(flag.partition("=")[0] in _FLAGS_OF_ONE_RUN for flag in flags):
        note("Those flags are for one run. For the other part of the demo, add --task persuasion.")
        task = "robustness"
    for name in [task] if task else _PARTS:
        if exit_code := _run(name, flags):
            return exit_code
    if task is None:
        note(f"The first part's report: {_report_path('robustness')}")
    return 0


def _run(task: str, flags: Sequence[str]) -> int:
    part, report = _PARTS[task], _report_path(task)
    files = ["--dataset", str(_write(part, report.parent)), "--report", str(report)]
    arguments = [*_MODEL.split(), *part.flags.split(), *files, *flags]
    note(f"The demo's {part.items} are model-labelled, and too few to judge a checkpoint by.")
    note(f"$ vlmgauge run {shlex.join(arguments)}")
    exit_code: int = run.main(arguments, "vlmgauge run", standalone_mode=False)
    return exit_code


def _report_path(task: str) -> Path:
    return load_settings().home / "demo" / f"{task}.html"


def _write(part: _Part, folder: Path) -> Path:
    try:
        return part.write(folder)
    except OSError as error:
        raise SetupError(f"Cannot write the demo's dataset to {folder}: {error}") from None
