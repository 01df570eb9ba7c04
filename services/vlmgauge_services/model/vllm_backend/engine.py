"""An engine's child process: starting it, asking it, and ending all that it started."""

import asyncio
import itertools
import logging
import os
import re
import signal
import socket
import subprocess
import threading
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

from vlmgauge.core.errors import InputError, ModelError, ServiceError, UnavailableError
from vlmgauge_services.model.gauges import BATCH_SIZE
from vlmgauge_services.model.vllm_backend.child import vlmgauge_engine
from vlmgauge_services.model.vllm_backend.child.vlmgauge_engine import Message, receive, send

_log = logging.getLogger(__name__)
_EXCEPTION_LINE = re.compile(r"\b\w+(Error|Exception): .*")
_EXIT_SECONDS = 10
# Engines start one at a time, so one that hangs would hold up all the others for good.
_START_SECONDS = 3600
# vLLM's words for a fault in a process of its own, whose cause is then only in the log.
_CAUSE_IS_LOGGED = "See root cause above"


class Engine:
    """Call `start` once, and `close` whether or not it started."""

    def __init__(self, python: Path, environment: Mapping[str, str]) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [python, vlmgauge_engine.__file__, str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    env=environment,
                    start_new_session=True,
                )
            except OSError as error:
                self._channel.close()
                raise ModelError(f"VLMGAUGE_VLLM_PYTHON cannot be run: {error}") from None
        self._writer: asyncio.StreamWriter | None = None
        self._listening: asyncio.Task[None] | None = None
        self._ids = itertools.count()
        self._inboxes: dict[int, asyncio.Queue[Message | None]] = {}
        self._first_fault = ""
        self._ending = threading.Lock()
        threading.Thread(target=self._relay_log, args=[self._process.stdout], daemon=True).start()

    @property
    def running(self) -> bool:
        return self._listening is not None and not self._listening.done()

    async def start(self, arguments: Mapping[str, object], adapter: Path | None) -> Message:
        """Returns the engine's `device` and `libraries`."""
        reader, self._writer = await asyncio.open_connection(sock=self._channel)
        send(self._writer, {"arguments": dict(arguments), "adapter": adapter and str(adapter)})
        try:
            answer = await asyncio.wait_for(receive(reader), _START_SECONDS)
        except TimeoutError:
            answer = {"failed": f"It gave no answer in {_START_SECONDS} s."}
        if answer is None or "failed" in answer:
            await self.close()
            reason = answer["failed"] if answer else f"It exited with {self._process.returncode}."
            if self._first_fault and (answer is None or _CAUSE_IS_LOGGED in reason):
                reason = self._first_fault
            raise ModelError(f"The engine did not start. {reason}")
        self._first_fault = ""
        self._listening = asyncio.create_task(self._listen(reader))
        return answer

    async def ask(self, request: Message) -> AsyncGenerator[Message, None]:
        """The request's events, up to the one marked `last`. Closing it cancels the request."""
        if self._writer is None or not self.running:
            raise self._stopped()
        key = next(self._ids)
        inbox = self._inboxes[key] = asyncio.Queue()
        event: Message | None = {}
        try:
            send(self._writer, {"id": key, **request})
            while event is not None and "last" not in event:
                if (event := await inbox.get()) is None:
                    raise self._stopped()
                if "refused" in event:
                    raise InputError(event["refused"])
                if "failed" in event:
                    raise ServiceError(f"vLLM failed. {event['failed']}")
                yield event
        finally:
            del self._inboxes[key]
            if event is not None and "last" not in event and not self._writer.is_closing():
                send(self._writer, {"id": key, "cancel": True})

    async def close(self) -> None:
        """When this returns, the engine's memory is free."""
        patience = _EXIT_SECONDS if self.running else 0
        if self._writer:
            self._writer.transport.abort()
        else:
            self._channel.close()
        await asyncio.to_thread(self._end, patience)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        try:
            while (event := await receive(reader)) is not None:
                if "batch" in event:
                    BATCH_SIZE.observe(event["batch"])
                elif inbox := self._inboxes.get(event["id"]):
                    inbox.put_nowait(event)
        finally:
            for inbox in self._inboxes.values():
                inbox.put_nowait(None)

    def _end(self, patience: float) -> None:
        with self._ending:
            if self._process.returncode is not None:
                return
            with suppress(subprocess.TimeoutExpired):
                if patience:
                    self._process.wait(patience)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            if self._process.stdin:
                self._process.stdin.close()

    def _relay_log(self, output: IO[bytes]) -> None:
        with output:
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                fault = _EXCEPTION_LINE.search(line) if "WARNING" not in line else None
                _log.log(logging.WARNING if fault else logging.DEBUG, "vLLM: %s", line)
                if fault and not self._first_fault:
                    self._first_fault = fault[0][:600]

    def _stopped(self) -> UnavailableError:
        return UnavailableError(f"The vLLM engine has stopped. {self._first_fault}".strip())
