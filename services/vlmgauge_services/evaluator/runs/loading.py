"""Gets a run ready: learns what its checkpoint and judges are, and freezes how answers are read."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import BLANK
from vlmgauge.core.errors import ModelError, StateError, VlmgaugeError
from vlmgauge.core.items import Item
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.scorers import DEFAULT_SCORER, VOTES_IGNORED
from vlmgauge.datasets import dataset_digest
from vlmgauge.v1.corruption_pb2 import Engine
from vlmgauge.v1.model_pb2 import ModelInfo
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.judges.measured import kind_of
from vlmgauge_services.evaluator.peers.faults import cell_fault
from vlmgauge_services.evaluator.peers.model import checkpoint_of
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.sweep.deferred_loads import DeferredLoads
from vlmgauge_services.evaluator.sweep.images import VisitImages
from vlmgauge_services.evaluator.sweep.plan import Plan
from vlmgauge_services.evaluator.sweep.quarantine import Quarantine
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun
from vlmgauge_services.evaluator.sweep.steps import Steps
from vlmgauge_services.evaluator.sweep.sweep import Sweep
from vlmgauge_services.evaluator.tasks.answer_prefix import find_reading
from vlmgauge_services.evaluator.tasks.faithfulness import FaithfulnessCheck
from vlmgauge_services.evaluator.tasks.instruments import Instruments
from vlmgauge_services.evaluator.tasks.reading_check import check_reading
from vlmgauge_services.evaluator.tasks.respondent import CellRespondent

_BACKENDS = ("transformers", "vllm")


async def prepare(
    context: Context, progress: RunProgress, plan: Plan, quarantine: Quarantine
) -> Sweep:
    loads = DeferredLoads(context, progress.showing, no_cache=progress.spec.no_cache)
    return await loads.during(_prepare(context, progress, plan, loads, quarantine))


async def _prepare(
    context: Context,
    progress: RunProgress,
    plan: Plan,
    loads: DeferredLoads,
    quarantine: Quarantine,
) -> Sweep:
    spec, earlier = progress.spec, progress.run.provenance
    model = await _load(loads, progress)
    crowded = next((item for item in plan.items if len(item.images) > 1), None)
    if crowded and not model.takes_several_images:
        raise ModelError(
            f"{spec.model} takes one image at a time, and item {crowded.id!r} has "
            f"{len(crowded.images)}."
        )
    engine = await context.corruption.engine(spec.engine) if plan.conditions else Engine()
    plan.check_corruptions(engine.corruptions)

    notices: tuple[str, ...] = ()
    if earlier:
        reading = earlier.answer_prefix, earlier.answer_labels, earlier.thinks
        resolved = ResolvedRun(spec, model, engine, *reading)
    else:
        progress.update(activity="Finding how the checkpoint starts its answers")
        reading = await find_reading(context, loads, spec, model)
        resolved = ResolvedRun(spec, model, engine, *reading)
        progress.update(activity="Checking the reading against the checkpoint's own replies")
        prefix, notices = await check_reading(context, loads, resolved, plan.items, quarantine)
        resolved = replace(resolved, answer_prefix=prefix)

    dataset = await asyncio.to_thread(context.store.datasets.get, spec.dataset)
    provenance = resolved.provenance(
        dataset.name, await asyncio.to_thread(dataset_digest, plan.items)
    )
    if spec.scorer == DEFAULT_SCORER and any(map(_has_votes, plan.items)):
        notices = (*notices, VOTES_IGNORED)
    instruments = None
    if spec.checks_faithfulness:
        progress.update(activity="Preparing the judges")
        kind = kind_of(plan.items[0])
        instruments = await Instruments.open(
            context, spec, loads, on_questions=kind != "persuasion"
        )
        notices = (*notices, *instruments.panel.warnings_for(model.checkpoint.digest))
        judges = {
            "judges": instruments.identity,
            "judge_agreement": instruments.panel.agreement(kind),
        }
        provenance = provenance.model_copy(update=judges)
    notices = (*notices, *await _training_warnings(context, model, plan.items, instruments))
    provenance = provenance.model_copy(
        update={
            "notices": (*provenance.notices, *notices),
            "variants": tuple(sorted(plan.variants)),
        }
    )
    if earlier and (changes := _changes(earlier, provenance)):
        raise StateError(
            f"Run {progress.run.id} cannot go on, because its later cells would not match its "
            f"earlier ones: {'; '.join(changes)}. Start a new run."
        )
    # No cell depends on these, and the summary is worked out by the metrics as they are now.
    latest = {
        "metrics": provenance.metrics,
        "unpinned": provenance.unpinned,
        "rows": dataset.report.rows,
        "left_out": dataset.report.left_out,
    }
    progress.update(provenance=(earlier or provenance).model_copy(update=latest))
    await progress.save()

    async def examine(item: Item, empty: Cell, images: VisitImages, steps: Steps) -> Cell:
        respondent = CellRespondent(context.model, resolved, item, empty, images, steps)
        try:
            cell = await respondent.examined()
        except VlmgaugeError as error:
            return replace(empty, error=cell_fault(error))
        # A report shows the image beside every rationale of persuasion, judged or not.
        if (
            cell.rationale is None
            or cell.unanswered
            or cell.condition == BLANK
            or not (instruments or cell.margin is not None)
        ):
            return cell
        return await FaithfulnessCheck(respondent, cell).checked(instruments)

    run_id = progress.lease.run_id
    return Sweep(context, run_id, plan, resolved, loads, examine, progress.record, quarantine)


async def _load(loads: DeferredLoads, progress: RunProgress) -> ModelInfo:
    earlier = progress.run.provenance
    checkpoint = checkpoint_of(progress.spec, earlier)
    model = await loads.checkpoint(checkpoint)
    # Named only when it must be: a named back end gets a copy of the weights of its own.
    if earlier and earlier.backend != model.backend and earlier.backend in _BACKENDS:
        checkpoint.backend = earlier.backend
        loads.drop()
        model = await loads.checkpoint(checkpoint)
    return model


async def _training_warnings(
    context: Context, model: ModelInfo, items: Sequence[Item], instruments: Instruments | None
) -> list[str]:
    if (trained_on := await context.model.trained_on(model.checkpoint)) is None:
        return ["The model service is too old to say whether the checkpoint trained on the items."]
    judges = instruments.panel.identity if instruments else {}
    return await asyncio.to_thread(list, trained_on.warnings(items, judges))


def _has_votes(item: Item) -> bool:
    return len(set(item.answers)) < len(item.answers)


def _changes(earlier: Provenance, now: Provenance) -> list[str]:
    descriptive = {"libraries", "notices", "metrics", "unpinned", "rows", "left_out"}
    descriptive.add("judge_agreement")
    before, after = (one.model_dump(exclude=descriptive) | one.libraries for one in (earlier, now))
    # A new vlmgauge alone changes nothing: each part that can has a version of its own.
    names = sorted((before.keys() | after.keys()) - {"vlmgauge"})
    return [
        f"{name} was {before.get(name)!r} and is now {after.get(name)!r}"
        for name in names
        if before.get(name) != after.get(name)
    ]
