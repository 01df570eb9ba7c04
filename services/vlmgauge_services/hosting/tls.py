"""The certificate that a server presents."""

import ssl
from pathlib import Path
from typing import NamedTuple

from vlmgauge.core.errors import SetupError
from vlmgauge.core.settings import Settings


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
