"""Stands before every HTTP route, BentoML's own included, so that none can be left open.

It also keeps other sites' pages from using a visitor's browser against the server.
"""

import base64
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlmgauge.core.errors import AccessError, AuthenticationError, VlmgaugeError
from vlmgauge.core.settings import is_loopback
from vlmgauge_services.hosting.access import Role, bearer_token, role_for
from vlmgauge_services.hosting.gateway import Gateway, error_response
from vlmgauge_services.hosting.pages import ErrorPages, wants_page
from vlmgauge_services.hosting.rpcs import OTHER_METHOD

_PROBES = ("/livez", "/healthz", "/readyz")
SAFE_VERBS = ("GET", "HEAD")

RESPONSE_HEADERS = {
    # For whatever sets no policy of its own, such as BentoML's routes.
    "content-security-policy": (
        "default-src 'self' 'unsafe-inline' data: blob:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}

# A page can post these to any site without asking it first.
_FORM_TYPES = ("", "text/plain", "multipart/form-data", "application/x-www-form-urlencoded")


class HttpGuard:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._gateway = gateway
        self._guard_with_pages = ErrorPages(self._guard, gateway.has_runs)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "lifespan" or (_only_reads(scope) and scope["path"] in _PROBES):
            await self._app(scope, receive, send)
        elif _only_reads(scope) and wants_page(scope):
            await self._guard_with_pages(scope, receive, send)
        else:
            await self._guard(scope, receive, send)

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        rpcs, method = self._gateway.rpcs, self._gateway.method_for(scope)
        started = ended = admitted = False

        async def send_hardened(message: Message) -> None:
            nonlocal started, ended
            if message["type"] == "http.response.start":
                started, headers = True, MutableHeaders(scope=message)
                for name, value in RESPONSE_HEADERS.items():
                    headers.setdefault(name, value)
            else:
                ended = not message.get("more_body")
            await send(message)

        try:
            self._authorize(scope, method)
            self._gateway.check_length(scope, method)
            async with rpcs.drain.admit(method):
                admitted = True
                await self._app(scope, receive, send_hardened)
        except VlmgaugeError as error:
            if not admitted:
                rpcs.count(method, "http", error)
            if not started:
                response = error_response(error)
                if isinstance(error, AuthenticationError):
                    for scheme in ("Basic", "Bearer") if _only_reads(scope) else ("Bearer",):
                        response.headers.append("www-authenticate", f'{scheme} realm="vlmgauge"')
                await response(scope, receive, send_hardened)
            elif not ended:
                # A stream without its `end` event, which tells the client that it was cut.
                await send({"type": "http.response.body"})

    def _authorize(self, scope: Scope, method: str) -> None:
        tokens, headers = self._gateway.rpcs.tokens, Headers(scope=scope)
        if not tokens.required:
            self._check_without_tokens(scope, headers)
            return
        authorization = headers.get("authorization", "")
        token = bearer_token(authorization)
        # A browser adds a password that it remembers to whatever any page makes it send.
        if token is None and _only_reads(scope) and (token := _basic_password(authorization)):
            refuse_other_sites(scope["method"], headers)
        unrouted_read = method == OTHER_METHOD and _only_reads(scope)
        tokens.check(token, Role.READ if unrouted_read else role_for(method))

    def _check_without_tokens(self, scope: Scope, headers: Headers) -> None:
        if not self._gateway.rpcs.settings.allow_unauthenticated:
            # Whoever bound the socket may not have asked us. A Unix socket has no port.
            address, port = scope.get("server") or (None, None)
            if port is not None and not is_loopback(address):
                raise AccessError("This server has no tokens, and so answers on loopback alone.")
            refuse_other_names(headers)
        refuse_other_sites(scope["method"], headers)


def _only_reads(scope: Scope) -> bool:
    return scope["method"] in SAFE_VERBS


def _basic_password(authorization: str) -> str | None:
    scheme, _, encoded = authorization.partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        return base64.b64decode(encoded).decode().partition(":")[2]
    except ValueError:
        return None


def refuse_other_sites(verb: str, headers: Headers) -> None:
    """For a request without a bearer token, which a page could have made. Links may be followed."""
    origin = headers.get("origin")
    foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        foreign |= verb not in SAFE_VERBS or headers.get("sec-fetch-dest") != "document"
    if foreign:
        raise AccessError("A page of another site may not call this server.")
    # Older browsers send neither header with a form. curl's default is a form's type too.
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    from_browser = headers.get("user-agent", "").startswith("Mozilla/")
    if verb == "POST" and from_browser and origin is None and media_type in _FORM_TYPES:
        raise AccessError("A form may not call this server. Give the body its own content type.")


def refuse_other_names(headers: Headers) -> None:
    """A site that points its own name at loopback is, to a browser, this server's origin."""
    try:
        name = urlsplit(f"//{headers.get('host', 'localhost')}").hostname
    except ValueError:
        name = None
    if not is_loopback(name):
        raise AccessError(
            "A server without tokens answers only to localhost or a loopback address. Behind a "
            "proxy, set VLMGAUGE_WRITE_TOKENS or VLMGAUGE_ALLOW_UNAUTHENTICATED=true."
        )
