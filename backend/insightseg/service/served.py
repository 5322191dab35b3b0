"""The predictions that were handed to Label Studio. They are the baseline of annotators' corrections."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from sqlalchemy import Select, select, update

from insightseg.label_studio.annotations import id_prefixes
from insightseg.label_studio.messages import StoredPrediction, Task
from insightseg.service.projects import VERSION_PREFIX
from insightseg.service.schema import served
from insightseg_core.memory.database import Database
from insightseg_core.regions import Prediction

_SAME_MASK = 0.98  # IoU; a smaller change is not worth a new row to anyone


class Grade(IntEnum):
    """Who made a prediction. One that cost more is not replaced by a cheaper one unless someone asks."""

    LOCAL = 0
    VLM = 1
    REFINED = 2


@dataclass(frozen=True)
class Served:
    id: str
    """The prefix of its regions' ids."""
    image: str
    grade: Grade
    shown: Prediction

    def looks_like(self, other: "Served") -> bool:
        mine, theirs = self.shown.regions, other.shown.regions
        return (self.image, len(mine)) == (other.image, len(theirs)) and all(
            any(a.label == b.label and a.mask.iou(b.mask) >= _SAME_MASK for b in theirs) for a in mine
        )


def newest_own(task: Task) -> StoredPrediction | None:
    own = (prediction for prediction in task.predictions if prediction.model_version.startswith(VERSION_PREFIX))
    return max(own, key=lambda prediction: prediction.id, default=None)


class ServedPredictions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def store(self, project: str, task: int, record: Served) -> None:
        """Call before the prediction leaves the process. Equal predictions have one id, and are stored once."""
        with self._database.read() as connection:
            grade = connection.scalar(select(served.c.grade).where(served.c.id == record.id))
        if grade is None:
            row = {"id": record.id, "project": project, "task": task, "image": record.image, "grade": record.grade}
            row |= {"time": time.time(), "regions": len(record.shown.regions), "prediction": record.shown.to_json()}
            with self._database.write() as connection:
                connection.execute(self._database.insert(served).values(row).on_conflict_do_nothing())
        elif grade < record.grade:
            with self._database.write() as connection:
                connection.execute(update(served).where(served.c.id == record.id).values(grade=record.grade))

    def with_ids(self, project: str, task: int, prefixes: Sequence[str]) -> Served | None:
        """The first of these that was served for the task."""
        found = (
            self._first(_of(project, task).where(served.c.id == prefix)) for prefix in prefixes if prefix.isalnum()
        )
        return next((record for record in found if record), None)

    def behind(self, project: str, task: int, stored: StoredPrediction | None) -> Served | None:
        """Our record of a prediction that Label Studio holds; None if it is another model's."""
        if stored is None:
            return None
        if prefixes := id_prefixes(stored.result):
            return self.with_ids(project, task, prefixes)
        if stored.result or not stored.model_version.startswith(VERSION_PREFIX):
            return None
        return self._first(_of(project, task).where(served.c.regions == 0).order_by(served.c.time.desc()))

    def latest(self, project: str, task: int, before: float) -> Served | None:
        """Or the last of all, if the two machines' clocks make it seem that none came before."""
        return self._first(_of(project, task).order_by(served.c.time > before, served.c.time.desc()))

    def tasks(self, project: str) -> set[int]:
        with self._database.read() as connection:
            return set(connection.scalars(select(served.c.task).where(served.c.project == project).distinct()))

    def _first(self, query: Select[Any]) -> Served | None:
        with self._database.read() as connection:
            row = connection.execute(query.limit(1)).first()
        return Served(row.id, row.image, Grade(row.grade), Prediction.from_json(row.prediction)) if row else None


def _of(project: str, task: int) -> Select[Any]:
    return select(served).where(served.c.project == project, served.c.task == task)
