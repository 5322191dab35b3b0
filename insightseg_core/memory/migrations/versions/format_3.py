"""A table for each memory's adapters. They are trained in the background, so it starts empty."""

from alembic import op
from sqlalchemy import JSON, Column, LargeBinary, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "adapters",
        Column("memory", Text, primary_key=True),
        Column("id", Text, nullable=False),
        Column("basis", JSON, nullable=False),
        Column("data", LargeBinary, nullable=False),
    )
