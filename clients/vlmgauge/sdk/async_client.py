"""The client for asyncio programs."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from vlmgauge.core.runs import Run
from vlmgauge.datasets import StoredDataset
from vlmgauge.sdk.client import Client, PathLike
from vlmgauge.sdk.options import RunOptions
from vlmgauge.sdk.run_dataset import DatasetSource

P = ParamSpec("P")
T = TypeVar("T")


def _in_thread(
    method: Callable[Concatenate[Client, P], T],
) -> "Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]":
    @wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self._client, *args, **kwargs)

    return call


class AsyncClient:
    """`Client`, with every method awaitable.

    Reading datasets and files blocks whatever the transport, so the calls run in threads, and the
    two clients cannot drift apart.

    Examples:
        >>> async with vlmgauge.AsyncClient("127.0.0.1:7400") as client:
        ...     run = await client.run("./candidate", "questions.jsonl")
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        timeout: float = 600.0,
        reconnect_seconds: float = 120.0,
        token: str | None = None,
        tls_ca: PathLike | None = None,
        plugins: Sequence[PathLike] = (),
    ) -> None:
        self._client = Client(
            address,
            timeout=timeout,
            reconnect_seconds=reconnect_seconds,
            token=token,
            tls_ca=tls_ca,
            plugins=plugins,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    close = _in_thread(Client.close)
    upload_dataset = _in_thread(Client.upload_dataset)
    get_dataset = _in_thread(Client.get_dataset)
    upload_checkpoint = _in_thread(Client.upload_checkpoint)
    prune_checkpoints = _in_thread(Client.prune_checkpoints)
    create_run = _in_thread(Client.create_run)
    create_gate = _in_thread(Client.create_gate)
    dry_run = _in_thread(Client.dry_run)
    get_run = _in_thread(Client.get_run)
    list_runs = _in_thread(Client.list_runs)
    cancel_run = _in_thread(Client.cancel_run)
    resume_run = _in_thread(Client.resume_run)
    delete_run = _in_thread(Client.delete_run)
    predictions = _in_thread(Client.predictions)
    export_run = _in_thread(Client.export_run)
    write_report = _in_thread(Client.write_report)
    sample_rationales = _in_thread(Client.sample_rationales)
    export_failures = _in_thread(Client.export_failures)
    import_run = _in_thread(Client.import_run)
    compare = _in_thread(Client.compare)
    leaderboard = _in_thread(Client.leaderboard)
    score = _in_thread(Client.score)
    generate = _in_thread(Client.generate)
    corrupt = _in_thread(Client.corrupt)
    judge = _in_thread(Client.judge)
    check_judges = _in_thread(Client.check_judges)
    select = _in_thread(Client.select)
    write_rationales = _in_thread(Client.write_rationales)
    promote = _in_thread(Client.promote)
    baseline_history = _in_thread(Client.baseline_history)
    roll_back_baseline = _in_thread(Client.roll_back_baseline)
    list_baselines = _in_thread(Client.list_baselines)
    delete_baseline = _in_thread(Client.delete_baseline)
    publish_run = _in_thread(Client.publish_run)
    pin = _in_thread(Client.pin)
    set_monitor = _in_thread(Client.set_monitor)
    list_monitors = _in_thread(Client.list_monitors)
    delete_monitor = _in_thread(Client.delete_monitor)
    prune = _in_thread(Client.prune)
    prune_cache = _in_thread(Client.prune_cache)

    async def watch(self, run_id: str) -> AsyncGenerator[Run]:
        """Yield the run as it changes, and last of all as it ended, whether well or not.

        Examples:
            >>> async for run in client.watch(run.id):
            ...     print(run.summary.cells.done)
        """
        updates = self._client.watch(run_id)
        # A thread of its own, or a few long watches would use up the loop's shared pool.
        thread = ThreadPoolExecutor(1, "vlmgauge-watch")
        try:
            while run := await asyncio.wrap_future(thread.submit(next, updates, None)):
                yield run
        finally:
            thread.submit(updates.close)
            thread.shutdown(wait=False)

    async def wait(self, run_id: str) -> Run:
        """Wait for a run to end. Raises if it failed, was cancelled or is incomplete.

        Examples:
            >>> ended = await client.wait(run.id)
        """
        latest: deque[Run] = deque(maxlen=1)
        async with aclosing(self.watch(run_id)) as updates:
            async for run in updates:
                latest.append(run)
        latest[0].raise_for_state()
        return latest[0]

    async def run(
        self,
        model: PathLike,
        dataset: DatasetSource | StoredDataset,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Score a checkpoint, and wait for the result. It takes what `create_run` does.

        Examples:
            >>> run = await client.run("./candidate", "val.jsonl", corruptions="fog")
        """
        return await self.wait((await self.create_run(model, dataset, **options)).id)
