import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client import CollectorRegistry
from starlette.responses import HTMLResponse

from tests.hosting.keys import issue
from tests.stack import background
from tests.stack.http import serve_http
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import evaluator_pb2, run_pb2
from vlmgauge_services.hosting.grpc_server import serve_grpc
from vlmgauge_services.hosting.rpcs import Rpcs


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return issue(tmp_path_factory.mktemp("pki"))


class _Servicer:
    """Answers the few RPCs that the tests call, and notes that it was reached."""

    def __init__(self):
        self.calls = []
        self.received = 0
        self.fault = None
        self.open = asyncio.Event()
        self.open.set()

    async def _answer(self, name, response):
        self.calls.append(name)
        await self.open.wait()
        if self.fault:
            raise self.fault
        return response

    async def ListRuns(self, request, context):
        return await self._answer("ListRuns", evaluator_pb2.ListRunsResponse())

    async def DeleteRun(self, request, context):
        return await self._answer("DeleteRun", evaluator_pb2.DeleteRunResponse())

    async def PruneCache(self, request, context):
        return await self._answer("PruneCache", evaluator_pb2.PruneCacheResponse())

    async def ImportRun(self, requests, context):
        async for _ in requests:
            self.received += 1
        return await self._answer("ImportRun", run_pb2.Run())

    async def WatchRun(self, request, context):
        yield evaluator_pb2.WatchRunResponse()
        await asyncio.Event().wait()


async def _page(servicer, request):
    return HTMLResponse("<p>A page</p>")


@asynccontextmanager
async def _hosting(settings):
    contract = evaluator_pb2.DESCRIPTOR.services_by_name["EvaluatorService"]
    registry = CollectorRegistry()
    rpcs = Rpcs(contract, _Servicer(), registry, settings)
    async with (
        serve_http(rpcs, {"/page": _page}, registry) as (url, guard),
        serve_grpc(rpcs, "127.0.0.1", 0, 3000) as address,
    ):
        with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60) as client:
            yield SimpleNamespace(
                grpc=address,
                http=url,
                client=client,
                guard=guard,
                rpcs=rpcs,
                servicer=rpcs.servicer,
            )


@pytest.fixture
def host():
    """Serves a servicer with no logic, behind the real guards, on both protocols."""
    resources = AsyncExitStack()
    yield lambda **settings: background.run(
        resources.enter_async_context(_hosting(Settings(**{"drain_seconds": 1} | settings)))
    )
    background.run(resources.aclose())
