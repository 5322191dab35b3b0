"""A job, its states, and how to say which jobs are meant."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any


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


PENDING = (JobState.QUEUED, JobState.RUNNING)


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


@dataclass(frozen=True)
class JobStatus:
    id: int
    kind: str
    subject: str
    state: JobState
    attempts: int
    outcome: str
    """How it ended, or why it failed or waits."""
    due: float
    """Queued: when it may start. Running: when its lease ends. Otherwise: when it ended."""


@dataclass(frozen=True)
class JobCount:
    kind: str
    state: JobState
    count: int
    earliest_due: float


@dataclass(frozen=True)
class JobFilter:
    """A job matches if it has one of the values of each field. A field left at None allows any."""

    projects: Collection[str] | None = None
    kinds: Collection[str] | None = None
    subjects: Collection[str] | None = None
    priorities: Collection[Priority] | None = None
    needs: Collection[str] | None = None
    states: Collection[JobState] | None = None
    outcomes: Collection[str] | None = None
    ids: Collection[int] | None = None
    due_after: float | None = None
