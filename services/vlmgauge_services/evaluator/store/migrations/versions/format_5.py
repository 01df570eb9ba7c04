"""Adds served reports, series, monitors' findings, runs' deaths, and what pruning keeps track of.

`RunStore` fills series_runs when it opens, since that takes the code which reads a run.
"""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    _add_reports()
    _add_monitoring()
    _add_deaths()
    _add_housekeeping()


def _add_reports() -> None:
    op.create_table(
        "reports",
        sa.Column("run_id", sa.Text),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("page", sa.LargeBinary, nullable=False),
        sa.Column("cell_index", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pk_reports"),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_reports_run_id", ondelete="CASCADE"
        ),
    )


def _add_monitoring() -> None:
    op.create_table(
        "series_runs",
        sa.Column("run_id", sa.Text),
        sa.Column("series", sa.Text, nullable=False),
        sa.Column("line", sa.Text, nullable=False),
        sa.Column("dataset", sa.Text, nullable=False),
        sa.Column("grid", sa.Text, nullable=False),
        sa.Column("named", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("verdict", sa.Text),
        sa.Column("figures", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pk_series_runs"),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_series_runs_run_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_series_runs_series", "series_runs", ["series"])
    op.create_index("ix_series_runs_at", "series_runs", ["at"])
    op.create_table(
        "findings",
        sa.Column("id", sa.Text),
        sa.Column("monitor", sa.Text, nullable=False),
        sa.Column("event", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("found_at", sa.Double, nullable=False),
        sa.Column("stands", sa.Boolean, nullable=False),
        sa.Column("unsent", sa.Boolean, nullable=False),
        sa.Column("tried_at", sa.Double, nullable=False),
        sa.Column("refusal", sa.Text, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_findings"),
    )
    op.create_index("ix_findings_monitor", "findings", ["monitor"])
    op.add_column("monitors", sa.Column("turn", sa.Text, nullable=False, server_default=""))
    op.add_column("monitors", sa.Column("clock", sa.Double, nullable=False, server_default="0"))
    # When its last turn began, which is a time that the clock has shown.
    op.execute("UPDATE monitors SET clock = next_run_at - interval_seconds")


def _add_deaths() -> None:
    op.create_table(
        "deaths",
        sa.Column("run_id", sa.Text),
        sa.Column("record", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pk_deaths"),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name="fk_deaths_run_id", ondelete="CASCADE"
        ),
    )


def _add_housekeeping() -> None:
    op.create_table(
        "claims",
        sa.Column("name", sa.Text),
        sa.Column("claimed_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_claims"),
    )
    op.create_table(
        "totals",
        sa.Column("name", sa.Text),
        sa.Column("bytes", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_totals"),
    )
