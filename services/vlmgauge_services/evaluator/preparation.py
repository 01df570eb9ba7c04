"""Gets a run ready: loads its checkpoint, freezes its answer prefix, and records its provenance."""

import asyncio

from vlmgauge.datasets import dataset_digest
from vlmgauge.errors import ModelError, StateError
from vlmgauge.provenance import Provenance
from vlmgauge.runs import RunSpec
from vlmgauge.v1.corruption_pb2 import Engine
from vlmgauge.v1.model_pb2 import Checkpoint, ModelInfo
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.digests import digest_of
from vlmgauge_services.evaluator.live_run import LiveRun
from vlmgauge_services.evaluator.plan import Plan
from vlmgauge_services.evaluator.questions import probe_request
from vlmgauge_services.evaluator.setup import Setup, model_identity


def checkpoint_of(spec: RunSpec, earlier: Provenance | None = None) -> Checkpoint:
    """The checkpoint as it is now or, given `earlier`, as it was when the run started."""
    return Checkpoint(
        name=spec.model,
        revision=earlier.revision if earlier else spec.revision,
        digest=earlier.weights_digest if earlier else "",
        dtype=spec.dtype,
        processor_options=spec.processor_options,
    )


async def prepare(context: Context, live: LiveRun, plan: Plan) -> Setup:
    spec, earlier = live.spec, live.run.provenance
    live.update(activity=f"Loading {spec.model}")
    model = await context.model.load(checkpoint_of(spec, earlier))
    crowded = next((item for item in plan.items if len(item.images) > 1), None)
    if crowded and not model.takes_several_images:
        raise ModelError(
            f"{spec.model} takes one image at a time, and item {crowded.id!r} has "
            f"{len(crowded.images)}."
        )
    engine = await context.corruption.engine(spec.engine) if plan.conditions else Engine()

    prefix = earlier.answer_prefix if earlier else spec.answer_prefix
    if prefix is None:
        live.update(activity="Finding how the checkpoint starts its answers")
        prefix = await _find_answer_prefix(context, spec, model)

    setup = Setup(spec, model, engine, prefix)
    dataset = await asyncio.to_thread(context.store.datasets.get, spec.dataset)
    provenance = setup.provenance(dataset.name, await asyncio.to_thread(dataset_digest, plan.items))
    if earlier and (changes := _changes(earlier, provenance)):
        raise StateError(
            f"Run {live.run.id} cannot go on, because its later cells would not match its earlier "
            f"ones: {'; '.join(changes)}. Start a new run."
        )
    live.update(provenance=earlier or provenance)
    await live.save()
    return setup


async def _find_answer_prefix(context: Context, spec: RunSpec, model: ModelInfo) -> str:
    key = digest_of(["answer prefix", model_identity(model), spec.prompt])
    known = {} if spec.no_cache else await asyncio.to_thread(context.store.cache.find, [key])
    prefix: str | None = known.get(key)
    if prefix is None:
        request = probe_request(model.checkpoint, spec.prompt)
        prefix = await context.model.find_answer_prefix(request)
    await asyncio.to_thread(context.store.cache.add, {key: prefix})
    return prefix


def _changes(earlier: Provenance, now: Provenance) -> list[str]:
    before, after = (
        one.model_dump(exclude={"libraries"}) | one.libraries for one in (earlier, now)
    )
    # A new vlmgauge alone changes nothing: each part that can has a version of its own.
    names = sorted((before.keys() | after.keys()) - {"vlmgauge"})
    return [
        f"{name} was {before.get(name)!r} and is now {after.get(name)!r}"
        for name in names
        if before.get(name) != after.get(name)
    ]
