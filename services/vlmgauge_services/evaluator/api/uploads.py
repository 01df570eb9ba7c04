"""Receives streams: a dataset's file, items whose images are already stored, or a run's cells."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeVar

from google.protobuf.message import Message

from vlmgauge.core.cells import Cell
from vlmgauge.core.errors import DatasetError, InputError, StorageError
from vlmgauge.core.images import stored_size
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.monitors import Publication
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.summary import CellCounts
from vlmgauge.datasets import ReadOptions, ReadReport, StoredDataset, check_items, load_dataset
from vlmgauge.predictions import Predictions
from vlmgauge.v1 import evaluator_pb2 as api
from vlmgauge.wire.messages import from_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.memory import cost_of_decoding
from vlmgauge_services.evaluator.store.datasets import scratch_folder

M = TypeVar("M", bound=Message)

_LONGEST_NAME_BYTES = 200


async def receive_file(
    context: Context, requests: AsyncIterator[api.UploadDatasetRequest]
) -> StoredDataset:
    if (request := await anext(requests, None)) is None:
        raise InputError("The upload is empty.")
    name, options = _plain_name(request.name), from_message(request.options, ReadOptions)
    limit, size = context.settings.max_upload_bytes, 0
    try:
        # In the home, where a prune finds what a killed process leaves.
        (scratch := scratch_folder(context.settings.home)).mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="vlmgauge-upload-", dir=scratch) as folder:
            path = Path(folder, name)
            with await asyncio.to_thread(path.open, "wb") as file:
                while request is not None:
                    size = _within_limit(size + len(request.data), limit)
                    await asyncio.to_thread(file.write, request.data)
                    request = await anext(requests, None)
            return await asyncio.to_thread(_store_file, context, path, options)
    except OSError as error:
        raise StorageError(f"Cannot hold the upload: {error.strerror or error}.") from None


async def receive_image(context: Context, data: bytes) -> ImageRef:
    size = await asyncio.to_thread(stored_size, data, context.settings)
    async with context.memory.holding(cost_of_decoding([size])):
        return await asyncio.to_thread(context.store.images.add, data)


async def receive_items(
    context: Context, requests: AsyncIterator[api.CreateDatasetRequest]
) -> StoredDataset:
    first: api.CreateDatasetRequest | None = None
    items: list[Item] = []
    async for request in _bounded(requests, context.settings.max_upload_bytes):
        first = first or request
        if len(items) + len(request.items) > context.settings.max_items:
            raise DatasetError(f"The dataset has more than {context.settings.max_items:,} items.")
        items += await asyncio.to_thread(_with_stored_images, context, request)
    if first is None or not items:
        raise DatasetError("The dataset has no items.")
    await asyncio.to_thread(check_items, items, context.settings)
    report = from_message(first.report, ReadReport)
    return await asyncio.to_thread(_add_dataset, context, _plain_name(first.name), items, report)


async def receive_predictions(
    context: Context, requests: AsyncIterator[api.ImportRunRequest]
) -> tuple[Predictions, Publication | None]:
    first: api.ImportRunRequest | None = None
    cells: list[Cell] = []
    async for request in _bounded(requests, context.settings.max_upload_bytes):
        first = first or request
        cells += await asyncio.to_thread(list, (from_message(one, Cell) for one in request.cells))
    if first is None or not cells:
        raise InputError("There are no cells to import.")
    predictions = Predictions(
        cells=cells,
        provenance=from_message(first.provenance, Provenance)
        if first.HasField("provenance")
        else None,
        counts=from_message(first.counts, CellCounts) if first.HasField("counts") else None,
    )
    published = first.HasField("publication")
    return predictions, from_message(first.publication, Publication) if published else None


def _store_file(context: Context, path: Path, options: ReadOptions) -> StoredDataset:
    store = context.store
    with load_dataset(path, options, limits=context.settings, confine_to=path.parent) as dataset:
        images = {image.blob: image for item in dataset.items for image in item.all_images}
        for blob in images.keys() - store.images.find(list(images)).keys():
            store.images.add(dataset.read_image(images[blob]), images[blob])
        return _add_dataset(context, dataset.name, dataset.items, dataset.report)


def _add_dataset(
    context: Context, name: str, items: Sequence[Item], report: ReadReport
) -> StoredDataset:
    # Finding the images renews their claims, which a slow upload may have outlasted.
    blobs = {image.blob for item in items for image in item.all_images}
    if len(context.store.images.find(list(blobs))) < len(blobs):
        raise DatasetError(
            "Some images were pruned, since the upload took longer than "
            "VLMGAUGE_PRUNE_GRACE_SECONDS. Upload the dataset again."
        )
    return context.store.datasets.add(name, items, report)


def _with_stored_images(context: Context, request: api.CreateDatasetRequest) -> Sequence[Item]:
    """The sender's word on an image's pixels and size is replaced by what was decoded here."""
    items = [from_message(item, Item) for item in request.items]
    stored = context.store.images.find([image.blob for item in items for image in item.all_images])
    for item in items:
        if missing := [image.blob for image in item.all_images if image.blob not in stored]:
            raise DatasetError(f"Item {item.id!r} names an image that was not uploaded: {missing}.")
    return [item.with_images(stored) for item in items]


async def _bounded(requests: AsyncIterator[M], limit: int) -> AsyncIterator[M]:
    size = 0
    async for request in requests:
        size = _within_limit(size + request.ByteSize(), limit)
        yield request


def _within_limit(size: int, limit: int) -> int:
    if size > limit:
        raise DatasetError(
            f"The upload is larger than {limit:,} bytes (VLMGAUGE_MAX_UPLOAD_BYTES)."
        )
    return size


def _plain_name(name: str) -> str:
    """The last part of a path, which is safe as a file's name."""
    last = PurePosixPath(name.replace("\\", "/")).name
    if not last.isprintable() or len(last.encode()) > _LONGEST_NAME_BYTES:
        raise InputError(f"A dataset's name is printable, and at most {_LONGEST_NAME_BYTES} bytes.")
    return last if last.strip(".") else "dataset"
