"""Calls OpenAI-compatible endpoints: which may be called, their keys, rate limits and errors.

A request is tried five times after a 408, 429, 500, 502, 503, 504, 529 or a lost connection. A 429
or a `Retry-After` pauses every call to that endpoint, and a pause of over two minutes gives
`RESOURCE_EXHAUSTED` in place of the wait. A 401 ends the run. So does a 403, unless the same key
can still send a greeting: then only that question fails.

Besides the chat route, it calls `/tokenize` and `/detokenize`. Redirects are not followed, and a
name that holds a password or a query is refused.
"""

import asyncio
import hashlib
import json
import math
import random
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import unquote

import httpx
from httpx_sse import EventSource, SSEError

from vlmgauge.core.errors import (
    AccessError,
    BusyError,
    DeadlineError,
    ModelError,
    ServiceError,
    SetupError,
    UnavailableError,
)
from vlmgauge.core.settings import Settings, is_loopback

_ATTEMPTS = 5
_FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 120
_CONNECT_SECONDS = 10
_LARGEST_REPLY_BYTES = 64_000_000
_QUOTED_CHARS = 400
_REFUSALS = (400, 413, 422)
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504, 529)
_IMAGE_PART = re.compile(r"image[ _](input|url)", re.IGNORECASE)
_UNSUPPORTED = re.compile(r"(not |un|no .* that )support", re.IGNORECASE)


class RefusedError(ModelError):
    """The endpoint will not take this request, though it may take others."""


class ForbiddenError(ModelError):
    """A 403, which hosts send for a bad key, and also for a request that they will not take."""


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
            if response.status_code not in _PASSING_FAULTS or isinstance(error, RefusedError):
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
            kind = ForbiddenError if status == 403 else ModelError
            return kind(f"{self.url} {fault} ({status}). See VLMGAUGE_ENDPOINT_KEYS.")
        if 300 <= status < 400:
            return ModelError(f"{self.url} answered with a redirect, and none is followed.")
        words = self.quote(_explanation(body))
        message = f"{self.url} answered {status}: {words}"
        if status == 429:
            return BusyError(message)
        # For a text model, llama.cpp answers an image with 500, and OpenRouter with 404. Only their
        # words tell that from a fault: a server whose vision encoder has failed still answers text.
        is_text_only = _IMAGE_PART.search(words) and _UNSUPPORTED.search(words)
        if status in _REFUSALS or (status in (404, 500) and is_text_only):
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


_FORM = "Write it as https://HOST/v1#MODEL, or https://HOST/v1#MODEL@REVISION."
_MODEL_AND_REVISION = re.compile(r"(?P<model>.[^@]*)(?:@(?P<revision>[^@]+))?")


@dataclass(frozen=True)
class RemoteModel:
    client: EndpointClient
    model: str
    revision: str
    """The user's word for which weights are deployed. Without it, nothing may be cached."""

    @property
    def digest(self) -> str:
        """Of the address, model and revision, since an endpoint does not show its weights."""
        identity = json.dumps([self.client.url, self.model, self.revision])
        return hashlib.sha256(identity.encode()).hexdigest()


class Endpoints:
    """One client for each endpoint, so that all its models share its rate limit."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        try:
            self._allowed = set(map(_base_url, settings.endpoints))
            self._keys = {
                # A key that was read from a file often ends with a line break.
                _base_url(url): key.get_secret_value().strip()
                for url, key in settings.endpoint_keys.items()
            }
        except ValueError as error:
            raise SetupError(
                f"An address in VLMGAUGE_ENDPOINTS or VLMGAUGE_ENDPOINT_KEYS {error}."
            ) from None
        for url, key in self._keys.items():
            # httpx would quote it in its complaint.
            if not (key.isascii() and key.isprintable()):
                raise SetupError(f"The key of {url} has a character that no header can hold.")
        self._clients: dict[str, EndpointClient] = {}

    def find(self, name: str, revision: str = "") -> RemoteModel:
        """Read `URL#MODEL[@REVISION]`, and hold it to the operator's list. Makes no call."""
        address, _, fragment = name.partition("#")
        try:
            url = _base_url(address)
        except ValueError as error:
            raise ModelError(f"The endpoint's address {error}. {_FORM}") from None
        if not (named := _MODEL_AND_REVISION.fullmatch(fragment)):
            raise ModelError(f"{name} does not name one model of the endpoint. {_FORM}")
        stated = {revision, unquote(named["revision"] or "")} - {""}
        if len(stated) > 1:
            raise ModelError(f"{name} names a revision, and {revision!r} is another.")
        if url not in self._allowed and not self._settings.embedded:
            raise AccessError(
                f"This server may not call {url}. Its operator can add that address to "
                "VLMGAUGE_ENDPOINTS."
            )
        return RemoteModel(self._client(url), unquote(named["model"]), next(iter(stated), ""))

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    def _client(self, url: str) -> EndpointClient:
        if url not in self._clients:
            self._clients[url] = EndpointClient(
                url,
                self._keys.get(url, ""),
                concurrency=self._settings.endpoint_concurrency,
                timeout=self._settings.endpoint_timeout_seconds,
                use_proxy=not is_loopback(httpx.URL(url).host),
            )
        return self._clients[url]


def _base_url(address: str) -> str:
    """One spelling for each address. A fault never quotes it, as it may hold a key."""
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        raise ValueError("is not a URL") from None
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise ValueError("is not an http:// or https:// URL")
    if url.userinfo or "?" in address or url.fragment:
        raise ValueError(
            "may hold no user, password, query or fragment: keys go in VLMGAUGE_ENDPOINT_KEYS"
        )
    return str(url).rstrip("/")
