"""The application's own tables, beside those of the memories and `jobs`."""

from pathlib import Path
from weakref import WeakSet

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, MetaData, String, Table, Text

from insightseg_core.memory.database import Database

metadata = MetaData()

projects = Table(
    "projects",
    metadata,
    # Label Studio's "id.created-timestamp", which tells apart the projects of different instances.
    Column("key", String(64), primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("own_memory", Text, nullable=False, unique=True),
    Column("memory", Text, nullable=False),
    Column("config", Text, nullable=False),
    Column("instructions", Text),
    Column("engine", Text, nullable=False),
    Column("version", String(64), nullable=False),
    Column("announced", String(64), nullable=False),
    # A digest of the lessons that `version` stands for, and when they last moved it.
    Column("lessons", String(64)),
    Column("moved", Double, nullable=False),
    Column("reconciled", Double, nullable=False),
    Column("vlm_day", Integer, nullable=False),
    Column("vlm_images", Integer, nullable=False),
)

served = Table(
    "served",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("project", String(64), nullable=False),
    Column("task", BigInteger, nullable=False),
    Column("image", String(64), nullable=False),
    Column("grade", Integer, nullable=False),
    Column("time", Double, nullable=False),
    Column("regions", Integer, nullable=False),
    Column("prediction", JSON, nullable=False),
    Index("served_task", "project", "task"),
    Index("served_image", "image"),
)

label_dates = Table(
    "label_dates",
    metadata,
    Column("project", String(64), primary_key=True),
    Column("label", Text, primary_key=True),  # its `label_key`
    # When the label was seen being added, if `exact`. Otherwise the earliest time at which it surely existed.
    Column("since", Double, nullable=False),
    Column("exact", Boolean, nullable=False),
)

_migrated: WeakSet[Database] = WeakSet()


def migrate(database: Database) -> Database:
    if database not in _migrated:
        database.upgrade(Path(__file__).parent / "migrations", "service_version")
        _migrated.add(database)
    return database
