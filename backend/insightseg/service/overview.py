"""What the service knows about a memory, for its page and for the commands."""

from dataclasses import dataclass

from sqlalchemy import and_, func, select

from insightseg.jobs.model import JobState, jobs
from insightseg.jobs.queue import PENDING, Condition, Queue
from insightseg.service.schema import migrate, projects
from insightseg_core.memory.database import Database


@dataclass(frozen=True)
class FailedJob:
    id: int
    kind: str
    subject: str
    attempts: int
    error: str


def projects_of(database: Database, memory: str) -> list[int]:
    """Label Studio's ids of the projects that use a memory."""
    with migrate(database).read() as connection:
        return sorted(connection.scalars(select(projects.c.number).where(projects.c.memory == memory)))


def memory_of(database: Database, project: str) -> str | None:
    """The memory that a project uses, by the project's key, if this database has met it."""
    with migrate(database).read() as connection:
        name: str | None = connection.scalar(select(projects.c.memory).where(projects.c.key == project))
    return name


def waiting_jobs(database: Database, memory: str) -> dict[str, int]:
    """How many jobs of each kind are queued or running."""
    query = select(jobs.c.kind, func.count()).where(PENDING, _of(memory)).group_by(jobs.c.kind).order_by(jobs.c.kind)
    with migrate(database).read() as connection:
        return {row[0]: row[1] for row in connection.execute(query)}


def failed_jobs(database: Database, memory: str) -> list[FailedJob]:
    """The jobs that were set aside, newest first."""
    columns = select(jobs.c.id, jobs.c.kind, jobs.c.subject, jobs.c.attempts, jobs.c.outcome)
    query = columns.where(jobs.c.state == JobState.FAILED, _of(memory)).order_by(jobs.c.due.desc())
    with migrate(database).read() as connection:
        return [FailedJob(*row) for row in connection.execute(query)]


def retry_job(database: Database, memory: str, id: int) -> bool:
    """False if the memory has no such failed job."""
    return 0 < id < 2**63 and Queue(migrate(database)).retry(and_(jobs.c.id == id, _of(memory))) > 0


def _of(memory: str) -> Condition:
    return jobs.c.project.in_(select(projects.c.key).where(projects.c.memory == memory))
