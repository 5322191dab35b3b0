"""The first format."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, String, Text

revision = "1"
down_revision = None


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def upgrade() -> None:
    op.create_table(
        "projects",
        Column("key", String(64), primary_key=True),
        Column("own_memory", Text, nullable=False, unique=True),
        Column("instructions", Text),
        Column("lessons", String(64)),
        *_required(number=BigInteger, memory=Text, config=Text, engine=Text, version=String(64), announced=String(64)),
        *_required(moved=Double, reconciled=Double, vlm_day=Integer, vlm_images=Integer),
    )
    op.create_table(
        "served",
        Column("id", String(32), primary_key=True),
        *_required(project=String(64), task=BigInteger, image=String(64), grade=Integer, time=Double),
        *_required(regions=Integer, prediction=JSON),
    )
    op.create_index("served_task", "served", ["project", "task"])
    op.create_index("served_image", "served", ["image"])
    op.create_table(
        "jobs",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_required(project=String(64), kind=String(32), subject=String(128), priority=Integer, needs=Text),
        *_required(state=String(16), due=Double, lease=String(32), revision=Integer, attempts=Integer),
        *_required(final=Boolean, outcome=Text, payload=JSON),
    )
    op.create_index("jobs_identity", "jobs", ["project", "kind", "subject"], unique=True)
    op.create_index("jobs_order", "jobs", ["state", "priority", "due"])
