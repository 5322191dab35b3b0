"""The projects that the backend has met: their memory, their config and their model version."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, case, func, or_, select, update

from insightseg.label_studio.messages import TITLE, project_id
from insightseg.service.schema import projects
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import TOTAL_REVISION
from insightseg_core.memory.model import Snapshot

VERSION_PREFIX = "insightseg-"
DAY = 24 * 3600


@dataclass(frozen=True)
class ProjectRecord:
    key: str
    number: int
    own_memory: str
    memory: str
    config: str
    instructions: str | None
    """None until a webhook or the API has told them."""
    engine: str
    version: str
    announced: str
    """What `/setup` gives out. The label stream shows a task's prediction of that name, and asks if there is none.

    It is `version` from each move until the tasks that the stream will open are up to date, and then `TITLE`.
    """
    lessons: str | None
    moved: float
    reconciled: float
    vlm_day: int
    vlm_images: int


class Projects:
    def __init__(self, database: Database, engine: str, debounce: float) -> None:
        self._database = database
        self._engine = engine
        self._debounce = debounce
        self._writes = 0

    def find(self, key: str) -> ProjectRecord | None:
        with self._database.read() as connection:
            row = connection.execute(select(projects).where(projects.c.key == key)).first()
        return ProjectRecord(**row._asdict()) if row else None

    def __getitem__(self, key: str) -> ProjectRecord:
        project = self.find(key)
        if project is None:
            raise KeyError(key)
        return project

    def all(self) -> list[ProjectRecord]:
        with self._database.read() as connection:
            return [
                ProjectRecord(**row._asdict()) for row in connection.execute(select(projects).order_by(projects.c.key))
            ]

    def change_stamp(self) -> tuple[object, ...]:
        """One row that changes with any memory, with the set of projects, and with what this process writes to one."""
        writes, figures = self._writes, (func.count(), func.count(projects.c.lessons), func.max(projects.c.moved))
        with self._database.read() as connection:
            return writes, *connection.execute(select(TOTAL_REVISION, *figures).select_from(projects)).one()

    def create(self, key: str, config: str, instructions: str | None, memory: str | None) -> ProjectRecord:
        number, version = project_id(key), _next_version(f"{VERSION_PREFIX}0-")
        row = {"key": key, "number": number, "config": config, "instructions": instructions, "engine": self._engine}
        row |= {"version": version, "announced": version, "moved": 0, "reconciled": 0, "vlm_day": 0, "vlm_images": 0}
        with self._database.write() as connection:
            # The second insert counts only if the first name belongs to a project of another Label Studio.
            for name in (f"project-{number}", f"project-{key.replace('.', '-')}"):
                insert = self._database.insert(projects).values(own_memory=name, memory=memory or name, **row)
                connection.execute(insert.on_conflict_do_nothing())
        return self[key]

    def update(
        self, project: ProjectRecord, config: str | None, instructions: str | None, memory: str | None
    ) -> ProjectRecord:
        told = {"config": config, "instructions": instructions, "memory": memory}
        changes: dict[str, Any] = {n: value for n, value in told.items() if value not in (None, getattr(project, n))}
        if not changes:
            return project
        if changes != {"instructions": ""} or project.instructions:
            changes["version"] = _next_version(project.version)
        if "memory" in changes:
            changes.update(lessons=None, reconciled=0)
        if not self._change(project, projects.c.version == project.version, **changes):
            return self.update(self[project.key], config, instructions, memory)
        return self[project.key]

    def adopt_engine(self) -> None:
        """Move the versions of projects that were last served with other settings."""
        for project in self.all():
            if project.engine != self._engine:
                version = _next_version(project.version)
                self._change(project, projects.c.engine == project.engine, engine=self._engine, version=version)

    def move_version(self, project: ProjectRecord) -> None:
        self._change(project, version=_next_version(project.version))

    def announce(self, project: ProjectRecord) -> str:
        if project.announced not in (project.version, TITLE):
            self._change(project, projects.c.announced != TITLE, announced=projects.c.version)
            return self[project.key].announced
        return project.announced

    def announce_title(self, project: ProjectRecord, version: str) -> None:
        """Let the label stream show stored predictions, unless the version has moved on."""
        self._change(project, projects.c.version == version, announced=TITLE)

    def settle(self, project: ProjectRecord, snapshot: Snapshot) -> bool:
        """Move the version if the lessons have changed and it has not just moved. True if it did.

        `snapshot` must be taken after `project` was read.
        """
        lessons, now = _lessons_digest(snapshot), time.time()
        unchanged = projects.c.version == project.version
        if project.lessons is None:
            self._change(project, unchanged & projects.c.lessons.is_(None), lessons=lessons)
            return False
        if lessons == project.lessons or now < self.next_move(project):
            return False
        return self._change(project, unchanged, lessons=lessons, moved=now, version=_next_version(project.version))

    def next_move(self, project: ProjectRecord) -> float:
        """The time from which lessons may move the version again."""
        return project.moved + self._debounce

    def version_holds(self, project: ProjectRecord, snapshot: Snapshot) -> bool:
        """Whether the version still stands for what this process would predict."""
        return project.engine == self._engine and project.lessons == _lessons_digest(snapshot)

    def mark_reconciled(self, project: ProjectRecord) -> None:
        self._change(project, projects.c.memory == project.memory, reconciled=time.time())

    def allow_background_vlm(self, project: ProjectRecord, daily_images: int) -> bool:
        """Count one image against today's allowance, if any is left."""
        today = int(time.time() // DAY)
        new_day = projects.c.vlm_day != today
        return daily_images > 0 and self._change(
            project,
            or_(new_day, projects.c.vlm_images < daily_images),
            vlm_day=today,
            vlm_images=case((new_day, 1), else_=projects.c.vlm_images + 1),
        )

    def _change(self, project: ProjectRecord, *conditions: ColumnElement[bool], **values: Any) -> bool:
        if "version" in values:
            values["announced"] = case((projects.c.announced == TITLE, values["version"]), else_=projects.c.announced)
        statement = update(projects).where(projects.c.key == project.key, *conditions).values(values)
        with self._database.write() as connection:
            changed = connection.execute(statement).rowcount > 0
        self._writes += 1
        return changed


def _next_version(version: str) -> str:
    """The random part keeps a restored or new database from reusing a name that Label Studio has predictions of."""
    return f"{VERSION_PREFIX}{int(version.split('-')[1]) + 1}-{secrets.token_hex(3)}"


def _lessons_digest(snapshot: Snapshot) -> str:
    """Changes with corrections, adapters and people's decisions, but not when a prediction is only approved."""
    insights = sorted(
        (i.id, i.state.value, i.label, i.directive, repr(i.written), i.lessons) for i in snapshot.insights
    )
    corrected = sorted((taught.digest, taught.labels) for taught in snapshot.episodes if taught.insight_of)
    return hashlib.sha256(repr((insights, corrected, *filter(None, [snapshot.adapters_id]))).encode()).hexdigest()
