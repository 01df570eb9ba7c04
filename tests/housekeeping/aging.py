"""Makes a store older, so that no test waits for a grace period."""

import os
from contextlib import suppress

import sqlalchemy as sa

from vlmgauge_services.evaluator.store import tables

DAY = 86_400
SMALL = {"corruptions": "contrast", "severities": [1]}


def age(stack, days=1):
    runs, seconds = tables.runs.c, days * DAY
    with stack.store.database.writing() as connection:
        for at in (
            tables.claims.c.claimed_at,
            tables.cache.c.used_at,
            runs.created_at,
            runs.finished_at,
        ):
            connection.execute(sa.update(at.table).values({at: at - seconds}))
    for path in stack.settings["home"].rglob("*"):
        with suppress(FileNotFoundError):
            then = path.stat().st_mtime - seconds
            os.utime(path, (then, then))


def image_files(stack):
    return {path.name for path in (stack.settings["home"] / "blobs").glob("*/*")}


def run_ids(stack):
    return {run.id for run in stack.client.list_runs()}
