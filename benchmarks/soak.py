"""100 clients for 30 minutes, while services are killed: is a cell lost, or memory or disk kept?

Half speak gRPC and half HTTP. Each uploads new files, starts runs and gates, and watches, cancels,
resumes, deletes and prunes them. Afterwards a stack that nothing disturbs repeats the work, and
every result must equal its own. The evaluator is killed only in the first third, so that a leak has
the rest of the time to show. VLMGAUGE_SOAK_SECONDS gives another length.
"""

import io
import json
import os
import random
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple

from PIL.PngImagePlugin import PngInfo

from benchmarks.under_load import PAUSE_WHEN_BUSY_SECONDS, Outcomes, count_unclean, sample_memory
from benchmarks.workloads import serving
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import ProcessStack
from tests.stack.samples import picture
from vlmgauge import Client, Example, PruneReport, Run
from vlmgauge.core import errors
from vlmgauge.core.digests import digest_of
from vlmgauge_services.evaluator.housekeeping.tally import size_on_disk
from vlmgauge_services.hosting import SERVICE_NAMES

CLIENTS = 100
_MODEL = "tests.stack.fake_bento"
_GRID: dict[str, Any] = {"corruptions": "contrast,gaussian_noise", "severities": [1, 5]}
_ITEMS = 4
_CELLS = _ITEMS * 5
_SHARED_CASES = 20
# A client has this long to read a run that has ended, before another's prune may take it.
_GRACE_SECONDS = 90
_EVERYTHING: dict[str, Any] = {"older_than_days": 0, "unused_days": 0, "include_unfinished": True}
# From the moment a new evaluator has its port until every client has reached it.
_RECONNECT_SECONDS = 15


class Case(NamedTuple):
    """All that decides a result. The number gives the pixels and the seed."""

    number: int
    is_gate: bool


def measure() -> dict[str, Any]:
    seconds = float(os.environ.get("VLMGAUGE_SOAK_SECONDS", 1800))
    with tempfile.TemporaryDirectory() as folder:
        home, work = Path(folder, "home"), _Work(Path(folder))
        settings = {"home": home, "prune_grace_seconds": _GRACE_SECONDS, "log_level": "ERROR"}
        with ProcessStack(_MODEL, **settings) as stack, Client(stack.grpc) as client:
            empty = _disk_left(client, home)
            shipped = client.wait(work.start(client, first := Case(0, is_gate=False)).id)
            client.promote(shipped.id, "shipped")
            users, figures = _soak(stack, work, seconds)
            ended, before = time.monotonic(), size_on_disk([home])
            results = [one for user in users for one in user.results]
            results.append((first, work.result(client, client.get_run("shipped"))))
            stuck = sum(not run.ended for run in client.list_runs())
            client.delete_baseline("shipped")
            expected = _undisturbed(work, {case for case, _ in results})
            time.sleep(max(0, ended + _GRACE_SECONDS - time.monotonic()))
            left = _disk_left(client, home)
    outcomes = sum((user.outcomes for user in users), Counter[str]())
    return figures | {
        "outcomes": dict(outcomes),
        "unclean": count_unclean(outcomes),
        "runs_checked": len(results),
        "runs_wrong": sum(result != expected[case] for case, result in results),
        "runs_lost": outcomes["runs lost"] + stuck,
        "pruned_meanwhile": dict(sum((user.pruned for user in users), Counter[str]())),
        "disk_mb": {"at first": empty / 1e6, "at the end": before / 1e6, "pruned": left / 1e6},
        "disk_left_mb": (left - empty) / 1e6,
    }


