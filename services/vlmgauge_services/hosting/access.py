"""Who may call what: bearer tokens, their two roles, and when a server may go without them."""

import hashlib
import hmac
from enum import IntEnum

from vlmgauge.core.errors import AccessError, AuthenticationError, SetupError
from vlmgauge.core.settings import Settings, is_loopback
from vlmgauge.wire.credentials import TOKEN_PATTERN
from vlmgauge.wire.routes import ROUTES

_SHORTEST_TOKEN = 16
# These take a body, and so cannot be a GET, but change no data and put no checkpoint to work.
_READ_ONLY_POSTS = frozenset({"FindMissingImages", "CompareRuns", "RankRuns", "GetExhibits"})


class Role(IntEnum):
    READ = 1
    WRITE = 2


def role_for(method: str) -> Role:
    """What an RPC needs. One that is not known to be read-only needs the write role."""
    route = ROUTES.get(method)
    read_only = method in _READ_ONLY_POSTS or (route is not None and route.verb == "GET")
    return Role.READ if read_only else Role.WRITE


class Tokens:
    def __init__(self, settings: Settings) -> None:
        # The user's own server settings must not open their embedded services to others.
        readers = () if settings.embedded else settings.read_tokens
        writing = {token.get_secret_value() for token in settings.write_tokens}
        reading = {token.get_secret_value() for token in readers}
        if any(
            len(t) < _SHORTEST_TOKEN or not TOKEN_PATTERN.fullmatch(t) for t in writing | reading
        ):
            raise SetupError(
                f"A server's token is at least {_SHORTEST_TOKEN} characters of printable ASCII, "
                "with no spaces. `openssl rand -hex 32` makes one."
            )
        if writing & reading:
            raise SetupError("A token is in both VLMGAUGE_WRITE_TOKENS and VLMGAUGE_READ_TOKENS.")
        self._roles = {
            _digest(token): Role.WRITE if token in writing else Role.READ
            for token in writing | reading
        }

    @property
    def required(self) -> bool:
        return bool(self._roles)

    def check(self, token: str | None, needed: Role) -> None:
        if not self.required:
            return
        if not token:
            raise AuthenticationError(
                "This server needs a token. Set VLMGAUGE_TOKEN, or send the header "
                "`Authorization: Bearer TOKEN`."
            )
        given = _digest(token)
        roles = [role for known, role in self._roles.items() if hmac.compare_digest(known, given)]
        if not roles:
            raise AuthenticationError("The server does not know this token.")
        if roles[0] < needed:
            raise AccessError("This token is read-only, and the request needs a write token.")


def bearer_token(authorization: str) -> str | None:
    scheme, _, token = authorization.partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def check_exposure(settings: Settings, host: str) -> None:
    """Call it before binding `host`."""
    if not (Tokens(settings).required or is_loopback(host) or settings.allow_unauthenticated):
        raise SetupError(
            f"Refusing to listen on {host or 'every address'} without a token: anyone who reached "
            "the server could start, read and delete runs. Set VLMGAUGE_WRITE_TOKENS, or pass "
            "--host 127.0.0.1, or set VLMGAUGE_ALLOW_UNAUTHENTICATED=true if something else guards "
            "the way in."
        )


def _digest(token: str) -> bytes:
    """Digests are compared, so that the time taken tells nothing of a token's length either."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
