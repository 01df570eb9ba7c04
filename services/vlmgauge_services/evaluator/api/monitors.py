"""The evaluator's RPCs for monitors and pinned baselines."""

import asyncio
from typing import Any

from vlmgauge.core.monitors import Monitor
from vlmgauge.core.names import check_lengths
from vlmgauge.core.records import is_endpoint
from vlmgauge.v1 import monitoring_pb2 as api
from vlmgauge.v1 import run_pb2
from vlmgauge.wire.messages import from_message, to_message
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.runs.manager import RunManager
from vlmgauge_services.evaluator.store import Store


class MonitoringRpcs:
    _store: Store
    _manager: RunManager
    _series: SeriesIndex

    async def SetMonitor(self, request: api.SetMonitorRequest, context: Any) -> api.Monitor:
        spec = await self._manager.spec_of(request.monitor.spec)
        monitor = from_message(request.monitor, Monitor)
        check_lengths(policy=monitor.policy)
        # What an endpoint serves can change whatever revision it states, and that is the drift.
        no_cache = spec.no_cache or is_endpoint(spec.model)
        spec = spec.model_copy(update={"line": spec.line or monitor.name, "no_cache": no_cache})
        await self._manager.checked_plan(spec, monitor.policy)
        monitor = monitor.model_copy(update={"spec": spec})
        return to_message(await asyncio.to_thread(self._store.monitors.set, monitor), api.Monitor)

    async def ListMonitors(
        self, request: api.ListMonitorsRequest, context: Any
    ) -> api.ListMonitorsResponse:
        size = min(request.page_size or 50, 500)
        page = await asyncio.to_thread(self._store.monitors.page, size, request.page_token)
        monitors = [stored.monitor for stored in page]
        token = monitors[-1].name if len(page) == size else ""
        fields = {"monitors": monitors, "next_page_token": token}
        return to_message(fields, api.ListMonitorsResponse)

    async def DeleteMonitor(
        self, request: api.DeleteMonitorRequest, context: Any
    ) -> api.DeleteMonitorResponse:
        await asyncio.to_thread(self._store.monitors.delete, request.name)
        return api.DeleteMonitorResponse()

    async def PinRun(self, request: api.PinRunRequest, context: Any) -> run_pb2.Run:
        run = (await asyncio.to_thread(self._store.runs.get, request.id)).run
        await asyncio.to_thread(self._series.pin, run)
        return to_message(run, run_pb2.Run)
