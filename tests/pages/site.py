"""An evaluator's pages, served from the test's own process so that it can hold the model."""

from contextlib import AsyncExitStack
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry

from tests.stack import background
from tests.stack.http import serve_http
from tests.stack.in_process import InProcessStack
from vlmgauge_services.evaluator.pages import PAGES
from vlmgauge_services.evaluator.store.runs import new_run


class Site(InProcessStack):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.url, self.registry = ":0", CollectorRegistry()
        self._http = AsyncExitStack()
        self.start_http()

    def start_http(self):
        port = int(self.url.rpartition(":")[2])
        serving = serve_http(self.rpcs["evaluator"], PAGES, self.registry, port)
        self.url, _ = background.run(self._http.enter_async_context(serving))

    def stop_http(self):
        background.run(self._http.aclose())

    def close(self):
        self.stop_http()
        self.release_model()
        super().close()

    def store_copy(self, run, line="main", **checkpoint):
        """A run with the figures of `run` and no cells, as if from another checkpoint."""
        asked = {name: value for name, value in checkpoint.items() if name != "weights_digest"}
        copy = new_run(
            state="succeeded",
            spec=run.spec.model_copy(update=asked | {"line": line}),
            provenance=run.provenance.model_copy(update=checkpoint),
            summary=run.summary,
            finished_at=datetime.now(UTC),
        )
        self.store.runs.create_ended(copy, [], copy.id)
        return copy
