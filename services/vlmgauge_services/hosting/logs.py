"""Structured logs that name their service and run, and the redaction that keeps secrets out."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import structlog
from pydantic import BaseModel, SecretStr
from structlog.typing import EventDict, Processor

from vlmgauge.core.settings import Settings
from vlmgauge.wire.channels import current_run

_SECRET_VARIABLE = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|API_KEY|ACCESS_KEY)$")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:(\S+)@")
# Blanking a short word would garble the text, and show by its gaps what the word is.
_SHORTEST_SECRET = 8


@contextmanager
def working_on(run_id: str | None) -> Iterator[None]:
    """Name the run in all that is logged from here, by tasks begun here, and by the peers."""
    previous = current_run.set(run_id)
    try:
        yield
    finally:
        current_run.reset(previous)


def configure_logging(service: str, settings: Settings) -> None:
    """Format the standard library's records, so that those of other libraries match ours."""
    redact = Redactor(settings)

    def add_origin(logger: Any, level: str, event: EventDict) -> EventDict:
        run_id = current_run.get()
        return {**event, "service": service, **({"run_id": run_id} if run_id else {})}

    def hide_secrets(logger: Any, level: str, event: EventDict) -> EventDict:
        return {key: redact(it) if isinstance(it, str) else it for key, it in event.items()}

    # The log of embedded services is a file, but one that a person reads.
    for_people = sys.stderr.isatty() or settings.embedded
    renderer: Processor = structlog.processors.JSONRenderer()
    if settings.log_format == "text" or (settings.log_format == "auto" and for_people):
        renderer = structlog.dev.ConsoleRenderer(
            colors=False, exception_formatter=structlog.dev.plain_traceback
        )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.stdlib.add_log_level,
                structlog.stdlib.add_logger_name,
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                add_origin,
                structlog.processors.format_exc_info,
                hide_secrets,
                renderer,
            ]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("vlmgauge_services").setLevel(settings.log_level)


class Redactor:
    """Takes the server's own secrets out of text that leaves it, since libraries quote freely."""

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
