"""50 clients at once for two minutes: is each answered or cleanly refused, and does memory level?

Half speak gRPC and half HTTP. Each starts small runs and watches, reads, compares and deletes them,
with a wrong token or a bad request now and then. The run queue is too short for them all.
`python -m benchmarks.many_clients SECONDS` runs it for another length.
"""

import json
import random
import secrets
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from PIL.Image import Image

from benchmarks.under_load import PAUSE_WHEN_BUSY_SECONDS, Outcomes, count_unclean, sample_memory
from benchmarks.workloads import FREE_MODEL, examples, photos
from tests.stack.processes import ProcessStack
from vlmgauge import Client
from vlmgauge.core import errors
from vlmgauge_services.hosting import SERVICE_NAMES

CLIENTS = 50
_GRID: dict[str, Any] = {"corruptions": "contrast,gaussian_noise", "severities": [1, 5]}


def measure(seconds: float = 120) -> dict[str, Any]:
    token = secrets.token_hex()
    with (
        tempfile.TemporaryDirectory() as home,
        ProcessStack(
            FREE_MODEL, home=home, write_tokens=token, max_active_runs=16, log_level="WARNING"
        ) as stack,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        with Client(stack.grpc, token=token) as client:
            client.run("free", examples(photos(4, (64, 48))), answer_prefix="", **_GRID)
        processes = {name: stack.process(name) for name in SERVICE_NAMES}
        images = photos(4 * CLIENTS, (64, 48), seed=1)
        users = [
            _User((stack.grpc, stack.http)[n % 2], token, n, images[n::CLIENTS])
            for n in range(CLIENTS)
        ]
        end = time.monotonic() + seconds
        working = [pool.submit(user.work_until, end) for user in users]
        memory = sample_memory(processes, end)
        outcomes = sum((one.result() for one in working), Counter[str]())

    return {
        "outcomes": dict(outcomes),
        "unclean": count_unclean(outcomes),
        "memory_mb_by_quarter": memory,
        "memory_growth": max(quarters[3] / quarters[2] for quarters in memory.values()),
    }


class _User:
    def __init__(self, address: str, token: str, number: int, images: Sequence[Image]) -> None:
        self._client = Client(address, token=token, timeout=60, reconnect_seconds=0)
        self._stranger = Client(address, token=token[::-1], timeout=60)
        self._items = examples(images)
        self._random = random.Random(number)
        self._outcomes = Outcomes()
        self._try = self._outcomes.attempt

    def work_until(self, end: float) -> Counter[str]:
        with self._client, self._stranger:
            dataset = self._try(lambda: self._client.upload_dataset(self._items))
            while dataset is not None and time.monotonic() < end:
                self._one_round(dataset)
        return self._outcomes

    def _one_round(self, dataset: Any) -> None:
        client, seed = self._client, self._random.randrange(2**31)
        if self._random.random() < 0.2:
            self._try(self._stranger.list_runs, errors.AuthenticationError)
            self._try(lambda: client.get_run("none"), errors.NotFoundError)
        run = self._try(
            lambda: client.create_run("free", dataset, answer_prefix="", seed=seed, **_GRID),
            errors.BusyError,
        )
        if run is None:
            time.sleep(PAUSE_WHEN_BUSY_SECONDS)
            return
        self._outcomes["runs completed"] += self._try(lambda: client.wait(run.id)) is not None
        self._try(lambda: client.predictions(run.id))
        self._try(lambda: client.compare(run.id, run.id))
        self._try(client.list_runs)
        self._try(lambda: client.delete_run(run.id))


if __name__ == "__main__":
    print(json.dumps(measure(*map(float, sys.argv[1:])), indent=2))
