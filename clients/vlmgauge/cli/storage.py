"""`vlmgauge cache` and `vlmgauge checkpoint`: what a server keeps beside its runs."""

from pathlib import Path

import click

from vlmgauge.cli.flags import StoreClient, server_flag

_unused_days = click.option(
    "--unused-days",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="Remove what has not been used for this long. 0 removes everything.",
)


@click.group()
def cache() -> None:
    """Manage the results that runs reuse."""


@cache.command()
@_unused_days
@server_flag
def prune(unused_days: float, server: str | None) -> None:
    """Remove cached results. Runs keep their own cells."""
    with StoreClient(server) as client:
        click.echo(f"Removed {client.prune_cache(unused_days):,} cached results.")


@click.group()
def checkpoint() -> None:
    """Manage the checkpoints that have been sent to a server."""


@checkpoint.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@server_flag
def upload(folder: Path, server: str | None) -> None:
    """Send the files that the server lacks, and print the name to use in runs."""
    with StoreClient(server) as client:
        click.echo(client.upload_checkpoint(folder))


@checkpoint.command("prune")
@_unused_days
@server_flag
def prune_uploads(unused_days: float, server: str | None) -> None:
    """Remove uploads. One that a run is using stays, and runs keep their results."""
    with StoreClient(server) as client:
        click.echo(f"Removed {client.prune_checkpoints(unused_days):,} uploaded checkpoints.")
