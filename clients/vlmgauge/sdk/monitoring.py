"""The client's calls for monitors, and for publishing a run."""

from typing import TYPE_CHECKING

from vlmgauge.core.errors import StateError
from vlmgauge.core.monitors import Monitor, Publication, line_of
from vlmgauge.core.runs import Run
from vlmgauge.sdk.transport import Transport
from vlmgauge.sdk.uploads import send_run
from vlmgauge.v1 import monitoring_pb2 as api
from vlmgauge.wire.messages import from_message, to_message

if TYPE_CHECKING:
    from vlmgauge.sdk.client import Client


def set_monitor(transport: Transport, monitor: Monitor) -> Monitor:
    request = to_message({"monitor": monitor}, api.SetMonitorRequest)
    return from_message(transport.call("SetMonitor", request, api.Monitor), Monitor)


def publish_run(source: "Client", run_id: str, target: Transport) -> Run:
    run = source.get_run(run_id)
    if run.state not in ("succeeded", "stopped_early") or run.finished_at is None:
        raise StateError(f"Run {run.id} is {run.state}, so it has no figures to publish.")
    if not (line := line_of(run)):
        raise StateError(f"Run {run.id} was imported, so it belongs to no model line.")
    publication = Publication(
        line=line, source_run=run.id, finished_at=run.finished_at, comparison=run.comparison
    )
    return send_run(target, source.predictions(run.id), publication)
