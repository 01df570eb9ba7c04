"""`bentoml serve` binds HTTP itself, by its own flags. This holds it to our settings first."""

import os

import click
from bentoml._internal.configuration.containers import BentoMLContainer

from vlmgauge.core.errors import SetupError
from vlmgauge.core.settings import load_settings
from vlmgauge_services.hosting.access import check_exposure
from vlmgauge_services.hosting.ports import listen, server_certificate


def check_before_binding(service: str) -> None:
    """Runs in BentoML's first process, where an error ends the command. A worker's would not."""
    context = click.get_current_context(silent=True)
    flags = context.params if context else {}
    host = flags.get("host") or BentoMLContainer.http.host.get()
    settings = load_settings()
    check_exposure(settings, host)
    if "host" in settings.model_fields_set and settings.host != host:
        raise SetupError(
            f"VLMGAUGE_HOST is {settings.host}, but BentoML would listen on {host}. "
            "Give it the same with --host."
        )
    certificate = server_certificate(settings)
    if certificate and not (flags.get("ssl_certfile") or BentoMLContainer.ssl.certfile.get()):
        raise SetupError(
            "gRPC would have TLS and HTTP would not. Give BentoML the certificate too: "
            f"--ssl-certfile {certificate.chain} --ssl-keyfile {certificate.key}"
        )
    listen(host, getattr(settings, f"{service}_grpc_port")).close()
    # The workers inherit it: gRPC listens where HTTP does, and the services know who can call.
    os.environ["VLMGAUGE_HOST"] = host
