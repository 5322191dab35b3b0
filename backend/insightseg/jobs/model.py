"""A job, and the table that holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, MetaData, String, Table, Text


class Priority(IntEnum):
    """Lower goes first."""

    LESSON = 0  # what an annotator has just submitted or deleted
    RECONCILE = 1
    BACKLOG = 2  # older annotations
    UPCOMING = 3  # tasks that annotators are about to open
    BATCH = 4
    SUCCESSOR = 5
    SWEEP = 6  # last, so that one round of successors ends before the next is planned


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class Job:
    """Work that is safe to do twice. There is one row for each `project`, `kind` and `subject`."""

    project: str
    kind: str
    subject: str
    """What it is about, in words that people can read."""
    priority: Priority
    payload: Mapping[str, Any] = field(default_factory=dict)
    needs: str = ""
    """If set, only a job runner that offers exactly this may take the job."""


@dataclass(frozen=True)
class Claim:
    """A job that one runner holds, for as long as it renews the lease."""

    id: int
    job: Job
    lease: str
    revision: int
    attempts: int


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
    # Queued: when it may start. Running: when its lease ends. Otherwise: when it ended.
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
