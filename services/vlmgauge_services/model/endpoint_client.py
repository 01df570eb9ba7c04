"""Calls one OpenAI-compatible endpoint: its key, its rate limit, retries, and its errors."""

import asyncio
import json
import math
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from httpx_sse import EventSource, SSEError

from vlmgauge.core.errors import (
    BusyError,
    DeadlineError,
    ModelError,
    ServiceError,
    UnavailableError,
)

_ATTEMPTS = 5
_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 120
_CONNECT_SECONDS = 10
_LARGEST_REPLY_BYTES = 64_000_000
_QUOTED_CHARS = 400
_REFUSALS = (400, 413, 422)
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)


class RefusedError(ModelError):
    """The endpoint will not take this request, though it may take others."""


class BadReplyError(ServiceError):
    """The endpoint reported success, with a reply of another form than the API's."""


class EndpointClient:
    """Raises only the errors of `vlmgauge.core.errors`, none of which holds the key."""

    def __init__(
        self, url: str, key: str, *, concurrency: int, timeout: float, use_proxy: bool
    ) -> None:
        self.url = url
        self._key = key
        self._turns = asyncio.Semaphore(concurrency)
        self._quiet_until = 0.0
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=concurrency),
            # A redirect could lead to an address that the operator has not allowed.
            follow_redirects=False,
            mounts=None if use_proxy else {f"all://{httpx.URL(url).netloc.decode()}": None},
        )

    async def post(self, path: str, **content: Any) -> dict[str, Any]:
        """The JSON reply to `json=`, or to `data=` and `files=`, as httpx takes them."""
        async with self._response(path, content) as response:
            return self._parse(await self._read(response))

    async def stream(self, path: str, **content: Any) -> AsyncGenerator[dict[str, Any], None]:
        """The JSON of each server-sent event."""
        async with self._response(path, content) as response:
            async for event in EventSource(response).aiter_sse():
                if event.data == "[DONE]":
                    return
                if event.data:
                    yield self._parse(event.data)

    async def close(self) -> None:
        await self._http.aclose()

    def quote(self, text: object) -> str:
        """The endpoint's words, fit for a message. Some endpoints repeat the key in theirs."""
        hidden = str(text).replace(self._key, "[key]") if self._key else str(text)
        return " ".join(hidden.split())[:_QUOTED_CHARS]

    @asynccontextmanager
    async def _response(self, path: str, content: dict[str, Any]) -> AsyncIterator[httpx.Response]:
        async with self._turns:
            try:
                response = await self._send(self._http.build_request("POST", path, **content))
                try:
                    yield response
                finally:
                    await response.aclose()
            except httpx.ReadTimeout:
                raise DeadlineError(
                    f"{self.url} was silent for longer than VLMGAUGE_ENDPOINT_TIMEOUT_SECONDS."
                ) from None
            except (SSEError, httpx.DecodingError) as error:
                raise BadReplyError(f"{self.url} sent a bad reply: {self.quote(error)}") from None
            except httpx.TransportError as error:
                raise self._unreachable(error) from None

    async def _send(self, request: httpx.Request) -> httpx.Response:
        """A successful response, with its body still to be read."""
        attempt = 0
        while True:
            await self._keep_quiet()
            backoff = _FIRST_BACKOFF_SECONDS * 2**attempt * random.uniform(0.75, 1.25)
            attempt += 1
            try:
                response = await self._http.send(request, stream=True)
            except httpx.ReadTimeout:
                raise
            except httpx.TransportError:
                if attempt == _ATTEMPTS:
                    raise
                await asyncio.sleep(backoff)
                continue
            if response.is_success:
                return response
            try:
                error = self._error(response, await self._read(response))
            finally:
                await response.aclose()
            if response.status_code not in _PASSING_FAULTS:
                raise error
            asked = _retry_after(response)
            if asked is not None or response.status_code == 429:
                # The limit is the endpoint's, so every call waits, and not this one alone.
                wait = backoff if asked is None else asked
                self._quiet_until = max(self._quiet_until, time.monotonic() + wait)
            elif attempt < _ATTEMPTS:
                await asyncio.sleep(backoff)
            if attempt == _ATTEMPTS:
                raise error

    async def _keep_quiet(self) -> None:
        while (wait := self._quiet_until - time.monotonic()) > 0:
            if wait > _LONGEST_WAIT_SECONDS:
                raise BusyError(f"{self.url} has asked not to be called for {wait:.0f} s more.")
            await asyncio.sleep(wait)

    async def _read(self, response: httpx.Response) -> bytes:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _LARGEST_REPLY_BYTES:
                raise ServiceError(f"{self.url} sent over {_LARGEST_REPLY_BYTES} bytes in a reply.")
        return bytes(body)

    def _parse(self, body: str | bytes) -> dict[str, Any]:
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            raise BadReplyError(f"{self.url} sent no JSON object: {self.quote(body)}")
        if reply.get("error"):
            raise ServiceError(f"{self.url} failed: {self.quote(reply['error'])}")
        return reply

    def _error(self, response: httpx.Response, body: bytes) -> Exception:
        status = response.status_code
        if status in (401, 403):
            # Its own words are left out: they often hold part of the key.
            fault = "refused its key" if self._key else "wants a key"
            return ModelError(f"{self.url} {fault} ({status}). See VLMGAUGE_ENDPOINT_KEYS.")
        if 300 <= status < 400:
            return ModelError(f"{self.url} answered with a redirect, and none is followed.")
        message = f"{self.url} answered {status}: {self.quote(_explanation(body))}"
        if status == 429:
            return BusyError(message)
        if status in _REFUSALS:
            return RefusedError(message)
        if (status < 500 or status == 501) and status not in _PASSING_FAULTS:
            return ModelError(message)
        return ServiceError(message) if status == 500 else UnavailableError(message)

    def _unreachable(self, error: httpx.TransportError) -> UnavailableError:
        reason = self.quote(error) or type(error).__name__
        return UnavailableError(f"{self.url} cannot be reached: {reason}")


def _explanation(body: bytes) -> object:
    try:
        return json.loads(body)["error"]["message"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return body.decode(errors="replace")


def _retry_after(response: httpx.Response) -> float | None:
    """The header holds either seconds or a date."""
    value = response.headers.get("Retry-After", "")
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except ValueError:
            return None
    return max(0.0, seconds) if math.isfinite(seconds) else None
