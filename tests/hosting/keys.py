"""Tokens and certificates for the tests' own servers."""

from pathlib import Path
from typing import NamedTuple

import trustme

WRITER, READER, STRANGER = (f"{name}-0123456789abcdef" for name in ("writer", "reader", "stranger"))
TOKENS = {"write_tokens": WRITER, "read_tokens": READER}


class Pki(NamedTuple):
    ca: Path
    cert: Path
    key: Path

    @property
    def settings(self):
        return {"tls_cert": self.cert, "tls_key": self.key}


def issue(folder, name="127.0.0.1"):
    folder.mkdir(exist_ok=True)
    authority, pki = trustme.CA(), Pki(*(folder / f"{one}.pem" for one in Pki._fields))
    server = authority.issue_cert(name)
    authority.cert_pem.write_to_path(pki.ca)
    server.cert_chain_pems[0].write_to_path(pki.cert)
    server.private_key_pem.write_to_path(pki.key)
    return pki


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}
