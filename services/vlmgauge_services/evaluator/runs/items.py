"""A stored dataset's items, for readers who come back for one image or one page at a time."""

import threading
from collections.abc import Mapping
from itertools import islice

from cachetools import TTLCache, cached

from vlmgauge.core.errors import InputError
from vlmgauge.core.items import Item
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import task_named
from vlmgauge.datasets import rotate_options, select_items
from vlmgauge.v1.report_pb2 import ListItemsRequest, ListItemsResponse
from vlmgauge.wire.messages import to_message
from vlmgauge_services.evaluator.store import Store

_PAGE_SIZE = 1000
_TOKEN_DIGITS = 9


# A dataset's id is a digest of its items, so what is kept here cannot go stale.
@cached(
    TTLCache(2, 120),
    key=lambda store, dataset, spec: (dataset, spec and spec.digest),
    lock=threading.Lock(),
)
def _items(store: Store, dataset: str, spec: RunSpec | None) -> Mapping[str, Item]:
    items = store.datasets.items(store.datasets.get(dataset).id)
    if spec:
        # A run's task may be of a plug-in that has since gone.
        prepare = task_named(spec.task).prepare
        items = [prepare(item) for item in select_items(items, spec.selection, spec.seed)]
        items = list(map(rotate_options, items)) if spec.rotate_options else items
    return {item.id: item for item in items}


def asked_items(store: Store, spec: RunSpec) -> Mapping[str, Item]:
    """By id, as the run asked them. Blocks."""
    return _items(store, spec.dataset, spec)


def list_items(store: Store, request: ListItemsRequest) -> ListItemsResponse:
    dataset, token = store.datasets.get(request.id), request.page_token or "0"
    if not (token.isdecimal() and len(token) <= _TOKEN_DIGITS):
        raise InputError(f"{token!r} is not a page token.")
    spec = store.runs.get(request.asked_by).run.spec if request.asked_by else None
    if request.asked_by and not (spec and spec.dataset == dataset.id):
        raise InputError(f"Run {request.asked_by} is not of the dataset {dataset.id}.")
    items = _items(store, dataset.id, spec)
    end = int(token) + min(request.page_size or _PAGE_SIZE, _PAGE_SIZE)
    page = list(islice(items.values(), int(token), end))
    fields = {"items": page, "next_page_token": str(end) if end < len(items) else ""}
    return to_message(fields, ListItemsResponse)