def _soak(
    stack: ProcessStack, work: "_Work", seconds: float
) -> tuple[list["_User"], dict[str, Any]]:
    killer, end = _Killer(stack, pause=min(seconds / 12, 30)), time.monotonic() + seconds
    users = [_User((stack.grpc, stack.http)[n % 2], n, work, killer) for n in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        working = [pool.submit(user.work_until, end) for user in users]
        killer.kill_until(SERVICE_NAMES, end - seconds * 2 / 3)
        working.append(pool.submit(killer.kill_until, ("model", "corruption"), end))
        quarters = sample_memory({"evaluator": stack.process("evaluator")}, end)["evaluator"]
        for one in working:
            one.result()
    return users, {
        "kills": dict(killer.kills),
        # A run that is passed over for others shows as one long `wait`.
        "slowest_call_seconds": dict(reduce(or_, (user.slowest for user in users))),
        "evaluator_mb_by_quarter": quarters,
        # In the first quarter, the last evaluator is still warming up.
        "memory_growth": quarters[3] / quarters[1],
    }


def _undisturbed(work: "_Work", cases: set[Case]) -> dict[Case, str]:
    with serving(_MODEL) as (_, client), ThreadPoolExecutor(8) as pool:

        def result(case: Case) -> tuple[Case, str]:
            run = client.wait(work.start(client, case, no_cache=True).id)
            if (count := len(client.predictions(run.id).cells)) != _CELLS:
                raise RuntimeError(f"An undisturbed run has {count} cells, and not {_CELLS}.")
            return case, work.result(client, run)

        return dict(pool.map(result, cases))


def _disk_left(client: Client, home: Path) -> int:
    client.prune(**_EVERYTHING)
    return size_on_disk([home])


class _Work:
    def __init__(self, folder: Path) -> None:
        self._baseline = write_checkpoint(folder / "baseline", seed=1)
        self._candidate = write_checkpoint(folder / "candidate", seed=2)

    def start(self, client: Client, case: Case, files: str = "", **options: Any) -> Run:
        """`files` makes new image files of the same pixels, and so a new dataset."""
        items = [self._item(case.number, position, files) for position in range(_ITEMS)]
        options |= _GRID | {"seed": case.number}
        if case.is_gate:
            return client.create_gate(self._baseline, self._candidate, items, **options)
        return client.create_run(self._candidate, items, **options)

    def result(self, client: Client, run: Run) -> str:
        """A digest of the run's figures, verdict and cells, and of its baseline's cells."""
        sides = [client.predictions(one).cells for one in (run.id, run.baseline_run) if one]
        verdict = run.comparison and run.comparison.verdict
        return digest_of([repr(run.summary.metrics), verdict, repr(sides)])

    def _item(self, number: int, position: int, files: str) -> Example:
        file, note = io.BytesIO(), PngInfo()
        note.add_text("files", files)
        picture(number * _ITEMS + position, (64, 48)).save(file, "PNG", pnginfo=note)
        options = ["right", "second", "third"]
        return Example(
            id=f"q{position}", image=file.getvalue(), question="Which?", options=options, answer="A"
        )


class _Killer:
    def __init__(self, stack: ProcessStack, pause: float) -> None:
        self._stack = stack
        self._pause = pause
        self.kills = Counter[str]()
        self.evaluator_back_at = 0.0
        """A call that began before this may fairly find no evaluator."""
        self._random = random.Random(0)

    def kill_until(self, names: Sequence[str], end: float) -> None:
        for name in self._turns(names):
            time.sleep(self._random.uniform(0.5, 1.5) * self._pause)
            # A short soak, too, kills each of them.
            if time.monotonic() > end and all(self.kills[one] for one in names):
                return
            self._kill(name)

    def _kill(self, name: str) -> None:
        process = self._stack.process(name)
        if name == "evaluator":
            self.evaluator_back_at = float("inf")
        process.kill()
        self.kills[name] += 1
        if name == "evaluator":
            eventually(lambda: not process.is_running())
            self._stack.process(name)
            self.evaluator_back_at = time.monotonic() + _RECONNECT_SECONDS

    def _turns(self, names: Sequence[str]) -> Iterator[str]:
        """In a random order, in which each has its turn before any has another."""
        while True:
            yield from self._random.sample(names, len(names))


class _User:
    def __init__(self, address: str, number: int, work: _Work, killer: _Killer) -> None:
        self._client = Client(address)
        self._random = random.Random(number)
        self._work = work
        self._killer = killer
        self.outcomes = Outcomes()
        self.pruned = Counter[str]()
        self.slowest: Any = Counter()
        """Seconds, by the name of the call."""
        self.results: list[tuple[Case, str]] = []

    def work_until(self, end: float) -> None:
        with self._client:
            while time.monotonic() < end:
                self._one_round()
                if self._chance(0.05):
                    self._prune()

    def _one_round(self) -> None:
        client, name = self._client, uuid.uuid4().hex
        # Most cases are shared, so that clients meet in the cache and on the same images.
        number = self._random.randrange(2**28 if self._chance(0.1) else _SHARED_CASES)
        case, files = Case(number, self._chance(0.3)), name if self._chance(0.7) else ""
        options = {"request_id": name, "no_cache": self._chance(0.5)}
        if not (run := self._call(partial(self._work.start, client, case, files, **options))):
            return
        if self._chance(0.25):
            time.sleep(self._random.random())
            self._call(partial(client.cancel_run, run.id))
            if self._chance(0.3):
                self.outcomes["runs left cancelled"] += 1
                return
            self._call(partial(client.resume_run, run.id))
            self.outcomes["runs resumed"] += 1
        ended = self._call(partial(client.wait, run.id))
        if result := ended and self._call(partial(self._work.result, client, ended)):
            self.results.append((case, result))
        else:
            self.outcomes["runs lost"] += 1
        if self._chance(0.5):
            self._call(partial(client.delete_run, run.id), on_retry=errors.NotFoundError)

    def _prune(self) -> None:
        rules = _EVERYTHING | {"keep_runs": 50, "dry_run": self._chance(0.2)}
        report: PruneReport | None = self._call(partial(self._client.prune, **rules))
        if report and not report.dry_run:
            self.pruned.update(report.removed)

    def _call(self, call: partial[Any], on_retry: type[Exception] | None = None) -> Any:
        """Tries again while the evaluator is full, or has just been killed.

        `on_retry` is the error which shows that a try whose answer was lost had worked.
        """

        def persistently() -> Any:
            was_cut = False
            while True:
                began = time.monotonic()
                try:
                    return call()
                except errors.BusyError:
                    self.outcomes["tried again: busy"] += 1
                except errors.UnavailableError:
                    if began > self._killer.evaluator_back_at:
                        raise
                    self.outcomes["tried again: killed"] += 1
                    was_cut = True
                except errors.VlmgaugeError as error:
                    if was_cut and type(error) is on_retry:
                        return None
                    raise
                finally:
                    self.slowest |= {call.func.__name__: round(time.monotonic() - began, 1)}
                time.sleep(PAUSE_WHEN_BUSY_SECONDS * self._random.uniform(1, 20))

        return self.outcomes.attempt(persistently)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
