"""Names of models at OpenAI-compatible endpoints, and which endpoints may be called."""

import hashlib
import json
import re
from dataclasses import dataclass
from urllib.parse import unquote

import httpx

from vlmgauge.core.errors import AccessError, ModelError, SetupError
from vlmgauge.core.settings import Settings, is_loopback
from vlmgauge_services.model.endpoint_client import EndpointClient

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
