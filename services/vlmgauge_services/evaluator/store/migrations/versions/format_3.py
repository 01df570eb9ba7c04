"""Adds monitors, pinned baselines, and the model line of published runs."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("runs", sa.Column("line", sa.Text, nullable=False, server_default=""))
    op.create_table(
        "pins",
        sa.Column("series", sa.Text),
        sa.Column("run_id", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("series", name="pk_pins"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_pins_run_id", ondelete="CASCADE"),
    )
    op.create_table(
        "monitors",
        sa.Column("name", sa.Text),
        sa.Column("spec", sa.JSON, nullable=False),
        sa.Column("interval_seconds", sa.Double, nullable=False),
        sa.Column("policy", sa.JSON),
        sa.Column("next_run_at", sa.Double, nullable=False),
        sa.Column("last_run", sa.Text, nullable=False),
        sa.Column("settled", sa.Boolean, nullable=False),
        sa.Column("trouble", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("succeeded_at", sa.Double),
        sa.PrimaryKeyConstraint("name", name="pk_monitors"),
    )
