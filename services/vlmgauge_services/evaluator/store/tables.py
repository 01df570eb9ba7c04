"""The schema. A change here needs a migration in migrations/versions. Times are Unix seconds."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)

_JSON = JSON(none_as_null=True)

images = Table(
    "images",
    metadata,
    Column("blob", Text, primary_key=True),
    Column("sha256", Text, nullable=False),
    Column("width", Integer, nullable=False),
    Column("height", Integer, nullable=False),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("digest", Text, nullable=False),
    Column("item_count", Integer, nullable=False),
    Column("report", _JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

items = Table(
    "items",
    metadata,
    Column("dataset_id", ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("item", _JSON, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("request_digest", Text, unique=True),
    Column("spec", _JSON),
    Column("spec_digest", Text, index=True),
    Column("state", Text, nullable=False, index=True),
    Column("activity", Text, nullable=False),
    Column("provenance", _JSON),
    # Slices are most of a result's size, so they are kept apart and lists do not read them.
    Column("summary", _JSON, nullable=False),
    Column("summary_slices", _JSON),
    Column("comparison", _JSON),
    Column("comparison_slices", _JSON),
    Column("failure", _JSON),
    Column("baseline_run", Text, nullable=False),
    # For a baseline checkpoint's run: the gate that drives it.
    Column("gate_run", Text),
    Column("full_grid", Boolean, nullable=False),
    Column("promote_as", Text),
    Column("stack_id", Text, nullable=False),
    Column("lease_holder", Text),
    Column("lease_expires_at", Double),
    Column("created_at", Double, nullable=False, index=True),
    Column("finished_at", Double),
    # For a published run, which has no spec to name its model line.
    Column("line", Text, nullable=False, server_default=""),
)

cells = Table(
    "cells",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    # A digest of the cell's key, since an item's id can be longer than PostgreSQL will index.
    Column("key", Text, primary_key=True),
    Column("cached", Boolean, nullable=False),
    Column("failed", Boolean, nullable=False),
    Column("cell", _JSON, nullable=False),
    # Rationales, claims and edits, apart from the cell so that metrics never read them.
    Column("evidence", _JSON),
)

reports = Table(
    "reports",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("key", Text, nullable=False),
    Column("page", LargeBinary, nullable=False),
    Column("cell_index", LargeBinary, nullable=False),
)

cache = Table(
    "cache",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", _JSON, nullable=False),
    Column("used_at", Double, nullable=False),
)

baselines = Table(
    "baselines",
    metadata,
    Column("name", Text, primary_key=True),
    Column("run_id", ForeignKey("runs.id"), nullable=False),
    Column("promoted_at", Double, nullable=False),
)

promotions = Table(
    "promotions",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", ForeignKey("baselines.name", ondelete="CASCADE"), nullable=False),
    # No foreign key: the history outlives a run that is deleted once it has been replaced.
    Column("run_id", Text, nullable=False),
    Column("promoted_at", Double, nullable=False),
    Column("rolled_back_at", Double),
)

pins = Table(
    "pins",
    metadata,
    # A digest of the model line and grid. Those of version 0.1 took in the dataset's name too.
    Column("series", Text, primary_key=True),
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), nullable=False),
)

monitors = Table(
    "monitors",
    metadata,
    Column("name", Text, primary_key=True),
    Column("spec", _JSON, nullable=False),
    Column("interval_seconds", Double, nullable=False),
    Column("policy", _JSON),
    Column("next_run_at", Double, nullable=False),
    Column("last_run", Text, nullable=False),
    Column("settled", Boolean, nullable=False),
    Column("trouble", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("succeeded_at", Double),
    # Names the next run. It is drawn at random, since a time can come twice.
    Column("turn", Text, nullable=False, server_default=""),
    # A recent reading of the clock. If the clock is now well before it, it has been set back.
    Column("clock", Double, nullable=False, server_default="0"),
)

findings = Table(
    "findings",
    metadata,
    Column("id", Text, primary_key=True),
    # No foreign key: what a monitor found is delivered even if the monitor is deleted.
    Column("monitor", Text, nullable=False, index=True),
    Column("event", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("found_at", Double, nullable=False),
    Column("stands", Boolean, nullable=False),
    Column("unsent", Boolean, nullable=False),
    Column("tried_at", Double, nullable=False),
    # Why the last delivery failed.
    Column("refusal", Text, nullable=False),
    Column("body", _JSON, nullable=False),
)

series_runs = Table(
    "series_runs",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    # A digest of the model line and grid.
    Column("series", Text, nullable=False, index=True),
    Column("line", Text, nullable=False),
    Column("dataset", Text, nullable=False),
    Column("grid", Text, nullable=False),
    Column("named", Boolean, nullable=False),
    Column("state", Text, nullable=False),
    Column("at", Double, nullable=False, index=True),
    Column("verdict", Text),
    # Last, since SQLite reads through every column before the one that is asked for.
    Column("figures", _JSON, nullable=False),
)

deaths = Table(
    "deaths",
    metadata,
    Column("run_id", ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("record", _JSON, nullable=False),
)

claims = Table(
    "claims",
    metadata,
    Column("name", Text, primary_key=True),
    Column("claimed_at", Double, nullable=False),
)

# Kept up as images arrive, since adding up their files for each new one would take too long.
totals = Table(
    "totals",
    metadata,
    Column("name", Text, primary_key=True),
    Column("bytes", BigInteger, nullable=False),
)
