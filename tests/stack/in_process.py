"""The three servicers on loopback gRPC, inside the test's own process. Quick to start."""

import tempfile
from contextlib import AsyncExitStack
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry

from tests.stack import background
from tests.stack.fake_model import FakeBackend
from vlmgauge import Client
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import corruption_pb2, evaluator_pb2, model_pb2
from vlmgauge_services.corruption.servicer import CorruptionServicer
from vlmgauge_services.evaluator.api.servicer import EvaluatorServicer
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.model import ModelPeer
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.hosting.grpc_server import serve_grpc
from vlmgauge_services.hosting.rpcs import Rpcs
from vlmgauge_services.model.servicer import ModelServicer

_CONTRACTS = {"model": model_pb2, "corruption": corruption_pb2, "evaluator": evaluator_pb2}


@cache
def _empty_store():
    """Copying a migrated file is far quicker than taking each test's own through every format."""
    with tempfile.TemporaryDirectory() as home:
        Store(Settings(home=home, database_url=None)).close()
        return Path(home, "store.db").read_bytes()


class InProcessStack:
    def __init__(self, **settings):
        self.settings = {"drain_seconds": 1} | settings
        self.backend = FakeBackend()
        self.addresses = {}
        self.rpcs = {}
        self._running = {}
        for name in _CONTRACTS:
            self.start(name)
        self.client = Client(self.addresses["evaluator"])

    def start(self, name, **settings):
        """Start a service, on its old port if it has had one."""
        background.run(self._start(name, settings))

    def stop(self, name):
        background.run(self._running.pop(name).aclose())

    def restart(self, name, **settings):
        self.stop(name)
        self.start(name, **settings)
        if name == "evaluator":
            self.client.close()
            self.client = Client(self.addresses["evaluator"])

    def hold_model(self, after=0):
        """Make the model wait, once it has answered so many more questions."""
        self.backend.close_after = len(self.backend.questions) + after

    def release_model(self):
        self.backend.close_after = None
        background.loop().call_soon_threadsafe(self.backend.open.set)

    def wait_until_held(self, run_id):
        def is_held():
            run = self.client.get_run(run_id)
            assert not run.ended, run
            return self.backend.waiting and run.summary.cells.done

        background.eventually(is_held)

    def close(self):
        self.client.close()
        for name in reversed(_CONTRACTS):
            if name in self._running:
                self.stop(name)

    async def _start(self, name, overrides):
        peers = {f"{peer}_address": self.addresses.get(peer) for peer in ("model", "corruption")}
        settings = Settings(**self.settings | peers | overrides)
        if name == "model":
            servicer = ModelServicer(settings, self.backend)
        elif name == "corruption":
            servicer = CorruptionServicer()
        else:
            if not settings.database_url and not settings.home.exists():
                settings.home.mkdir(parents=True)
                (settings.home / "store.db").write_bytes(_empty_store())
            self.store = Store(settings)
            context = Context(settings, self.store, ModelPeer(settings), CorruptionPeer(settings))
            servicer = EvaluatorServicer(context)
        resources = self._running[name] = AsyncExitStack()
        resources.push_async_callback(servicer.close)
        (contract,) = _CONTRACTS[name].DESCRIPTOR.services_by_name.values()
        port = int(self.addresses.get(name, ":0").rpartition(":")[2])
        rpcs = self.rpcs[name] = Rpcs(contract, servicer, CollectorRegistry(), settings)
        self.addresses[name] = await resources.enter_async_context(
            serve_grpc(rpcs, "127.0.0.1", port, 2**30)
        )
