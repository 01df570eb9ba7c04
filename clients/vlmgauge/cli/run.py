"""`vlmgauge run`."""

from pathlib import Path
from typing import Any

import click

from vlmgauge.cli.flags import CommandClient
from vlmgauge.cli.output import note, show
from vlmgauge.cli.progress import ActivityLines, follow
from vlmgauge.cli.report import report_run
from vlmgauge.cli.run_flags import RunRequest, run_flags
from vlmgauge.cli.tables import forecast_view, summary_view
from vlmgauge.core.errors import StateError
from vlmgauge.core.runs import Run
from vlmgauge.datasets import Dataset
from vlmgauge.sdk.client import Client


@click.command()
@run_flags
def run(request: RunRequest) -> int:
    """Score a checkpoint on a dataset, clean and under corruption."""
    with request.open_dataset() as dataset, CommandClient(request.server) as client:
        if request.dry_run:
            return dry_run(client, request, dataset)
        started = client.create_run(request.model, dataset, **request.options)
        ended, refusal = see_through(client, started, request)
        show_run(ended, request.json_path)
        report_run(client, ended.id, request.report_path)
        publish(client, ended, request)
    ended.raise_for_state()
    if refusal:
        raise refusal
    return 0


def dry_run(client: Client, request: RunRequest, dataset: Dataset | str, **gate: Any) -> int:
    forecast = client.dry_run(
        request.model, dataset, progress=ActivityLines(), **gate, **request.options
    )
    show(forecast_view(forecast), forecast.model_dump(mode="json"), request.json_path)
    return 0


def see_through(client: Client, started: Run, request: RunRequest) -> tuple[Run, StateError | None]:
    """Follow a run to its end, then promote and export it as the flags ask.

    A promotion that is refused is given back, to be raised once the run's own output is written.
    """
    note(f"Run {started.id}: {started.summary.cells.planned:,} cells")
    ended, refusal = follow(client, started.id, request.server), None
    if request.promote_as and _has_passed(ended):
        try:
            ended = promote(client, ended.id, request.promote_as, request.server, unless_moved=True)
        except StateError as error:
            ended, refusal = client.get_run(ended.id), error
            if str(error) not in ended.summary.warnings:
                ended = ended.with_warning(str(error))
    if request.predictions_path and ended.summary.cells.done:
        client.export_run(ended.id, request.predictions_path)
    return ended, refusal


def promote(
    client: Client, run_id: str, name: str, server: str | None, *, unless_moved: bool = False
) -> Run:
    """Raises `StateError` if the run has passed, and yet cannot have the name."""
    promoted = client.promote(run_id, name, unless_moved=unless_moved)
    if not promoted.ended:
        note("Completing the grid before the promotion.")
        promoted = follow(client, promoted.id, server)
        if not _has_passed(promoted):
            note(f"Run {promoted.id} is not the baseline {name!r}.")
            return promoted
        # Nothing changes if it got the name as it ended. If it did not, this raises the reason.
        client.promote(promoted.id, name, unless_moved=True)
    note(f"Run {promoted.id} is now the baseline {name!r}.")
    return promoted


def _has_passed(ended: Run) -> bool:
    is_sound = ended.state in ("succeeded", "stopped_early")
    return is_sound and (ended.comparison is None or ended.comparison.verdict == "pass")


def publish(client: Client, ended: Run, request: RunRequest) -> None:
    """Comes last, so that a server which is down costs none of the run's own output."""
    if (address := request.publish_to) and ended.state in ("succeeded", "stopped_early"):
        copy = client.publish_run(
            ended.id, address, token=request.publish_token, tls_ca=request.publish_tls_ca
        )
        note(f"Published to {address} as {copy.id}.")


def show_run(ended: Run, json_path: Path | None) -> None:
    view = summary_view(ended.summary) if ended.summary.cells.done else None
    show(view, ended.summary.model_dump(mode="json") | run_fields(ended), json_path)


def run_fields(ended: Run) -> dict[str, Any]:
    fields = ended.model_dump(mode="json", include={"state", "provenance", "failure"})
    return {"run": ended.id, **fields}
