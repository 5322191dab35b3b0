"""The first format."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "1"
down_revision = None


def _table(name: str, key: tuple[str, ...], /, **types: Any) -> None:
    columns = (Column(column, kind, nullable=False, primary_key=column in key) for column, kind in types.items())
    op.create_table(name, *columns)


def upgrade() -> None:
    _table("memories", ("name",), name=Text, revision=Integer, controls=JSON)
    _table(
        "episodes",
        ("memory", "key"),
        memory=Text,
        key=Text,
        revision=Integer,
        time=Double,
        origin=JSON,
        image=Text,
        content=Text,
        encoder=Text,
        analysed=Boolean,
        held=Boolean,
        summary=JSON,
    )
    for column in ("revision", "image", "encoder"):
        op.create_index(f"episodes_by_{column}", "episodes", ["memory", column])
    _table("episode_bodies", ("memory", "key"), memory=Text, key=Text, body=JSON)
    _table("images", ("memory", "digest"), memory=Text, digest=Text, data=LargeBinary)
    _table(
        "lessons", ("memory", "id"), memory=Text, id=Text, key=Text, about=JSON, vectors=LargeBinary, crop=LargeBinary
    )
    op.create_index("lessons_by_episode", "lessons", ["memory", "key"])
    _table("evidence", ("memory", "key", "part"), memory=Text, key=Text, part=Text, digest=Text, data=LargeBinary)
    _table(
        "former_wordings",
        ("memory", "id"),
        memory=Text,
        id=Text,
        time=Double,
        image=Text,
        about=JSON,
        vector=LargeBinary,
    )
    _table("overrides", ("memory", "position"), memory=Text, position=Integer, override=JSON)
    _table("tombstones", ("memory", "key"), memory=Text, key=Text)
    _table("purged_images", ("memory", "digest"), memory=Text, digest=Text)
    op.create_table(
        "vlm_usage",
        Column("id", Integer, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("memory", "image", "agent", "model")),
        *(Column(name, Text, nullable=False, server_default="") for name in ("task", "request")),
        *(Column(name, Integer, nullable=False) for name in ("calls", "input_tokens", "output_tokens")),
        *(Column(name, Double, nullable=False) for name in ("time", "cost")),
        Column("reply", Text),
    )
    for column in ("time", "request"):
        op.create_index(f"vlm_usage_by_{column}", "vlm_usage", [column])
