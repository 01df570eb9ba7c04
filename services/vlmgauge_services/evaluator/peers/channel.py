"""A channel to all replicas of a service, and calls that outlast an outage of them all."""

import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from typing import Any, TypeVar

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception_type,
    wait_random_exponential,
)

from vlmgauge.core.errors import BusyError, DeadlineError, UnavailableError
from vlmgauge.core.settings import Settings
from vlmgauge.wire.channels import open_peer_channel
from vlmgauge.wire.status import KIND_METADATA, translate_rpc_error
from vlmgauge_services.evaluator.budget import Budget
from vlmgauge_services.evaluator.peers.crashes import STRIKES, Suspect, current_suspect
from vlmgauge_services.hosting.rpcs import DIRECT, Rpcs

logger = logging.getLogger(__name__)

T = TypeVar("T")

# gRPC retries only a request that fits its buffer, and the default holds no image.
_RETRY_BUFFER_BYTES = 64 * 2**20
# When a replica dies, every call in flight on it breaks. One that has broken this often is then
# sent alone, which shows whether it is the cause.
_BREAKS_IN_COMPANY = 2
# More calls than can ever be in flight. One that must be alone takes all the turns.
_ALL_TURNS = 2**30


class _DirectStub:
    """A service in this process, called as its gRPC stub would be. No network needs a deadline."""

    def __init__(self, service: Rpcs) -> None:
        self._service = service

    def __getattr__(self, method: str) -> Callable[..., Any]:
        streams = self._service.service.methods_by_name[method].server_streaming
        call = self._service.stream if streams else self._service.call
        return lambda request, timeout=None: call(method, request, DIRECT)


