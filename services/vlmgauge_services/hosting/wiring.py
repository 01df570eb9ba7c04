"""How an evaluator reaches the peers that were started with it, with nothing to configure."""

import secrets
from collections.abc import Collection, Mapping
from pathlib import Path

from vlmgauge.core.settings import Settings, is_loopback

PEERS = ("model", "corruption")
SOCKET_VARIABLE = "VLMGAUGE_PEER_SOCKET"
"""From a supervisor to its worker: a Unix socket's address, on which to serve gRPC as well."""


class Wiring:
    """Gives each process its variables. `folder` is one that other users cannot enter."""

    def __init__(self, settings: Settings, peers: Collection[str], folder: Path) -> None:
        self._settings = settings
        self._peers = peers
        # A certificate names the public host, and 0.0.0.0 is no address to call.
        direct = is_loopback(settings.host) and not (settings.tls_cert or settings.tls_ca)
        self._sockets = {} if direct else {name: f"unix:{folder / name}" for name in peers}
        self._token: str | None = None
        if peers and (settings.write_tokens or settings.read_tokens):
            # The evaluator has one token for both peers, and one that runs elsewhere decides it.
            given = settings.token if len(peers) < len(PEERS) else None
            self._token = given.get_secret_value() if given else secrets.token_urlsafe()

    def for_peer(self, name: str) -> dict[str, str]:
        variables = {SOCKET_VARIABLE: self._sockets[name]} if name in self._sockets else {}
        if self._token:
            accepted = [token.get_secret_value() for token in self._settings.write_tokens]
            variables["VLMGAUGE_WRITE_TOKENS"] = ",".join([*accepted, self._token])
        return variables

    def for_evaluator(self, addresses: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
        variables = {
            f"VLMGAUGE_{name.upper()}_ADDRESS": self._sockets.get(name) or addresses[name]["grpc"]
            for name in self._peers
        }
        return variables | ({"VLMGAUGE_TOKEN": self._token} if self._token else {})
