"""The table that holds jobs. Only the queue reads or changes its rows."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, MetaData, String, Table, Text

metadata = MetaData()

jobs = Table(
    "jobs",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("project", String(64), nullable=False),
    Column("kind", String(32), nullable=False),
    Column("subject", String(128), nullable=False),
    Column("priority", Integer, nullable=False),
    Column("needs", Text, nullable=False),
    Column("state", String(16), nullable=False),
    Column("due", Double, nullable=False),
    Column("lease", String(32), nullable=False),
    # Counts requests, so that one which arrives while the job runs makes it run again.
    Column("revision", Integer, nullable=False),
    Column("attempts", Integer, nullable=False),
    # Whether a failure is known to recur until someone changes something.
    Column("final", Boolean, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("payload", JSON, nullable=False),
    Index("jobs_identity", "project", "kind", "subject", unique=True),
    Index("jobs_order", "state", "priority", "due"),
)
