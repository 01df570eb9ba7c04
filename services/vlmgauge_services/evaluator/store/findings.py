"""What monitors have found that is not a pass. The webhook, the gauges and `trouble` all read it.

A finding stands until a later turn of its monitor replaces it. Its row stays for as long as it
stands, is recent, or has not been delivered.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, get_args

import sqlalchemy as sa

from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database

_findings = tables.findings

Event = Literal[
    "regression",
    "inconclusive",
    "not_compared",
    "run_failed",
    "run_incomplete",
    "run_cancelled",
    "run_interrupted",
    "run_deleted",
    "not_started",
    "overdue",
]
EVENTS: tuple[Event, ...] = get_args(Event)

# A finding that is replaced at once must still last for a few scrapes, or no alert would fire.
RECENT_SECONDS = 900


class Finding(NamedTuple):
    id: str
    event: Event
    text: str
    body: dict[str, Any]
    """What the webhook is sent."""


class FindingStore:
    """Ages are absolute values here, so that a clock which is set back holds nothing up."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, connection: sa.Connection, monitor: str, finding: Finding) -> None:
        """Does nothing while one of its kind stands, so that a long wait is told once."""
        alike = (
            _findings.c.monitor == monitor,
            _findings.c.event == finding.event,
            _findings.c.stands,
        )
        if not connection.scalar(sa.select(_findings.c.id).where(*alike).limit(1)):
            new = {"stands": True, "unsent": True, "tried_at": 0, "refusal": ""}
            row = finding._asdict() | new | {"monitor": monitor, "found_at": time.time()}
            connection.execute(sa.insert(_findings).values(row))

    def end(self, connection: sa.Connection, monitor: str, events: Collection[Event]) -> None:
        chosen = _findings.c.monitor == monitor, _findings.c.event.in_(events), _findings.c.stands
        connection.execute(sa.update(_findings).where(*chosen).values(stands=False))

    def standing(self) -> dict[str, dict[Event, str]]:
        """The texts, by monitor and event."""
        columns = _findings.c.monitor, _findings.c.event, _findings.c.text
        query = sa.select(*columns).where(_findings.c.stands).order_by(_findings.c.found_at)
        texts: dict[str, dict[Event, str]] = defaultdict(dict)
        with self._database.reading() as connection:
            for monitor, event, text in connection.execute(query):
                texts[monitor][event] = text
        return texts

    def current(self) -> set[tuple[str, Event]]:
        """The monitor and event of each finding that stands or is recent."""
        query = sa.select(_findings.c.monitor, _findings.c.event).where(_is_current()).distinct()
        with self._database.reading() as connection:
            return {(monitor, event) for monitor, event in connection.execute(query)}

    def refused(self) -> dict[str, tuple[int, str]]:
        """By monitor: how many findings the webhook has not taken, and one of its reasons."""
        query = (
            sa.select(_findings.c.monitor, sa.func.count(), sa.func.max(_findings.c.refusal))
            .where(_findings.c.unsent, _findings.c.refusal != "")
            .group_by(_findings.c.monitor)
        )
        with self._database.reading() as connection:
            return {monitor: (count, why) for monitor, count, why in connection.execute(query)}

    def claim(self, retry_seconds: float) -> Finding | None:
        """The next to deliver. No evaluator gets it again for `retry_seconds`."""
        now = time.time()
        is_due = _findings.c.unsent & (sa.func.abs(_findings.c.tried_at - now) >= retry_seconds)
        # The least recently tried, so that one which is always refused holds up no other.
        query = sa.select(_findings).where(is_due).order_by("tried_at", "found_at").limit(1)
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        if row is None:
            return None
        with self._database.writing() as connection:
            claim = (
                sa.update(_findings).where(_findings.c.id == row.id, is_due).values(tried_at=now)
            )
            won = connection.execute(claim).rowcount
        return Finding(row.id, row.event, row.text, row.body) if won else None

    def note_delivery(self, finding: Finding, refusal: str) -> None:
        """Also removes the rows that are no longer needed."""
        statement = sa.update(_findings).where(_findings.c.id == finding.id, _findings.c.unsent)
        with self._database.writing() as connection:
            connection.execute(statement.values(unsent=bool(refusal), refusal=refusal))
            connection.execute(sa.delete(_findings).where(~_findings.c.unsent, ~_is_current()))


def _is_current() -> sa.ColumnElement[bool]:
    return _findings.c.stands | (sa.func.abs(_findings.c.found_at - time.time()) < RECENT_SECONDS)
