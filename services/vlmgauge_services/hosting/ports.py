"""Listening sockets, and plain words for when one cannot be had."""

import socket

from vlmgauge.core.errors import SetupError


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
