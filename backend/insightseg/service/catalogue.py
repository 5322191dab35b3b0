"""The memories that there are: those that were written to, and those that a project is about to teach."""

from dataclasses import dataclass

from sqlalchemy import func, select

from insightseg.service.overview import projects_of
from insightseg.service.schema import migrate, projects
from insightseg_core.data.insights import InsightState
from insightseg_core.memory import schema
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory, list_memories


@dataclass(frozen=True)
class Entry:
    name: str
    projects: list[int]
    episodes: int
    insights: int
    active: int
    bytes: int
    """Of its images, crops and evidence."""
    paused: bool


def memory_names(database: Database) -> list[str]:
    with migrate(database).read() as connection:
        of_projects = set(connection.scalars(select(projects.c.memory)))
    return sorted(of_projects.union(list_memories(database)))


def describe(memory: Memory) -> Entry:
    view = memory.view()
    blobs = schema.images.c.data, schema.evidence.c.data, schema.lessons.c.crop, schema.lessons.c.vectors
    with memory.database.read() as connection:
        sums = (select(func.sum(func.length(blob))).where(blob.table.c.memory == memory.name) for blob in blobs)
        size = sum(connection.scalar(query) or 0 for query in sums)
    return Entry(
        memory.name,
        projects_of(memory.database, memory.name),
        len(view.records),
        len(view.snapshot.insights),
        sum(insight.state is InsightState.ACTIVE for insight in view.snapshot.insights),
        size,
        view.controls.paused,
    )
