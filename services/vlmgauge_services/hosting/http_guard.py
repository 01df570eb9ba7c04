"""Stands before every HTTP route, BentoML's own included, so that none can be left open."""

import base64

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlmgauge.core.errors import AccessError, AuthenticationError, VlmgaugeError
from vlmgauge.core.settings import is_loopback
from vlmgauge_services.hosting import browsers
from vlmgauge_services.hosting.access import Role, bearer_token, role_for
from vlmgauge_services.hosting.gateway import Gateway, error_response
from vlmgauge_services.hosting.rpcs import OTHER_METHOD

_PROBES = ("/livez", "/healthz", "/readyz")


class HttpGuard:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "lifespan" or (_only_reads(scope) and scope["path"] in _PROBES):
            await self._app(scope, receive, send)
        else:
            await self._guard(scope, receive, send)

    async def _guard(self, scope: Scope, receive: Receive, send: Send) -> None:
        rpcs, method = self._gateway.rpcs, self._gateway.method_for(scope)
        started = ended = admitted = False

        async def send_hardened(message: Message) -> None:
            nonlocal started, ended
            if message["type"] == "http.response.start":
                started, headers = True, MutableHeaders(scope=message)
                for name, value in browsers.RESPONSE_HEADERS.items():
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
            browsers.refuse_other_sites(scope["method"], headers)
        unrouted_read = method == OTHER_METHOD and _only_reads(scope)
        tokens.check(token, Role.READ if unrouted_read else role_for(method))

    def _check_without_tokens(self, scope: Scope, headers: Headers) -> None:
        if not self._gateway.rpcs.settings.allow_unauthenticated:
            # Whoever bound the socket may not have asked us. A Unix socket has no port.
            address, port = scope.get("server") or (None, None)
            if port is not None and not is_loopback(address):
                raise AccessError("This server has no tokens, and so answers on loopback alone.")
            browsers.refuse_other_names(headers)
        browsers.refuse_other_sites(scope["method"], headers)


def _only_reads(scope: Scope) -> bool:
    return scope["method"] in browsers.SAFE_VERBS


def _basic_password(authorization: str) -> str | None:
    scheme, _, encoded = authorization.partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        return base64.b64decode(encoded).decode().partition(":")[2]
    except ValueError:
        return None
