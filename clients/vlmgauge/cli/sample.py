"""`vlmgauge judge sample`."""

from pathlib import Path

import click

from vlmgauge.cli.flags import OutputPath, StoreClient, server_flag
from vlmgauge.cli.output import note
from vlmgauge.cli.report import load_result
from vlmgauge.comparison.wording import printable
from vlmgauge.sdk import sampling


@click.command()
@click.argument("result", metavar="RUN")
@click.option("-n", "n", type=click.IntRange(min=1), required=True, help="How many to draw.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=OutputPath(),
    help="A new file whose name ends in .csv, .xlsx or .jsonl.",
)
@click.option(
    "--corrupted", is_flag=True, help="Draw from corrupted images' cells, and not the clean ones."
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Chooses the sample.")
@server_flag
def sample(
    result: str, n: int, output: Path, corrupted: bool, seed: int, server: str | None
) -> None:
    """Draw a random sample of judged rationales into a sheet, for a person to label.

    RUN is a run, a named baseline or a predictions file, which has no images. Once it is filled in,
    give the sheet to --labels of score, compare or report.
    """
    with StoreClient(server) as client:
        loaded = load_result(client, result)
        sheet = sampling.sample(loaded, output, n, seed, corrupted, client._exhibits)
    for warning in sheet.warnings:
        note(f"Warning: {printable(warning)}")
    note(
        f"Drew {sheet.rationales:,} of {sheet.drawn_from:,} judged rationales into {output}. "
        "From the top down, write yes or no:\n"
        "  grounded: every visual claim is true of the image. Opinions are not claims.\n"
        "  consistent: the answer follows from the rationale, whether or not either is right."
    )
