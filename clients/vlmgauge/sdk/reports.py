"""Fetches what a report shows of a stored run."""

from collections.abc import Sequence

from vlmgauge.report.exhibits import Exhibit, Shot
from vlmgauge.sdk.transport import Transport
from vlmgauge.v1 import report_pb2
from vlmgauge.wire.messages import from_message, to_message


def fetch_exhibits(
    transport: Transport, run_id: str, shots: Sequence[Shot], shot_bytes: int
) -> list[Exhibit]:
    fields = {"id": run_id, "shots": shots, "shot_bytes": shot_bytes}
    request = to_message(fields, report_pb2.GetExhibitsRequest)
    response = transport.call("GetExhibits", request, report_pb2.GetExhibitsResponse)
    return [from_message(exhibit, Exhibit) for exhibit in response.exhibits]
