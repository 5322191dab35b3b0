"""The predictions that were handed to Label Studio. They are the baseline of annotators' corrections."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from sqlalchemy import Select, select

from insightseg.label_studio.annotations import id_prefixes
from insightseg.label_studio.messages import TITLE, StoredPrediction, Task
from insightseg.service.projects import VERSION_PREFIX
from insightseg.service.schema import served
from insightseg_core.data.regions import Prediction
from insightseg_core.memory.database import Database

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
    version: str = ""
    """The latest model version that is known to give these masks."""
    source: Prediction | None = None
    """What a VLM's prediction was before it was fitted to the editor. It is served again, since it cost money."""

    def looks_like(self, other: "Served") -> bool:
        mine, theirs = self.shown.regions, other.shown.regions
        return (self.image, len(mine)) == (other.image, len(theirs)) and all(
            any(a.label == b.label and a.mask.iou(b.mask) >= _SAME_MASK for b in theirs) for a in mine
        )


def is_own(version: str) -> bool:
    """Also true of the predictions that `label` writes for import."""
    return version.lower() == TITLE.lower() or version.startswith(VERSION_PREFIX)


def newest_own(task: Task) -> StoredPrediction | None:
    own = (prediction for prediction in task.predictions if is_own(prediction.model_version))
    return max(own, key=lambda prediction: prediction.id, default=None)


class ServedPredictions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def store(self, project: str, task: int, record: Served) -> None:
        """Call before the prediction leaves the process. Equal predictions have one id, and are stored once."""
        known = select(served.c.grade, served.c.prediction["version"].as_string()).where(served.c.id == record.id)
        with self._database.read() as connection:
            grade, version = connection.execute(known).first() or (None, None)
        if grade is not None and grade >= record.grade and version == record.version:
            return
        source = {"source": record.source.to_json()} if record.source else {}
        values = {
            "grade": max(record.grade, grade or 0),
            "prediction": {**record.shown.to_json(), "version": record.version, **source},
        }
        row = {"id": record.id, "project": project, "task": task, "image": record.image, "time": time.time()}
        insert = self._database.insert(served).values(**row, **values, regions=len(record.shown.regions))
        with self._database.write() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values))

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
        if stored.result or not is_own(stored.model_version):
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
        if row is None:
            return None
        shown = Prediction.from_json(row.prediction)
        source = Prediction.from_json(row.prediction["source"]) if "source" in row.prediction else None
        return Served(row.id, row.image, Grade(row.grade), shown, row.prediction.get("version", ""), source)


def _of(project: str, task: int) -> Select[Any]:
    return select(served).where(served.c.project == project, served.c.task == task)
