"""`vlmgauge score`."""

from pathlib import Path

import click

from vlmgauge.cli.compare import seed_for
from vlmgauge.cli.flags import json_flag, plugin_flag
from vlmgauge.cli.option_flags import seed_flag
from vlmgauge.cli.output import show
from vlmgauge.cli.tables import summary_view
from vlmgauge.core.errors import RunError
from vlmgauge.predictions import read_predictions, score_predictions


@click.command()
@click.argument("path", metavar="PREDICTIONS", type=click.Path(path_type=Path))
@seed_flag
@json_flag
@plugin_flag
def score(path: Path, seed: int | None, json_path: Path | None) -> int:
    """Give the metrics of a predictions file, with no model and no server."""
    predictions = read_predictions(path)
    summary = score_predictions(predictions, seed_for(predictions, seed))
    show(summary_view(summary), summary.model_dump(mode="json"), json_path)
    return 0 if summary.cells.complete else RunError.exit_code
