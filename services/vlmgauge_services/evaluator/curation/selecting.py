"""Selects a benchmark from stored datasets: reads the selectors, embeds the pool, and chooses."""

import asyncio
from collections.abc import AsyncIterator

import numpy as np

from vlmgauge.curation.selecting.benchmark import check_selectors, mean_kappa, select_benchmark
from vlmgauge.curation.selecting.pool import Source, check_sources, draw_pool
from vlmgauge.curation.selecting.records import Selector, SelectSpec
from vlmgauge.curation.selecting.selectors import read_selectors
from vlmgauge.v1.selecting_pb2 import SelectItemsRequest, SelectItemsResponse
from vlmgauge.wire.messages import from_message, to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.curation.embeddings import Embedder
from vlmgauge_services.evaluator.runs import results
from vlmgauge_services.evaluator.store import Store

_ITEMS_PER_STEP = 64


async def select_items(
    context: Context, request: SelectItemsRequest
) -> AsyncIterator[SelectItemsResponse]:
    spec = from_message(request.spec, SelectSpec)
    sources = await asyncio.to_thread(_sources, context.store, request)
    yield SelectItemsResponse(activity="Reading the selectors' answers")
    selectors = await asyncio.to_thread(_selectors, context.store, request, sources, spec)
    pool = await asyncio.to_thread(draw_pool, sources, selectors, spec)
    # Refuses a pool in which nothing varies, before the time is spent on embedding it.
    await asyncio.to_thread(mean_kappa, pool, selectors)

    yield SelectItemsResponse(activity="Loading the embedders")
    for_images = await Embedder.open(context, spec.image_embedder, for_images=True)
    for_texts = await Embedder.open(context, spec.text_embedder, for_images=False)
    images, texts = [], []
    for start in range(0, len(pool), _ITEMS_PER_STEP):
        yield SelectItemsResponse(activity=f"Embedding the pool ({start:,}/{len(pool):,})")
        items = [candidate.item for candidate in pool[start : start + _ITEMS_PER_STEP]]
        each = await for_images.images([image for item in items for image in item.images])
        ends = np.cumsum([len(item.images) for item in items])
        images += [own.mean(axis=0) for own in np.split(each, ends[:-1])]
        texts += list(await for_texts.texts([item.question for item in items]))

    benchmark = await asyncio.to_thread(
        select_benchmark, sources, selectors, pool, np.array(images), np.array(texts), spec
    )
    embedders = {one.model.name: one.model.digest for one in (for_images, for_texts)}
    benchmark = benchmark.model_copy(update={"embedders": embedders})
    yield to_message({"benchmark": benchmark}, SelectItemsResponse)


def _sources(store: Store, request: SelectItemsRequest) -> list[Source]:
    sources = [
        Source(store.datasets.get(dataset).name, store.datasets.items(dataset))
        for dataset in request.datasets
    ]
    check_sources(sources)
    return sources


def _selectors(
    store: Store, request: SelectItemsRequest, sources: list[Source], spec: SelectSpec
) -> list[Selector]:
    selectors = [from_message(selector, Selector) for selector in request.selectors]
    for run in request.runs:
        predictions = results.ended_predictions(store, run)
        selectors += read_selectors(run, predictions, sources, skip_incomplete=spec.skip_incomplete)
    check_selectors(sources, selectors)
    return selectors
