"""Reads a stored dataset's items and images back."""

from collections.abc import Iterator, Sequence

from vlmgauge.core.items import Item
from vlmgauge.datasets import StoredDataset
from vlmgauge.report.exhibits import Exhibit, Shot
from vlmgauge.sdk.transport import Transport, each_page
from vlmgauge.v1 import dataset_pb2, evaluator_pb2, report_pb2
from vlmgauge.wire.messages import from_message, to_message


def get_dataset(transport: Transport, dataset_id: str) -> StoredDataset:
    request = evaluator_pb2.GetDatasetRequest(id=dataset_id)
    return from_message(transport.call("GetDataset", request, dataset_pb2.Dataset), StoredDataset)


def list_items(transport: Transport, dataset_id: str, asked_by: str = "") -> Iterator[Item]:
    request = report_pb2.ListItemsRequest(id=dataset_id, asked_by=asked_by)
    for page in each_page(transport, "ListItems", request, report_pb2.ListItemsResponse):
        yield from (from_message(item, Item) for item in page.items)


def get_exhibits(
    transport: Transport, run_id: str, shots: Sequence[Shot], shot_bytes: int
) -> list[Exhibit]:
    fields = {"id": run_id, "shots": shots, "shot_bytes": shot_bytes}
    request = to_message(fields, report_pb2.GetExhibitsRequest)
    response = transport.call("GetExhibits", request, report_pb2.GetExhibitsResponse)
    return [from_message(exhibit, Exhibit) for exhibit in response.exhibits]
