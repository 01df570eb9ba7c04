"""`vlmgauge failures`."""

from pathlib import Path

import click

from vlmgauge.cli.flags import server_flag
from vlmgauge.cli.output import note
from vlmgauge.cli.report import ReportClient
from vlmgauge.comparison.wording import printable


@click.command()
@click.argument("run_id", metavar="RUN")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="The folder to write.",
)
@click.option("--wrong", is_flag=True, help="Take every wrong answer, whether or not it broke.")
@server_flag
def failures(run_id: str, output: Path, wrong: bool, server: str | None) -> None:
    """Export a run's broken cells, with their corrupted images, as data to train on.

    In a gate, a cell broke if only the baseline got it right. In any other run, it broke if the
    answer was right on the clean image and wrong on the corrupted one.
    """
    with ReportClient(server) as client:
        written = client.export_failures(run_id, output, wrong=wrong)
    for warning in written.warnings:
        note(f"Warning: {printable(warning)}")
    note(
        f"Wrote {written.cells:,} cells of {written.items:,} items to {output}: items.jsonl for "
        "`vlmgauge finetune`, and sft.trl.jsonl and grpo.trl.jsonl for TRL. Gate what you train on "
        "other items than these."
    )