class Peer(ABC):
    def __init__(
        self,
        name: str,
        contract: ServiceDescriptor,
        stub_type: Callable[[grpc.aio.Channel], Any],
        settings: Settings,
        direct: Rpcs | None,
        *,
        may_crash: Collection[str] = (),
    ) -> None:
        """`direct` is the service itself, if it is in this process.

        `may_crash` names RPCs that can kill a replica, which gRPC must not pass round.
        """
        port = getattr(settings, f"{name}_grpc_port")
        address = getattr(settings, f"{name}_address") or f"127.0.0.1:{port}"
        self._name = f"the {name} service at {address}"
        self._patience = settings.peer_patience_seconds
        self._deadline = settings.call_deadline_seconds
        self._channel: grpc.aio.Channel | None = None
        if direct is None:
            self._channel = open_peer_channel(address, settings, _balancing(contract, may_crash))
        self._stub = _DirectStub(direct) if direct else stub_type(self._channel)  # type: ignore[arg-type]
        self._kind = name
        self._down = False
        self._turns = Budget(_ALL_TURNS)
        self._strikes = 0

    @abstractmethod
    async def _ping(self) -> object:
        """A call that costs the service next to nothing."""

    async def wait_until_up(self) -> None:
        await self._retrying(self._ping)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    @property
    def _is_connected(self) -> bool:
        return not self._channel or self._channel.get_state() == grpc.ChannelConnectivity.READY

    @property
    def trouble(self) -> str | None:
        """Words for a watcher, while the peer does not answer."""
        return f"Waiting for {self._name}" if self._down else None

    async def call(self, rpc: str, request: Any, *, timeout: float | None = None) -> Any:  # noqa: ASYNC109
        """Any unary RPC. If `timeout` passes, it raises `DeadlineError` and is not tried again."""
        method = getattr(self._stub, rpc)
        return await self._guarded(
            lambda: self._within(timeout, lambda seconds: method(request, timeout=seconds))
        )

    async def _guarded(
        self,
        send: Callable[[], Awaitable[T]],
        get_ready: Callable[[], Awaitable[object]] | None = None,
    ) -> T:
        """Outlasts outages, but raises `CrashError` if the call itself keeps causing them.

        Before the call is sent alone, `get_ready` shows that the service is up and able to take it.
        """
        breaks, suspect = 0, current_suspect()

        async def call() -> T:
            nonlocal breaks
            alone = breaks >= _BREAKS_IN_COMPANY
            async with self._turns.holding(_ALL_TURNS if alone else 1):
                suspect.check()
                if alone:
                    await (get_ready or self._ping)()
                was_up = self._is_connected
                try:
                    return await send()
                except grpc.RpcError as error:
                    if was_up and self._broke(error):
                        breaks += 1
                        if alone:
                            self._strike(suspect)
                    raise

        suspect.check()
        return await self._retrying(call, outage=lambda: breaks)

    def _broke(self, error: grpc.RpcError) -> bool:
        """A replica that says it is full or stopping has answered, and has not broken."""
        trailers: Any = error.trailing_metadata() or ()
        answered = any(key == KIND_METADATA for key, _ in trailers)
        return not answered and isinstance(translate_rpc_error(error, self._name), UnavailableError)

    def _strike(self, suspect: Suspect) -> None:
        self._strikes += 1
        suspect.strikes += 1
        if suspect.strikes >= STRIKES:
            suspect.cause = (
                f"The {self._kind} service crashed or timed out each time it was given this work, "
                "even alone. If it ran out of memory, try --max-side. Otherwise see its log, and "
                "check any plug-in."
            )
        suspect.check()

    async def _within(self, seconds: float | None, send: Callable[[float], Awaitable[T]]) -> T:
        try:
            return await send(seconds or self._deadline)
        except grpc.RpcError as error:
            if seconds and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise DeadlineError(f"No answer in {seconds:g} s from {self._name}.") from None
            raise

    async def _retrying(
        self, call: Callable[[], Awaitable[T]], outage: Callable[[], int] = lambda: 0
    ) -> T:
        """`outage` numbers the outages that the call has met. Each gets the full patience."""
        first_failures: dict[int, float] = {}

        def out_of_patience(state: RetryCallState) -> bool:
            assert state.outcome is not None
            if isinstance(state.outcome.exception(), BusyError):
                # A full queue shows that the peer is up, and waiting for room is queueing.
                first_failures.clear()
                return (state.seconds_since_start or 0) >= self._deadline
            # Counted from the first failure, since a call may have queued for long before it.
            # Another call's strike shows that the peer has been back in the meantime.
            since = first_failures.setdefault(outage() + self._strikes, time.monotonic())
            return time.monotonic() - since >= self._patience

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(UnavailableError),
            wait=wait_random_exponential(multiplier=0.2, max=2.0),
            stop=out_of_patience,
            reraise=True,
        )
        return await retrying(self._attempt, call)

    async def _attempt(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            result = await call()
        except grpc.RpcError as rpc_error:
            error = translate_rpc_error(rpc_error, self._name)
            down = isinstance(error, UnavailableError) and not isinstance(error, BusyError)
            if down and not self._down:
                logger.warning("%s. Trying again for %g s.", error, self._patience)
            self._down = down
            raise error from None
        self._down = False
        return result


def _balancing(contract: ServiceDescriptor, may_crash: Collection[str]) -> list[tuple[str, Any]]:
    """Calls go to the healthy replicas in turn, and to the next if one is full or gone."""

    def retrying(names: list[dict[str, str]], *codes: str) -> dict[str, Any]:
        policy = {
            "maxAttempts": 3,
            "initialBackoff": "0.02s",
            "maxBackoff": "0.2s",
            "backoffMultiplier": 2,
            "retryableStatusCodes": codes,
        }
        return {"name": names, "retryPolicy": policy}

    service = {"service": contract.full_name}
    methods = [retrying([service], "RESOURCE_EXHAUSTED", "UNAVAILABLE")]
    methods += [retrying([service | {"method": rpc}], "RESOURCE_EXHAUSTED") for rpc in may_crash]
    config = {
        "loadBalancingConfig": [{"round_robin": {}}],
        "healthCheckConfig": {"serviceName": contract.full_name},
        "methodConfig": methods,
    }
    return [
        ("grpc.service_config", json.dumps(config)),
        ("grpc.service_config_disable_resolution", 1),
        ("grpc.per_rpc_retry_buffer_size", _RETRY_BUFFER_BYTES),
        ("grpc.dns_min_time_between_resolutions_ms", 5000),
    ]
