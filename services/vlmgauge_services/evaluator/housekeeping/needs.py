"""What the store still needs, and so what a prune must leave."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from vlmgauge.core.runs import ACTIVE_STATES
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.store import Store, tables
from vlmgauge_services.evaluator.store.claims import names_in
from vlmgauge_services.evaluator.store.clock import in_order

_runs = tables.runs


class RunRow(NamedTuple):
    """The little that a prune reads of a run."""

    id: str
    state: str
    baseline_run: str
    last_active_at: float
    spec: str | None
    """As JSON. An imported run has none."""

    @property
    def resumable(self) -> bool:
        stopped_short = self.state in ("failed", "cancelled", "incomplete")
        return self.state in ACTIVE_STATES or (stopped_short and self.spec is not None)


def read_runs(connection: sa.Connection, run_id: str | None = None) -> list[RunRow]:
    """Every run, newest first. Or the one run, which is then locked until the transaction ends."""
    query = sa.select(
        _runs.c.id,
        _runs.c.state,
        _runs.c.baseline_run,
        sa.func.coalesce(_runs.c.finished_at, _runs.c.created_at),
        sa.cast(_runs.c.spec, sa.Text),
    ).order_by(_runs.c.created_at.desc(), _runs.c.id.desc())
    if run_id:
        query = query.where(_runs.c.id == run_id).with_for_update()
    runs = [RunRow(*row) for row in connection.execute(query)]
    # Those from before the clock was set back only look like the newest.
    return sorted(runs, key=lambda run: not in_order(run.last_active_at)[0])


def baseline_runs(connection: sa.Connection) -> set[str]:
    """Those that are named or pinned, and for each name the run that a rollback returns to."""
    needed = {
        run_id
        for table in (tables.baselines, tables.pins)
        for run_id in connection.scalars(sa.select(table.c.run_id))
    }
    promotions, seen = tables.promotions.c, Counter[str]()
    standing = sa.select(promotions.name, promotions.run_id).where(
        promotions.rolled_back_at.is_(None)
    )
    for name, run_id in connection.execute(standing.order_by(promotions.id.desc())):
        seen[name] += 1
        if seen[name] == 2:
            needed.add(run_id)
    return needed


def runs_of_lines(series: SeriesIndex) -> set[str]:
    """The runs behind the gauges of the lines that someone has named.

    Every checkpoint is an unnamed line of its own, so sparing those would spare nearly every run.
    """
    return {
        run.id
        for one in series.all()
        if one.named
        for run in (one.baseline, one.latest, one.gate)
        if run
    }


def named_by_monitors(store: Store) -> set[str]:
    """Their last runs, datasets and uploaded checkpoints."""
    return {
        name for one in store.monitors.page() for name in names_in(one.monitor.model_dump_json())
    }


def named_by_runs(runs: Collection[RunRow]) -> set[str]:
    """Their datasets and uploaded checkpoints."""
    return {name for run in runs for name in names_in(run.spec or "")}


def unused_images(
    connection: sa.Connection, removed: Collection[str], cached_since: float
) -> set[str]:
    """Those that no item, cell's evidence or cached edit names.

    `removed` has the datasets and runs that count as gone, since a dry run leaves them in place.
    """
    unused = set(connection.scalars(sa.select(tables.images.c.blob)))
    items, cells, cache = tables.items.c, tables.cells.c, tables.cache.c
    for query in (
        _naming_images(items.dataset_id, items.item),
        _naming_images(cells.run_id, cells.evidence),
        _naming_images(cache.key, cache.value).where(cache.used_at > cached_since),
    ):
        for owner, record in connection.execute(query.execution_options(yield_per=500)):
            if owner not in removed:
                unused -= names_in(record)
    return unused


def _naming_images(owner: sa.Column[Any], record: sa.Column[Any]) -> sa.Select[Any, Any]:
    # As text, since PostgreSQL cannot look into JSON that holds a NUL.
    text = sa.cast(record, sa.Text)
    return sa.select(owner, text).where(text.contains('"blob"'))
