"""`vlmgauge prune`."""

from pathlib import Path
from typing import Unpack

import click
from rich.console import Group
from rich.filesize import decimal
from rich.table import Table

from vlmgauge.cli.flags import StoreClient, json_flag, server_flag
from vlmgauge.cli.output import show
from vlmgauge.core.housekeeping import PruneReport
from vlmgauge.sdk.housekeeping import PruneOptions


@click.command()
@click.option(
    "--older-than-days",
    type=click.FloatRange(min=0),
    metavar="DAYS",
    help="Remove runs that ended at least this long ago.",
)
@click.option(
    "--keep-runs",
    type=click.IntRange(min=0),
    metavar="N",
    help="Remove runs beyond the newest N. With an age too, a run must meet both.",
)
@click.option(
    "--include-unfinished",
    is_flag=True,
    help="Let those two remove failed, cancelled and incomplete runs, which could be resumed.",
)
@click.option(
    "--unused-days",
    type=click.FloatRange(min=0),
    metavar="DAYS",
    help="Remove cached results and checkpoints that have not been used for this long.",
)
@click.option("--dry-run", is_flag=True, help="Show the figures, and remove nothing.")
@json_flag
@server_flag
def prune(json_path: Path | None, server: str | None, **options: Unpack[PruneOptions]) -> None:
    """Show what takes the disk, and free what nothing needs.

    With no age or count, it removes only datasets and images that nothing uses, stalled uploads and
    scratch files. It never removes a baseline, or what a kept run or a monitor needs.
    """
    with StoreClient(server) as client:
        report = client.prune(**options)
    show(_view(report), report.model_dump(mode="json"), json_path)


def _view(report: PruneReport) -> Group:
    table = Table("Kind", box=None, pad_edge=False)
    for heading in ("Count", "Size", "To remove" if report.dry_run else "Removed", "Their size"):
        table.add_column(heading, justify="right")
    for one in report.usage:
        if one.count or one.size_bytes:
            found = f"{one.count:,}", decimal(one.size_bytes)
            table.add_row(one.kind, *found, f"{one.removed:,}", decimal(one.removed_bytes))
    before, after = decimal(report.database_bytes_before), decimal(report.database_bytes_after)
    if report.dry_run:
        ending = f"The database takes {before}. This was a dry run: nothing was removed."
    else:
        ending = f"The database took {before}, and now takes {after}."
    return Group(table, "", *report.notes, ending)
