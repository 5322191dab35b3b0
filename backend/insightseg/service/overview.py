"""What the service knows about a memory, for its page and for the commands."""

from collections import Counter

from sqlalchemy import select

from insightseg.jobs.model import PENDING, JobFilter, JobState, JobStatus
from insightseg.jobs.queue import Queue
from insightseg.service.schema import migrate, projects
from insightseg_core.memory.database import Database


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
    waiting: Counter[str] = Counter()
    for counted in Queue(database).counts(JobFilter(project_keys(database, memory), states=PENDING)):
        waiting[counted.kind] += counted.count
    return dict(waiting)


def failed_jobs(database: Database, memory: str) -> list[JobStatus]:
    """The jobs that were set aside, newest first."""
    return Queue(database).find(JobFilter(project_keys(database, memory), states=[JobState.FAILED]))


def retry_job(database: Database, memory: str, id: int) -> bool:
    """False if the memory has no such failed job."""
    return 0 < id < 2**63 and Queue(database).retry(JobFilter(project_keys(database, memory), ids=[id])) > 0


def project_keys(database: Database, memory: str) -> list[str]:
    with migrate(database).read() as connection:
        return list(connection.scalars(select(projects.c.key).where(projects.c.memory == memory)))
