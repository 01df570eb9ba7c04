"""The first format: images, datasets, runs, cells, the cache and baselines."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "images",
        sa.Column("blob", sa.Text),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("width", sa.Integer, nullable=False),
        sa.Column("height", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("blob", name="pk_images"),
    )
    op.create_table(
        "datasets",
        sa.Column("id", sa.Text),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("item_count", sa.Integer, nullable=False),
        sa.Column("report", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_datasets"),
    )
    op.create_table(
        "items",
        sa.Column("dataset_id", sa.Text),
        sa.Column("position", sa.Integer),
        sa.Column("item", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("dataset_id", "position", name="pk_items"),
        sa.ForeignKeyConstraint(
            ["dataset_id"], ["datasets.id"], name="fk_items_dataset_id", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Text),
        sa.Column("request_digest", sa.Text),
        sa.Column("spec", sa.JSON),
        sa.Column("spec_digest", sa.Text, index=True),
        sa.Column("state", sa.Text, nullable=False, index=True),
        sa.Column("activity", sa.Text, nullable=False),
        sa.Column("provenance", sa.JSON),
        sa.Column("summary", sa.JSON, nullable=False),
        sa.Column("summary_slices", sa.JSON),
        sa.Column("comparison", sa.JSON),
        sa.Column("comparison_slices", sa.JSON),
        sa.Column("failure", sa.JSON),
        sa.Column("baseline_run", sa.Text, nullable=False),
        sa.Column("gate_run", sa.Text),
        sa.Column("full_grid", sa.Boolean, nullable=False),
        sa.Column("promote_as", sa.Text),
        sa.Column("stack_id", sa.Text, nullable=False),
        sa.Column("lease_holder", sa.Text),
        sa.Column("lease_expires_at", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sa.Column("finished_at", sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.UniqueConstraint("request_digest", name="uq_runs_request_digest"),
    )
    op.create_table(
        "cells",
        sa.Column("run_id", sa.Text),
        sa.Column("key", sa.Text),
        sa.Column("cached", sa.Boolean, nullable=False),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Column("cell", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "key", name="pk_cells"),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_cells_run_id", ondelete="CASCADE"
        ),
    )
    op.create_table(
        "cache",
        sa.Column("key", sa.Text),
        sa.Column("value", sa.JSON, nullable=False),
        sa.Column("used_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_cache"),
    )
    op.create_table(
        "baselines",
        sa.Column("name", sa.Text),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.Column("promoted_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_baselines"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_baselines_run_id"),
    )
