"""gRPC channels with their token and TLS, for the SDK and for the evaluator's calls to peers."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import grpc

from vlmgauge.core.settings import is_loopback
from vlmgauge.wire.credentials import Credentials

if TYPE_CHECKING:
    from vlmgauge.core.settings import Settings

RUN_METADATA = "vlmgauge-run"
current_run: ContextVar[str | None] = ContextVar("current_run", default=None)
"""The run that is being worked on. Its id goes with every call to a peer, for the peer's log."""


def open_channel(address: str, credentials: Credentials) -> grpc.Channel:
    """With TLS for `grpcs://`, without it for `grpc://`, and else with it if there is a CA."""
    target, secure = _split_scheme(address, credentials.ca is not None)
    if secure:
        return grpc.secure_channel(target, _tls(credentials), channel_options(target))
    return grpc.insecure_channel(target, channel_options(target))


def open_peer_channel(
    address: str, settings: "Settings", options: Sequence[tuple[str, Any]] = ()
) -> grpc.aio.Channel:
    """A channel to any gRPC target, whose calls carry the settings' token and the current run.

    It has TLS if the settings name a CA or a certificate, unless `grpc://` or `grpcs://` before the
    target says otherwise. `options` replace the defaults of the same name.
    """
    credentials = Credentials.choose(settings)
    target, secure = _split_scheme(address, bool(settings.tls_ca or settings.tls_cert))
    merged = list((dict(channel_options(target)) | dict(options)).items())
    interceptors: list[Any] = [
        kind(credentials) for kind in (_UnaryUnary, _UnaryStream, _StreamUnary, _StreamStream)
    ]
    if secure:
        tls = _tls(credentials)
        return grpc.aio.secure_channel(target, tls, merged, interceptors=interceptors)
    return grpc.aio.insecure_channel(target, merged, interceptors=interceptors)


def channel_options(target: str) -> list[tuple[str, int | str]]:
    scheme, _, rest = target.partition(":")
    listed = scheme in ("ipv4", "ipv6")
    first = rest.partition(",")[0] if listed else target.rpartition("/")[2]
    direct = listed or scheme == "unix" or is_loopback(urlsplit(f"//{first}").hostname)
    return [
        ("grpc.max_receive_message_length", -1),
        # By default gRPC waits up to two minutes before it tries a restarted peer again.
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 2000),
        # Pings find a peer that vanished without closing its connections.
        ("grpc.keepalive_time_ms", 30_000),
        ("grpc.http2.max_pings_without_data", 0),
        # An error that lists a dataset's bad rows travels as metadata.
        ("grpc.max_metadata_size", 1 << 20),
        ("grpc.enable_http_proxy", int(not direct)),
        # gRPC would look for the whole list, commas and all, among a certificate's names.
        *([("grpc.default_authority", first)] if listed else []),
    ]


def _split_scheme(address: str, secure_by_default: bool) -> tuple[str, bool]:
    scheme, _, target = address.partition("://")
    if scheme in ("grpc", "grpcs"):
        return target, scheme == "grpcs"
    return address, secure_by_default and not address.startswith("unix:")


def _tls(credentials: Credentials) -> grpc.ChannelCredentials:
    if credentials.ca is None:
        return grpc.ssl_channel_credentials()
    # gRPC takes any bytes, and then fails each call as if the server were down.
    credentials.trust()
    return grpc.ssl_channel_credentials(credentials.ca.read_bytes())


class _Stamping:
    """gRPC's own call credentials need TLS, and it files an interceptor under one kind only."""

    def __init__(self, credentials: Credentials) -> None:
        self._headers = credentials.headers

    async def _stamp(self, continuation: Any, details: Any, request: Any) -> Any:
        metadata = grpc.aio.Metadata(*(details.metadata or ()), *self._headers)
        if run_id := current_run.get():
            metadata.add(RUN_METADATA, run_id)
        return await continuation(details._replace(metadata=metadata), request)


class _UnaryUnary(_Stamping, grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary: Any = _Stamping._stamp


class _UnaryStream(_Stamping, grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream: Any = _Stamping._stamp


class _StreamUnary(_Stamping, grpc.aio.StreamUnaryClientInterceptor):
    intercept_stream_unary: Any = _Stamping._stamp


class _StreamStream(_Stamping, grpc.aio.StreamStreamClientInterceptor):
    intercept_stream_stream: Any = _Stamping._stamp
