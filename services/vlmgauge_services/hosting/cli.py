"""`vlmgauge serve`."""

import asyncio
import json
import secrets
import signal
import threading
import uuid
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import click

from vlmgauge.cli.flags import client_options, plugin_flag
from vlmgauge.core.errors import InputError, VlmgaugeError
from vlmgauge.core.extras import require_server_extra
from vlmgauge.core.plugins import absolute
from vlmgauge.core.settings import load_settings
from vlmgauge_services.hosting import SERVICE_NAMES, service_modules
from vlmgauge_services.hosting.access import check_exposure
from vlmgauge_services.hosting.drain import stop_with_parent
from vlmgauge_services.hosting.supervisor import Addresses, supervise

_PORT = click.IntRange(0, 65535)


@click.command()
@click.argument("services", nargs=-1, type=click.Choice(SERVICE_NAMES))
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--grpc-port", type=_PORT, help="Of the evaluator, or of the one service named.")
@click.option("--http-port", type=_PORT, help="Of the evaluator, or of the one service named.")
@click.option("--embedded", is_flag=True, hidden=True)
@plugin_flag
def serve(
    services: tuple[str, ...],
    host: str | None,
    grpc_port: int | None,
    http_port: int | None,
    embedded: bool,
) -> None:
    """Run all three services, or those named, until Ctrl-C.

    \b
    Default ports   gRPC  HTTP
      evaluator     7400  7401
      model         7410  7411
      corruption    7420  7421

    Settings such as VLMGAUGE_MODEL_GRPC_PORT move each of them, and 0 picks a free port. With
    VLMGAUGE_MODEL_ADDRESS or VLMGAUGE_CORRUPTION_ADDRESS set, the evaluator calls that server and
    none is started in its place. An address beyond loopback needs VLMGAUGE_WRITE_TOKENS.
    """
    require_server_extra("`vlmgauge serve`")
    # The base install has no structlog, and must still show this command's help.
    from vlmgauge_services.hosting.logs import configure_logging

    settings = load_settings()
    elsewhere = {"model": settings.model_address, "corruption": settings.corruption_address}
    names = [
        name
        for name in SERVICE_NAMES
        if (name in services if services else not elsewhere.get(name))
    ]
    modules = service_modules(names)
    configure_logging("serve", settings.model_copy(update={"embedded": embedded}))
    plugins = absolute([*settings.plugins, *client_options()["plugins"]])
    if any("," in plugin for plugin in plugins):
        raise InputError("The services cannot be told of a plug-in whose path has a comma in it.")
    overrides = {"VLMGAUGE_PLUGINS": ",".join(plugins)}
    if embedded:
        _serve_embedded(modules, overrides)
        return

    flags = {"HOST": host, f"{names[-1]}_GRPC_PORT": grpc_port, f"{names[-1]}_HTTP_PORT": http_port}
    overrides |= {f"VLMGAUGE_{k.upper()}": str(v) for k, v in flags.items() if v is not None}
    check_exposure(settings, host or settings.host)
    asyncio.run(_until_signalled(supervise(modules, overrides, _print_addresses)))


def _serve_embedded(modules: dict[str, str], overrides: dict[str, str]) -> None:
    """For a client that started this process, and reads one line of JSON from it."""
    overrides |= {
        f"VLMGAUGE_{name}_{protocol}_PORT".upper(): "0"
        for name in modules
        for protocol in ("grpc", "http")
    }
    token = secrets.token_urlsafe()
    overrides |= {
        "VLMGAUGE_HOST": "127.0.0.1",
        "VLMGAUGE_EMBEDDED": "true",
        # Loopback is open to every user of the machine.
        "VLMGAUGE_WRITE_TOKENS": token,
        # Its one caller has gone by the time that it stops.
        "VLMGAUGE_DRAIN_SECONDS": "1",
        # An id that no one else has: it takes over no other runs, and no server takes its own.
        "VLMGAUGE_STACK_ID": uuid.uuid4().hex,
    }

    def report(addresses: dict[str, Addresses]) -> None:
        click.echo(json.dumps({**addresses, "token": token}))

    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        asyncio.run(_until_signalled(supervise(modules, overrides, report)))
    except VlmgaugeError as error:
        click.echo(json.dumps({"error": str(error), "kind": type(error).__name__}))
        raise


async def _until_signalled(serving: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(serving)

    def stop() -> None:
        # A second signal must not cut the shutdown short.
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await task


def _print_addresses(addresses: dict[str, Addresses]) -> None:
    for name, address in reversed(addresses.items()):
        click.echo(f"{name:<11} gRPC {address['grpc']}  HTTP {address['http']}")
    click.echo("Ready. Ctrl-C stops the services.")
