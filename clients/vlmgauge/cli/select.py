"""`vlmgauge select`."""

from pathlib import Path
from typing import Any

import click
from rich.console import Group
from rich.text import Text

from vlmgauge.cli.flags import CommandClient, OutputPath, json_flag, server_flag
from vlmgauge.cli.option_flags import as_options, flags_of, refuse_given
from vlmgauge.cli.output import show
from vlmgauge.cli.progress import ActivityLines
from vlmgauge.comparison.wording import printable
from vlmgauge.core.specs import RunSpec, Selection
from vlmgauge.curation.selecting.records import SelectSpec
from vlmgauge.curation.selecting.writing import HARDER_BY_DESIGN, headline
from vlmgauge.datasets import ReadOptions
from vlmgauge.sdk.selecting import card_path

_DEFAULT = SelectSpec()
_FOR_SELECTORS = (
    *("corruptions", "severities", "engine", "max_side", "backend", "dtype"),
    *("processor_options", "answer_prefix", "prompt", "no_cache"),
)


@click.command()
@click.argument("datasets", metavar="DATASET...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    required=True,
    type=OutputPath(),
    metavar="OUT.jsonl",
    help="The dataset to write. Its images and its card go beside it.",
)
@click.option(
    "--selector",
    "selectors",
    multiple=True,
    metavar="M",
    help="A model to run on the pool, clean and corrupted. Repeatable.",
)
@click.option(
    "--from",
    "predictions",
    multiple=True,
    metavar="RUN_OR_PREDICTIONS",
    help="A selector's finished run, or its predictions file. Repeatable.",
)
@click.option(
    "--size",
    type=click.IntRange(min=1),
    metavar="N",
    help="Keep N items. By default, those whose score is above the mean.",
)
@click.option(
    "--kappa-weight",
    type=float,
    default=_DEFAULT.kappa_weight,
    show_default=True,
    help="α₁: how much it counts that the selectors' answers vary.",
)
@click.option(
    "--diversity-weight",
    type=float,
    default=_DEFAULT.diversity_weight,
    show_default=True,
    help="α₂: how much it counts that an item is unlike those already taken.",
)
@click.option(
    "--pool",
    type=click.IntRange(min=1),
    default=_DEFAULT.pool,
    show_default=True,
    metavar="N",
    help="The most candidates, shared evenly among the categories.",
)
@click.option("--image-embedder", default=_DEFAULT.image_embedder, show_default=True, metavar="M")
@click.option("--text-embedder", default=_DEFAULT.text_embedder, show_default=True, metavar="M")
@click.option(
    "--skip-incomplete",
    is_flag=True,
    help="Leave out items with a failed or missing cell, and count them.",
)
@flags_of(RunSpec, *_FOR_SELECTORS, "seed")
@flags_of(Selection, "categories", "splits")
@flags_of(ReadOptions)
@json_flag
@server_flag
def select(
    datasets: tuple[str, ...],
    output: Path,
    server: str | None,
    json_path: Path | None,
    **flags: Any,
) -> None:
    """Select a small benchmark of varied items whose answers corruption changes.

    If it is interrupted, repeat the command: cells and embeddings are kept.
    """
    if not flags["selectors"]:
        refuse_given(_FOR_SELECTORS, "applies only to the runs of a --selector")
    with CommandClient(server) as client:
        benchmark = client.select(
            *datasets, output=output, progress=ActivityLines(), **as_options(flags)
        )
    lines = (
        headline(benchmark),
        HARDER_BY_DESIGN,
        *(f"Warning: {warning}" for warning in benchmark.warnings),
        f"Wrote {output}, and its card {card_path(output)}.",
    )
    view = Group(*(Text(printable(line)) for line in lines))
    show(view, benchmark.model_dump(mode="json"), json_path)
