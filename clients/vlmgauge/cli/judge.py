"""`vlmgauge judge`."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click
from rich.console import Group, RenderableType
from rich.table import Table

from vlmgauge.cli.flags import CommandClient, json_flag, server_flag
from vlmgauge.cli.option_flags import flags_of, judge_flags, seed_flag, take_judges
from vlmgauge.cli.output import note, show
from vlmgauge.cli.sample import sample
from vlmgauge.comparison.wording import interval, number, printable
from vlmgauge.core.errors import RunError
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.summary import Estimate
from vlmgauge.judging.check import JudgeCheck

_PROGRESS_SECONDS = 10.0


@click.group()
def judge() -> None:
    """Measure the judges of consistency and groundedness, or draw a sample to correct them."""


judge.add_command(sample)


@judge.command()
@click.argument("path", metavar="RATINGS", type=click.Path(path_type=Path))
@judge_flags
@flags_of(RunSpec, "prompts")
@click.option("--no-cache", is_flag=True, help="Judge again what the cache holds.")
@seed_flag
@server_flag
@json_flag
def check(
    path: Path,
    prompts: dict[str, str] | None,
    no_cache: bool,
    seed: int | None,
    server: str | None,
    json_path: Path | None,
    **flags: Any,
) -> int:
    """Compare the judges with a file of labels or of pairwise preferences.

    Given groundedness labels, this also calibrates the judge's threshold on half of the images,
    and measures it on the rest.
    """
    judges = take_judges(flags)
    with CommandClient(server) as client:
        result = client.check_judges(
            path,
            seed=seed or 0,
            judges=judges,
            prompts=prompts,
            no_cache=no_cache,
            progress=_progress(),
        )
    show(_view(result), result.model_dump(mode="json"), json_path)
    return 0 if result.complete else RunError.exit_code


def _progress() -> Callable[[int, int], None]:
    shown = -_PROGRESS_SECONDS

    def report(done: int, total: int) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _PROGRESS_SECONDS:
            shown = time.monotonic()
            note(f"Judged {done:,} of {total:,} rationales")

    return report


def _view(result: JudgeCheck) -> RenderableType:
    parts: list[RenderableType] = []
    for role, figures in result.metrics.items():
        raters = result.raters.get(role, {})
        # With one rater, these repeat Cohen's κ or have nothing to say.
        shown = {name: it for name, it in figures.items() if it.n or "fleiss" not in name}
        if len(raters) > 1:
            shown |= {f"cohen_kappa with {printable(name)}": it for name, it in raters.items()}
        parts += [f"{role}: {result.judges.get(role, 'from the file')}", _table(shown), ""]
    if calibration := result.calibration:
        method = result.judges["groundedness"].split()[0]
        before = calibration.held_out_before["balanced_accuracy"]
        parts += [
            f"Calibrated on {calibration.chosen_on:,} rationales: --{method}-threshold "
            f"{calibration.threshold:g}. On the other images:",
            _table(calibration.held_out | {"balanced_accuracy before": before}),
            "",
        ]
    return Group(*parts, *(f"Warning: {printable(text)}" for text in result.warnings))


def _table(figures: Mapping[str, Estimate]) -> Table:
    table = Table("", "Value", "95% interval", "n", box=None)
    for column in table.columns[1:]:
        column.justify = "right"
    for name, figure in figures.items():
        table.add_row(name, number(figure.value), interval(figure), f"{figure.n:,}")
    return table
