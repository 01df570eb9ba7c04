"""Starts the services as a child process, for a client that was given no server."""

import json
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from vlmgauge.core.errors import ServiceError, SetupError, error_named
from vlmgauge.core.extras import require_server_extra
from vlmgauge.core.settings import load_settings
from vlmgauge.wire.credentials import Credentials

_STOP_SECONDS = 20
_LOG_BYTES_KEPT = 5_000_000


class EmbeddedStack:
    """`vlmgauge serve` on free loopback ports, with a token that only this process is told.

    It stops when its standard input closes, so it cannot outlive this process, however this
    process ends.
    """

    def __init__(self, services: Sequence[str] = ()) -> None:
        require_server_extra("Running without a server", "Or name a running one with --server.")
        log_path = load_settings().home / "embedded.log"
        try:
            log_path.parent.mkdir(parents=True, exist_ok=True)
            too_long = log_path.exists() and log_path.stat().st_size > _LOG_BYTES_KEPT
            log = log_path.open("wb" if too_long else "ab")
        except OSError as error:
            raise SetupError(f"Cannot use {log_path.parent} as VLMGAUGE_HOME: {error}") from None
        with log:
            self._process = subprocess.Popen(
                # -P keeps modules in the user's working folder from shadowing installed ones.
                [sys.executable, "-P", "-m", "vlmgauge", "serve", "--embedded", *services],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                # Ctrl-C then reaches the caller alone, which stops the services in order.
                start_new_session=True,
            )
        try:
            assert self._process.stdout is not None
            if not (line := self._process.stdout.readline()):
                raise ServiceError(f"The services stopped as they started. See {log_path}.")
            report = json.loads(line)
            if "error" in report:
                raise error_named(report["kind"], f"{report['error']} The log is {log_path}.")
        except BaseException:
            self.close()
            raise
        self.address: str = report["evaluator"]["grpc"]
        self.credentials = Credentials(report["token"])

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            pipe.close()
