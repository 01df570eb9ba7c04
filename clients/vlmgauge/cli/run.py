"""`vlmgauge run`."""

from pathlib import Path
from typing import Any

import click

from vlmgauge.cli.flags import CommandClient, client_options
from vlmgauge.cli.output import note, show
from vlmgauge.cli.progress import follow
from vlmgauge.cli.report import report_run
from vlmgauge.cli.run_flags import RunRequest, run_flags
from vlmgauge.cli.tables import summary_view
from vlmgauge.core.runs import Run
from vlmgauge.sdk.client import Client


@click.command()
@run_flags
def run(request: RunRequest) -> int:
    """Score a checkpoint on a dataset, clean and under corruption."""
    with request.open_dataset() as dataset, CommandClient(request.server) as client:
        started = client.create_run(request.model, dataset, **request.options)
        ended = see_through(client, started, request)
        show_run(ended, request.json_path)
        report_run(client, ended.id, request.report_path)
        publish(client, ended, request.publish_to)
    ended.raise_for_state()
    return 0


def see_through(client: Client, started: Run, request: RunRequest) -> Run:
    """Follow a run to its end, then promote and export it as the flags ask."""
    note(f"Run {started.id}: {started.summary.cells.planned:,} cells")
    ended = follow(client, started.id, request.server)
    passed = ended.comparison is None or ended.comparison.verdict == "pass"
    if request.promote_as and passed and ended.state in ("succeeded", "stopped_early"):
        ended = promote(client, ended.id, request.promote_as, request.server)
    if request.predictions_path and ended.summary.cells.done:
        client.export_run(ended.id, request.predictions_path)
    return ended


def promote(client: Client, run_id: str, name: str, server: str | None) -> Run:
    promoted = client.promote(run_id, name)
    if not promoted.ended:
        note("Completing the grid before the promotion.")
        promoted = follow(client, promoted.id, server)
    baseline = client.list_baselines().get(name)
    done = baseline is not None and baseline.run_id == promoted.id
    note(f"Run {promoted.id} is {'now' if done else 'not'} the baseline {name!r}.")
    return promoted


def publish(client: Client, ended: Run, address: str | None) -> None:
    """Comes last, so that a server which is down costs none of the run's own output."""
    if address and ended.state in ("succeeded", "stopped_early"):
        credentials = {name: client_options()[name] for name in ("token", "tls_ca")}
        note(
            f"Published to {address} as {client.publish_run(ended.id, address, **credentials).id}."
        )


def show_run(ended: Run, json_path: Path | None) -> None:
    view = summary_view(ended.summary) if ended.summary.cells.done else None
    show(view, ended.summary.model_dump(mode="json") | run_fields(ended), json_path)


def run_fields(ended: Run) -> dict[str, Any]:
    fields = ended.model_dump(mode="json", include={"state", "provenance", "failure"})
    return {"run": ended.id, **fields}
