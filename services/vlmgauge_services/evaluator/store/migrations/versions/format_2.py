"""Adds the evidence of persuasion cells."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("cells", sa.Column("evidence", sa.JSON))
