"""`vlmgauge cache`."""

import click

from vlmgauge.cli.flags import StoreClient, server_flag


@click.group()
def cache() -> None:
    """Manage the results that runs reuse."""


@cache.command()
@click.option(
    "--unused-days",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="Remove what no run has used for this long. 0 removes everything.",
)
@server_flag
def prune(unused_days: float, server: str | None) -> None:
    """Remove cached results. Runs keep their own cells."""
    with StoreClient(server) as client:
        click.echo(f"Removed {client.prune_cache(unused_days):,} cached results.")
