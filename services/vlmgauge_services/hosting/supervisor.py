"""Runs services as child processes: starts them, restarts one that dies, and stops them."""

import asyncio
import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any, Self

from vlmgauge.core.errors import ServiceError, VlmgaugeError, error_named
from vlmgauge.core.settings import Settings
from vlmgauge_services.hosting.wiring import PEERS, Wiring

logger = logging.getLogger(__name__)

Addresses = dict[str, str]
"""A service's `grpc` and `http` addresses."""

# What a worker gets to stop in, beyond its drain.
_STOP_SECONDS = 8
_OWN_SETTINGS = (
    "host",
    "write_tokens",
    "read_tokens",
    "token",
    "tls_cert",
    "tls_ca",
    "drain_seconds",
)
_RESTART_PAUSES = (0.0, 1.0, 2.0, 5.0, 10.0)

_NO_TELEMETRY = {
    # BentoML takes no other spelling of true.
    "BENTOML_DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


class _Worker:
    def __init__(self, name: str, module: str, environment: Mapping[str, str]) -> None:
        self.name = name
        self._module = module
        self._environment = environment
        self._settings: dict[str, str] = {}
        self._process: asyncio.subprocess.Process | None = None

    async def spawn(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "vlmgauge_services.hosting.worker", self._module),
            stdin=PIPE,
            stdout=PIPE,
            env=self._environment,
            # Ctrl-C then reaches the supervisor alone, and a worker never dies with a traceback.
            start_new_session=True,
        )

    async def start(self, settings: Mapping[str, str]) -> Addresses:
        assert self._process is not None
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._settings |= settings
        self._process.stdin.write(json.dumps(self._settings).encode() + b"\n")
        if not (line := await self._process.stdout.readline()):
            code = await self._process.wait()
            raise ServiceError(f"The {self.name} service exited with code {code} as it started.")
        report: Addresses = json.loads(line)
        if "error" in report:
            raise error_named(report["kind"], f"The {self.name} service: {report['error']}")
        # A restarted service comes back on the ports that its callers know.
        for protocol, address in report.items():
            variable = f"VLMGAUGE_{self.name}_{protocol}_PORT".upper()
            self._settings[variable] = address.rpartition(":")[2]
        return report

    async def keep_alive(self) -> None:
        while True:
            assert self._process is not None
            code = await self._process.wait()
            logger.warning("The %s service exited with code %s. Restarting it.", self.name, code)
            await self._restart()

    async def _restart(self) -> None:
        for pause in _RESTART_PAUSES:
            await asyncio.sleep(pause)
            await self.spawn()
            try:
                await self.start({})
            except VlmgaugeError as error:
                logger.warning("%s", error)
                await self.stop()
            else:
                return
        raise ServiceError(f"The {self.name} service does not start any more.")

    async def stop(self, drain_seconds: float = 0) -> None:
        if self._process is None:
            return
        with suppress(ProcessLookupError):
            self._process.terminate()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), drain_seconds + _STOP_SECONDS)
            self._process.kill()
        await self._process.wait()


class Supervisor:
    """Runs the services while it is entered. `modules` has their modules, the evaluator's last.

    `settings` are variables for them all. `for_evaluator` says that the caller is their evaluator.
    """

    def __init__(
        self, modules: Mapping[str, str], settings: Mapping[str, str], for_evaluator: bool = False
    ) -> None:
        self.addresses: dict[str, Addresses] = {}
        given: dict[str, Any] = {n: settings.get(f"VLMGAUGE_{n.upper()}") for n in _OWN_SETTINGS}
        self._settings = Settings(**{name: value for name, value in given.items() if value})
        self._folder = tempfile.TemporaryDirectory(prefix="vlmgauge-bentoml-")
        wired = for_evaluator or "evaluator" in modules
        peers = [name for name in PEERS if wired and name in modules]
        self._wiring = Wiring(self._settings, peers, Path(self._folder.name))
        environment = {
            "GRPC_VERBOSITY": "NONE",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "PROMETHEUS_DISABLE_CREATED_SERIES": "true",
            **os.environ,
            **_NO_TELEMETRY,
            **settings,
            # Servers that share a BentoML home clear each other's files.
            "BENTOML_HOME": self._folder.name,
        }
        # `bentoml serve` sets it, and the workers' metrics would pile up there as files.
        environment.pop("PROMETHEUS_MULTIPROC_DIR", None)
        self._workers = [_Worker(name, module, environment) for name, module in modules.items()]

    async def __aenter__(self) -> Self:
        try:
            # All import their libraries at once, and then bind in turn.
            for worker in self._workers:
                await worker.spawn()
            for worker in self._workers:
                self.addresses[worker.name] = await worker.start(
                    self.evaluator_settings()
                    if worker.name == "evaluator"
                    else self._wiring.for_peer(worker.name)
                )
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        with self._folder:
            await asyncio.gather(*(one.stop(self._settings.drain_seconds) for one in self._workers))

    def evaluator_settings(self) -> dict[str, str]:
        return self._wiring.for_evaluator(self.addresses)

    async def keep_alive(self) -> None:
        """Restart the services that die, until cancelled."""
        keepers = [asyncio.create_task(worker.keep_alive()) for worker in self._workers]
        try:
            await asyncio.gather(*keepers)
        finally:
            for keeper in keepers:
                keeper.cancel()
            await asyncio.gather(*keepers, return_exceptions=True)


async def supervise(
    modules: Mapping[str, str],
    settings: Mapping[str, str],
    on_ready: Callable[[dict[str, Addresses]], None],
) -> None:
    """Serve until cancelled."""
    async with Supervisor(modules, settings) as supervisor:
        on_ready(supervisor.addresses)
        await supervisor.keep_alive()
