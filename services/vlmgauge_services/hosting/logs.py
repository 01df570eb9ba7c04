"""Structured logs that name their service and run, and hold no secret."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from vlmgauge.core.settings import Settings
from vlmgauge.wire.channels import current_run
from vlmgauge_services.hosting.redaction import Redactor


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
