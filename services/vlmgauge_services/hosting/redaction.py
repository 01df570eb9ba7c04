"""Takes the server's own secrets out of text that leaves it, since libraries quote freely."""

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from pydantic import BaseModel, SecretStr

from vlmgauge.core.settings import Settings

_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)$")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:(\S+)@")
# Blanking a short word would garble the text, and show by its gaps what the word is.
_SHORTEST_SECRET = 8


class Redactor:
    def __init__(self, settings: Settings) -> None:
        in_environment = [it for name, it in os.environ.items() if _SECRET_VARIABLE.search(name)]
        found = {secret.strip() for secret in (*_secrets_in(settings), *in_environment)}
        # Longest first, for a secret that contains another.
        self._secrets = sorted(
            (secret for secret in found if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True
        )

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str):
        for password in _URL_PASSWORD.findall(value):
            yield from (password, unquote(password))
    elif isinstance(value, BaseModel | Mapping):
        yield from _secrets_in(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _secrets_in(part)
