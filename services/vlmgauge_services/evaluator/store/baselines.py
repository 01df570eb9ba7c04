"""The runs that others are compared with: named ones for gates, and pinned ones for drift."""

import re
import time
from typing import Any

import sqlalchemy as sa

from vlmgauge.comparison.grounds import same_results
from vlmgauge.core.errors import InputError, NotFoundError, StateError
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.runs import Baseline, Promotion, Run
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.clock import in_order
from vlmgauge_services.evaluator.store.database import Database

_baselines = tables.baselines
_promotions = tables.promotions


class BaselineStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def promote(self, name: str, run: Run, *, unless_moved: bool = False) -> None:
        """Raises `StateError` if `name_baseline` refuses."""
        with self._database.writing() as connection:
            if not _keep_run(connection, run.id):
                raise NotFoundError(f"Run {run.id} has been deleted.")
            refusal = name_baseline(self._database, connection, name, run, unless_moved)
        if refusal:
            raise StateError(refusal)

    def check(self, name: str, run: Run, *, unless_moved: bool = False) -> None:
        """Raise what `promote` would raise now."""
        with self._database.reading() as connection:
            current = connection.execute(_named(name)).first()
            refusal = current and _refusal(connection, current, run, unless_moved)
        if refusal:
            raise StateError(refusal)

    def roll_back(self, name: str, from_run: str = "") -> Baseline:
        """Undo the latest promotion that stands. With `from_run`, only if it is of that run."""
        standing = _history(name).where(_promotions.c.rolled_back_at.is_(None)).limit(2)
        with self._database.writing() as connection:
            _lock_name(connection, name)
            latest, *earlier = connection.execute(standing)
            if from_run not in ("", latest.run_id):
                raise StateError(f"The baseline {name!r} is now {latest.run_id}, not {from_run}.")
            if not earlier:
                raise StateError(f"The baseline {name!r} has no earlier run to go back to.")
            if not _keep_run(connection, run_id := earlier[0].run_id):
                raise StateError(
                    f"The baseline {name!r} was {run_id} before, and that run has been deleted. "
                    f"Promote another run: `vlmgauge baselines history {name}` lists its past ones."
                )
            now = time.time()
            undone = sa.update(_promotions).where(_promotions.c.id == latest.id)
            connection.execute(undone.values(rolled_back_at=now))
            return _point(connection, name, run_id, now)

    def history(self, name: str, size: int, token: str) -> tuple[list[Promotion], str]:
        """Some of a name's promotions, newest first, and where the next page starts."""
        query = _history(name).limit(size)
        if token:
            if not re.fullmatch(r"[0-9]{1,9}", token):
                raise InputError(f"{token!r} is not a page token.")
            query = query.where(_promotions.c.id < int(token))
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        if not (rows or token):
            raise _no_such(name)
        next_token = str(rows[-1].id) if len(rows) == size else ""
        return [Promotion(**row._mapping) for row in rows], next_token

    def page(self, size: int, after: str) -> list[Baseline]:
        query = sa.select(_baselines).where(_baselines.c.name > after).order_by("name").limit(size)
        with self._database.reading() as connection:
            return [Baseline(**row._mapping) for row in connection.execute(query)]

    def delete(self, name: str) -> None:
        with self._database.writing() as connection:
            statement = sa.delete(_baselines).where(_baselines.c.name == name)
            if connection.execute(statement).rowcount == 0:
                raise _no_such(name)

    def pin(self, series: str, run_id: str) -> None:
        insert = self._database.insert(tables.pins).values(series=series, run_id=run_id)
        upsert = insert.on_conflict_do_update(index_elements=["series"], set_={"run_id": run_id})
        members = sa.select(tables.series_runs.c.run_id).where(
            tables.series_runs.c.series == series
        )
        with self._database.writing() as connection:
            if not _keep_run(connection, run_id):
                raise NotFoundError(f"Run {run_id} has been deleted.")
            # By their runs, since the pins of version 0.1 have other keys.
            connection.execute(sa.delete(tables.pins).where(tables.pins.c.run_id.in_(members)))
            connection.execute(upsert)

    def pins(self) -> dict[str, str]:
        with self._database.reading() as connection:
            return {row.series: row.run_id for row in connection.execute(sa.select(tables.pins))}


def name_baseline(
    database: Database, connection: sa.Connection, name: str, run: Run, unless_moved: bool = False
) -> str | None:
    """Point a name at a run, or else say why not. No one can move it between the two."""
    now = time.time()
    insert = database.insert(_baselines).values(name=name, run_id=run.id, promoted_at=now)
    is_new = connection.scalar(insert.on_conflict_do_nothing().returning(_baselines.c.name))
    if not is_new:
        current = _lock_name(connection, name)
        if current.run_id == run.id:
            return None
        if refusal := _refusal(connection, current, run, unless_moved):
            return refusal
        _point(connection, name, run.id, now)
    connection.execute(sa.insert(_promotions).values(name=name, run_id=run.id, promoted_at=now))
    return None


def _refusal(
    connection: sa.Connection, current: sa.Row[Any], run: Run, unless_moved: bool
) -> str | None:
    """A gate's verdict holds only against its own baseline, so it may replace no other run."""
    refused = f"Run {run.id} was not promoted: the baseline {current.name!r} is {current.run_id}"
    # A gate that was published here has its verdict, and no spec.
    is_gate = run.spec.gate if run.spec else run.comparison
    if is_gate and not _are_alike(connection, current.run_id, run.baseline_run):
        return (
            f"{refused}, and the gate was judged against {run.baseline_run or 'a run elsewhere'}. "
            f"Start a new gate with --baseline {current.name}."
        )
    if unless_moved and in_order(current.promoted_at) > in_order(run.created_at.timestamp()):
        return (
            f"{refused}, which it became after this run began. To replace it all the same: "
            f"vlmgauge baselines promote {run.id} {current.name}"
        )
    return None


def _are_alike(connection: sa.Connection, *run_ids: str) -> bool:
    """Whether they are one run, or the same results twice, as a run and its exported file are."""
    query = sa.select(tables.runs.c.provenance).where(tables.runs.c.id.in_(run_ids))
    known = [Provenance(**stored) for stored in connection.scalars(query) if stored]
    return len(set(run_ids)) == 1 or (len(known) == 2 and same_results(*known))


def _named(name: str) -> sa.Select[Any]:
    return sa.select(_baselines).where(_baselines.c.name == name)


def _lock_name(connection: sa.Connection, name: str) -> sa.Row[Any]:
    """The name's row, which no one else can change until the transaction ends."""
    if (row := connection.execute(_named(name).with_for_update()).first()) is None:
        raise _no_such(name)
    return row


def _keep_run(connection: sa.Connection, run_id: str) -> bool:
    """Whether the run exists. If so, no one can delete it until the transaction ends."""
    query = sa.select(tables.runs.c.id).where(tables.runs.c.id == run_id)
    return connection.scalar(query.with_for_update(read=True, key_share=True)) is not None


def _point(connection: sa.Connection, name: str, run_id: str, now: float) -> Baseline:
    update = sa.update(_baselines).where(_baselines.c.name == name).returning(_baselines)
    row = connection.execute(update.values(run_id=run_id, promoted_at=now)).one()
    return Baseline(**row._mapping)


def _history(name: str) -> sa.Select[Any]:
    return (
        sa.select(_promotions).where(_promotions.c.name == name).order_by(_promotions.c.id.desc())
    )


def _no_such(name: str) -> NotFoundError:
    return NotFoundError(f"There is no baseline named {name!r}.")
