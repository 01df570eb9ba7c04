"""Sends datasets and runs to the evaluator, in messages of a bounded size."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from google.protobuf.message import Message

from vlmgauge.core.items import Item
from vlmgauge.core.monitors import Publication
from vlmgauge.core.runs import Run
from vlmgauge.datasets import Dataset, ReadReport, StoredDataset
from vlmgauge.predictions import Predictions
from vlmgauge.sdk.transport import Transport
from vlmgauge.v1 import dataset_pb2, evaluator_pb2, results_pb2, run_pb2
from vlmgauge.wire.messages import from_message, to_message

T = TypeVar("T")

_MESSAGE_BYTES = 2_000_000


def send_images(transport: Transport, blobs: Iterable[str], read: Callable[[str], bytes]) -> None:
    """Send those image files that the server lacks."""
    for some in _batches(blobs, len):
        missing = transport.call(
            "FindMissingImages",
            evaluator_pb2.FindMissingImagesRequest(blobs=some),
            evaluator_pb2.FindMissingImagesResponse,
        )
        for files in _batches(map(read, missing.blobs), len):
            transport.call(
                "UploadImages",
                evaluator_pb2.UploadImagesRequest(files=files),
                evaluator_pb2.UploadImagesResponse,
            )


def send_dataset(transport: Transport, dataset: Dataset, items: Sequence[Item]) -> StoredDataset:
    images = {image.blob: image for item in items for image in item.all_images}
    send_images(transport, images, lambda blob: dataset.read_image(images[blob]))
    return send_items(transport, dataset.name, dataset.report, items)


def send_items(
    transport: Transport, name: str, report: ReadReport, items: Sequence[Item]
) -> StoredDataset:
    def requests() -> Iterator[Message]:
        yield evaluator_pb2.CreateDatasetRequest(
            name=name, report=to_message(report, dataset_pb2.ReadReport)
        )
        for batch in _batches((to_message(item, dataset_pb2.Item) for item in items), _size):
            yield evaluator_pb2.CreateDatasetRequest(items=batch)

    stored = transport.send("CreateDataset", requests(), dataset_pb2.Dataset)
    return from_message(stored, StoredDataset)


def send_run(
    transport: Transport, predictions: Predictions, publication: Publication | None = None
) -> Run:
    def requests() -> Iterator[Message]:
        head = {"provenance": predictions.provenance, "counts": predictions.counts}
        yield to_message(head | {"publication": publication}, evaluator_pb2.ImportRunRequest)
        cells = (to_message(cell, results_pb2.Cell) for cell in predictions.cells)
        for batch in _batches(cells, _size):
            yield evaluator_pb2.ImportRunRequest(cells=batch)

    return from_message(transport.send("ImportRun", requests(), run_pb2.Run), Run)


def _size(message: Message) -> int:
    return message.ByteSize()


def _batches(values: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for value in values:
        if batch and size + size_of(value) > _MESSAGE_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(value)
        size += size_of(value)
    if batch:
        yield batch
