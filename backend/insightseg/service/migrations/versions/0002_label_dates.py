"""Since when each label of a project has been on offer."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, String, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "label_dates",
        Column("project", String(64), primary_key=True),
        Column("label", Text, primary_key=True),
        Column("since", Double, nullable=False),
        Column("exact", Boolean, nullable=False),
    )
