"""Makes a stored dataset of whatever a caller gives as one: a file, examples or an excerpt."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

from vlmgauge.core.errors import InputError, NotFoundError
from vlmgauge.core.specs import RunSpec, Selection
from vlmgauge.core.tasks import default_task
from vlmgauge.datasets import (
    Dataset,
    Excerpt,
    ReadOptions,
    StoredDataset,
    keep_ids,
    load_dataset,
    read_excerpt,
    select_items,
)
from vlmgauge.sdk.connection import Connection, check_corruptions, check_names
from vlmgauge.sdk.options import READING_KEYWORDS, RunOptions, reading_of
from vlmgauge.sdk.stored_items import get_dataset, list_items
from vlmgauge.sdk.transport import Transport
from vlmgauge.sdk.uploads import send_dataset, send_items

DatasetSource: TypeAlias = str | os.PathLike[str] | Dataset | Iterable[Any]


def upload(
    connection: Connection, source: DatasetSource, options: ReadOptions | None
) -> StoredDataset:
    with opened(source, options) as dataset:
        items = select_items(dataset.items, Selection(), seed=0)
        return send_dataset(connection.transport(), dataset, items)


def with_dataset(
    connection: Connection,
    spec: RunSpec,
    source: DatasetSource | StoredDataset,
    options: RunOptions,
) -> RunSpec:
    """The spec, naming a stored dataset that holds the items which it asks."""
    if connection.is_embedded:
        check_names(spec)
    given = [name for name in READING_KEYWORDS if options.get(name)]
    given += ["ids"] * bool(reading_of(options).ids)
    excerpt = read_excerpt(source)
    if given and (excerpt or isinstance(source, Dataset | StoredDataset)):
        raise InputError(f"The dataset has been read already. Give {given[0]} to its reader.")
    if excerpt and excerpt.dataset:
        source = _store_excerpt(connection.transport(), excerpt, source)
    if isinstance(source, StoredDataset):
        return spec.model_copy(update={"dataset": source.id})
    with opened(source, reading_of(options)) as dataset:
        # The server would decide alike, but a wrong option is refused here before the upload.
        spec = spec.with_task(spec.task or default_task(dataset.items[0]))
        if connection.is_embedded:
            check_corruptions(spec, dataset.items)
        # Selecting here spares the upload of items that the run would not ask.
        items = select_items(dataset.items, spec.selection, spec.seed)
        stored = send_dataset(connection.transport(), dataset, items)
    return spec.model_copy(update={"dataset": stored.id})


def opened(
    source: DatasetSource, options: ReadOptions | None = None
) -> AbstractContextManager[Dataset]:
    """One that the caller opened is the caller's to close."""
    return nullcontext(source) if isinstance(source, Dataset) else load_dataset(source, options)


def _store_excerpt(transport: Transport, excerpt: Excerpt, path: object) -> StoredDataset:
    """The server has the images already."""
    try:
        whole = get_dataset(transport, excerpt.dataset)
    except NotFoundError:
        raise excerpt.without_its_store(path) from None
    items, report = keep_ids(list(list_items(transport, whole.id)), whole.report, excerpt.ids)
    return send_items(transport, whole.name, report, items)
