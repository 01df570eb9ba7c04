"""What a caller proves itself with, and what it checks the server against."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from vlmgauge.core.errors import SetupError

if TYPE_CHECKING:
    from vlmgauge.core.settings import Settings

TOKEN_PATTERN = re.compile(r"[!-~]+")
"""What can travel in a header."""


@dataclass(frozen=True)
class Credentials:
    token: str | None = field(default=None, repr=False)
    ca: Path | None = None

    def __post_init__(self) -> None:
        # The HTTP and gRPC libraries would quote the token in their own complaints.
        if self.token is not None and not TOKEN_PATTERN.fullmatch(self.token):
            raise SetupError("A token is printable ASCII, with no spaces or line breaks.")

    @classmethod
    def choose(
        cls,
        settings: "Settings",
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Those that are given, or else those of the settings."""
        if token is None and settings.token is not None:
            token = settings.token.get_secret_value()
        # A token that was read from a file usually ends with a line break.
        return cls((token or "").strip() or None, settings.tls_ca if ca is None else Path(ca))

    @property
    def headers(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    def trust(self) -> ssl.SSLContext:
        """A context that trusts the CA alone."""
        try:
            return ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise SetupError(f"Cannot read {self.ca} as PEM certificates: {error}") from None
