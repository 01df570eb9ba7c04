"""Listening sockets and their TLS certificate, and plain words for when either cannot be had."""

import socket
import ssl
from pathlib import Path
from typing import NamedTuple

from vlmgauge.core.errors import SetupError
from vlmgauge.core.settings import Settings


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise SetupError(
            f"Cannot listen on {join_address(host, port)}: {cause}. Stop what is using that port, "
            "or choose another (`vlmgauge serve --help` shows how)."
        ) from None


def bind_error(host: str, port: int) -> SetupError:
    """Why gRPC could not bind. It does not say, so the same is tried with a plain socket."""
    try:
        listen(host, port).close()
    except SetupError as error:
        return error
    return SetupError(f"Cannot listen on {join_address(host, port)}.")


class Certificate(NamedTuple):
    chain: Path
    key: Path


def server_certificate(settings: Settings) -> Certificate | None:
    """Checked here, because gRPC reports a bad one as a port that it cannot bind."""
    if settings.embedded or not (settings.tls_cert or settings.tls_key):
        return None
    if not (settings.tls_cert and settings.tls_key):
        raise SetupError("TLS needs both VLMGAUGE_TLS_CERT and VLMGAUGE_TLS_KEY.")
    try:
        # With no password at all, OpenSSL would ask for one on the terminal.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            settings.tls_cert, settings.tls_key, password=""
        )
    except OSError as error:
        raise SetupError(
            f"{settings.tls_cert} and {settings.tls_key} are not a PEM certificate and its "
            f"unencrypted key: {error}"
        ) from None
    return Certificate(settings.tls_cert, settings.tls_key)
