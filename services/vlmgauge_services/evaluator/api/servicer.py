"""The evaluator's RPCs: messages in, plain calls, messages out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry

from vlmgauge.core.errors import InputError
from vlmgauge.core.housekeeping import PruneRules
from vlmgauge.core.runs import Run
from vlmgauge.core.verdicts import Policy
from vlmgauge.report.exhibits import Shot
from vlmgauge.v1 import (
    comparison_pb2,
    dataset_pb2,
    housekeeping_pb2,
    judge_check_pb2,
    report_pb2,
    run_pb2,
)
from vlmgauge.v1 import evaluator_pb2 as api
from vlmgauge.v1.evaluator_pb2_grpc import EvaluatorServiceServicer
from vlmgauge.wire.messages import from_message, to_message
from vlmgauge_services.evaluator.api import single_image, uploads
from vlmgauge_services.evaluator.api.checkpoints import CheckpointRpcs
from vlmgauge_services.evaluator.api.housekeeping import Housekeeper
from vlmgauge_services.evaluator.api.judging import check_judges, judge_rationales
from vlmgauge_services.evaluator.api.monitors import MonitoringRpcs
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.curation.embeddings import embed_texts
from vlmgauge_services.evaluator.curation.selecting import select_items
from vlmgauge_services.evaluator.curation.teaching import write_rationales
from vlmgauge_services.evaluator.monitoring.gauges import OperationGauges, QualityGauges
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.pages import Site
from vlmgauge_services.evaluator.runs import results
from vlmgauge_services.evaluator.runs.active import ActiveRuns
from vlmgauge_services.evaluator.runs.dry_run import dry_run
from vlmgauge_services.evaluator.runs.exhibits import find_exhibits, find_image
from vlmgauge_services.evaluator.runs.items import list_items
from vlmgauge_services.evaluator.runs.manager import RunManager
from vlmgauge_services.evaluator.runs.results import import_run
from vlmgauge_services.evaluator.runs.scheduler import Scheduler
from vlmgauge_services.evaluator.store.clock import SECONDS_PER_DAY


class EvaluatorServicer(CheckpointRpcs, MonitoringRpcs, EvaluatorServiceServicer):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._active = ActiveRuns(context)
        self._series = SeriesIndex(self._store)
        self._manager = RunManager(context, self._active, self._series)
        # An embedded stack ends with its command, and would cut a monitor's run short.
        scheduler = Scheduler(context, self._manager, self._series)
        self._housekeeper = Housekeeper(context, self._series)
        schedules = (scheduler.run, self._housekeeper.prune_on_schedule)
        self._scheduled = (
            [] if context.settings.embedded else [asyncio.create_task(run()) for run in schedules]
        )
        self.site = Site(context, self._active)

    def export_gauges(self, registry: CollectorRegistry) -> None:
        max_series = self._context.settings.max_series
        registry.register(QualityGauges(self._store, self._series, max_series))
        registry.register(OperationGauges(self._store, lambda: self._active.active_runs))

    async def close(self) -> None:
        for task in self._scheduled:
            task.cancel()
        await asyncio.gather(*self._scheduled, return_exceptions=True)
        await self._active.close()
        await self._context.close()

    async def UploadDataset(self, request_iterator: Any, context: Any) -> dataset_pb2.Dataset:
        dataset = await uploads.receive_file(self._context, aiter(request_iterator))
        return to_message(dataset, dataset_pb2.Dataset)

    async def FindMissingImages(
        self, request: api.FindMissingImagesRequest, context: Any
    ) -> api.FindMissingImagesResponse:
        stored = await asyncio.to_thread(self._store.images.find, request.blobs)
        return api.FindMissingImagesResponse(blobs=[b for b in request.blobs if b not in stored])

    async def UploadImages(
        self, request: api.UploadImagesRequest, context: Any
    ) -> api.UploadImagesResponse:
        images = [await uploads.receive_image(self._context, file) for file in request.files]
        return to_message({"images": images}, api.UploadImagesResponse)

    async def CreateDataset(self, request_iterator: Any, context: Any) -> dataset_pb2.Dataset:
        dataset = await uploads.receive_items(self._context, aiter(request_iterator))
        return to_message(dataset, dataset_pb2.Dataset)

    async def GetDataset(self, request: api.GetDatasetRequest, context: Any) -> dataset_pb2.Dataset:
        dataset = await asyncio.to_thread(self._store.datasets.get, request.id)
        return to_message(dataset, dataset_pb2.Dataset)

    async def ListItems(
        self, request: report_pb2.ListItemsRequest, context: Any
    ) -> report_pb2.ListItemsResponse:
        return await asyncio.to_thread(list_items, self._store, request)

    async def CreateRun(self, request: api.CreateRunRequest, context: Any) -> run_pb2.Run:
        await self._housekeeper.claim(request)
        spec = await self._manager.spec_of(request.spec)
        create = partial(self._manager.create, spec, request.request_id, request.resume)
        return _run(await self._housekeeper.claimed_run(create))

    def DryRun(self, request: api.DryRunRequest, context: Any) -> AsyncIterator[api.DryRunResponse]:
        return self._housekeeper.claiming(request, self._dry_run(request))

    async def _dry_run(self, request: api.DryRunRequest) -> AsyncIterator[api.DryRunResponse]:
        spec = await self._manager.spec_of(request.spec)
        with self._active.room():
            plan = await self._manager.checked_plan(spec, spec.gate.policy if spec.gate else None)
            async with aclosing(dry_run(self._context, spec, plan, request.promote_as)) as events:
                async for event in events:
                    field = "activity" if isinstance(event, str) else "forecast"
                    yield to_message({field: event}, api.DryRunResponse)

    async def GetRun(self, request: api.GetRunRequest, context: Any) -> run_pb2.Run:
        return _run(await self._active.get(request.id))

    async def WatchRun(
        self, request: api.WatchRunRequest, context: Any
    ) -> AsyncIterator[api.WatchRunResponse]:
        async for run in self._active.watch(request.id):
            yield api.WatchRunResponse(run=_run(run), last=run.ended)

    async def ListRuns(self, request: api.ListRunsRequest, context: Any) -> api.ListRunsResponse:
        size = min(request.page_size or 50, 500)
        runs, token = await asyncio.to_thread(self._store.runs.page, size, request.page_token)
        return api.ListRunsResponse(
            runs=[_run(self._active.find(run.id) or run) for run in runs], next_page_token=token
        )

    async def CancelRun(self, request: api.CancelRunRequest, context: Any) -> run_pb2.Run:
        # Shielded, here and below, so that a caller who hangs up leaves no change half made.
        return _run(await asyncio.shield(self._manager.cancel(request.id)))

    async def ResumeRun(self, request: api.ResumeRunRequest, context: Any) -> run_pb2.Run:
        # Here and below, a full evaluator may refuse, and the caller will ask again.
        await self._housekeeper.claim(request)
        return _run(await asyncio.shield(self._manager.resume(request.id)))

    async def PromoteRun(self, request: api.PromoteRunRequest, context: Any) -> run_pb2.Run:
        await self._housekeeper.claim(request)
        promoting = self._manager.promote(request.id, request.name, request.unless_moved)
        return _run(await asyncio.shield(promoting))

    async def DeleteRun(self, request: api.DeleteRunRequest, context: Any) -> api.DeleteRunResponse:
        await self._manager.delete(request.id)
        return api.DeleteRunResponse()

    async def ListCells(self, request: api.ListCellsRequest, context: Any) -> api.ListCellsResponse:
        def page() -> api.ListCellsResponse:
            run_id, size = self._store.runs.get(request.id).run.id, request.page_size or 1000
            cells, token = self._store.cells.page(run_id, min(size, 5000), request.page_token)
            return to_message({"cells": cells, "next_page_token": token}, api.ListCellsResponse)

        return await asyncio.to_thread(page)

    async def GetExhibits(
        self, request: report_pb2.GetExhibitsRequest, context: Any
    ) -> report_pb2.GetExhibitsResponse:
        shots = [from_message(shot, Shot) for shot in request.shots]
        exhibits = await find_exhibits(self._context, request.id, shots, request.shot_bytes)
        return to_message({"exhibits": exhibits}, report_pb2.GetExhibitsResponse)

    async def GetShotImage(
        self, request: report_pb2.GetShotImageRequest, context: Any
    ) -> report_pb2.ShotImage:
        shot = from_message(request.shot, Shot)
        return await find_image(self._context, request.id, shot, request.image)

    async def ImportRun(self, request_iterator: Any, context: Any) -> run_pb2.Run:
        received = await uploads.receive_predictions(self._context, aiter(request_iterator))
        store = partial(asyncio.to_thread, import_run, self._store, *received)
        return _run(await self._housekeeper.claimed_run(store))

    async def CompareRuns(
        self, request: api.CompareRunsRequest, context: Any
    ) -> comparison_pb2.Comparison:
        comparison = await asyncio.to_thread(
            results.compare_runs,
            self._store,
            request.baseline,
            request.candidate,
            from_message(request.policy, Policy),
            request.early_stop,
            request.seed,
        )
        return to_message(comparison, comparison_pb2.Comparison)

    async def RankRuns(
        self, request: api.RankRunsRequest, context: Any
    ) -> comparison_pb2.Leaderboard:
        board = await asyncio.to_thread(results.rank_runs, self._store, request.runs, request.seed)
        return to_message(board, comparison_pb2.Leaderboard)

    async def ScoreImage(self, request: Any, context: Any) -> Any:
        # Each of these three takes a run's place, which bounds the images that are held at once.
        with self._active.room():
            return await single_image.score_image(self._context, request)

    async def GenerateReply(self, request: Any, context: Any) -> Any:
        with self._active.room():
            return await single_image.generate_reply(self._context, request)

    async def CorruptImage(self, request: Any, context: Any) -> Any:
        with self._active.room():
            return await single_image.corrupt_image(self._context, request)

    def JudgeRationales(
        self, request: judge_check_pb2.JudgeRationalesRequest, context: Any
    ) -> AsyncIterator[judge_check_pb2.JudgeRationalesResponse]:
        return self._housekeeper.claiming(request, judge_rationales(self._context, request))

    def CheckJudges(
        self, request: judge_check_pb2.CheckJudgesRequest, context: Any
    ) -> AsyncIterator[judge_check_pb2.CheckJudgesResponse]:
        return self._housekeeper.claiming(request, check_judges(self._context, request))

    def SelectItems(self, request: Any, context: Any) -> AsyncIterator[Any]:
        return self._housekeeper.claiming(request, select_items(self._context, request))

    def WriteRationales(self, request: Any, context: Any) -> AsyncIterator[Any]:
        return self._housekeeper.claiming(request, write_rationales(self._context, request))

    async def EmbedTexts(self, request: Any, context: Any) -> Any:
        return await embed_texts(self._context, request)

    async def ListBaselines(
        self, request: api.ListBaselinesRequest, context: Any
    ) -> api.ListBaselinesResponse:
        size = min(request.page_size or 50, 500)
        page = await asyncio.to_thread(self._store.baselines.page, size, request.page_token)
        token = page[-1].name if len(page) == size else ""
        return to_message({"baselines": page, "next_page_token": token}, api.ListBaselinesResponse)

    async def ListPromotions(
        self, request: api.ListPromotionsRequest, context: Any
    ) -> api.ListPromotionsResponse:
        size, history = min(request.page_size or 50, 500), self._store.baselines.history
        page, token = await asyncio.to_thread(history, request.name, size, request.page_token)
        return to_message(
            {"promotions": page, "next_page_token": token}, api.ListPromotionsResponse
        )

    async def RollBackBaseline(
        self, request: api.RollBackBaselineRequest, context: Any
    ) -> run_pb2.Baseline:
        roll_back = self._store.baselines.roll_back
        baseline = await asyncio.to_thread(roll_back, request.name, request.from_run)
        return to_message(baseline, run_pb2.Baseline)

    async def DeleteBaseline(
        self, request: api.DeleteBaselineRequest, context: Any
    ) -> api.DeleteBaselineResponse:
        await asyncio.to_thread(self._store.baselines.delete, request.name)
        return api.DeleteBaselineResponse()

    async def SetMonitor(self, request: Any, context: Any) -> Any:
        await self._housekeeper.claim(request)
        return await super().SetMonitor(request, context)

    async def PruneStore(
        self, request: housekeeping_pb2.PruneStoreRequest, context: Any
    ) -> housekeeping_pb2.PruneReport:
        report = await asyncio.shield(self._housekeeper.prune(from_message(request, PruneRules)))
        return to_message(report, housekeeping_pb2.PruneReport)

    async def PruneCache(
        self, request: api.PruneCacheRequest, context: Any
    ) -> api.PruneCacheResponse:
        if not request.unused_days >= 0:
            raise InputError("unused_days must be 0 or more.")
        seconds = request.unused_days * SECONDS_PER_DAY
        return api.PruneCacheResponse(
            removed=await asyncio.to_thread(self._store.cache.prune, seconds)
        )


def _run(run: Run) -> run_pb2.Run:
    return to_message(run, run_pb2.Run)
