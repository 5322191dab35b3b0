"""Every kind of job that the service orders, and what its row holds."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from insightseg.jobs.model import Job, Priority
from insightseg.label_studio.messages import Annotation, Task

START_TRAINING = "Start Training"


class JobKind(StrEnum):
    LEARN = "learn"
    RETRACT = "retract"
    RECONCILE = "reconcile"
    COMPARE = "compare"
    ANALYSE = "analyse"
    DERIVE = "derive"
    ADAPT = "adapt"
    PREDICT = "predict"
    RELEASE = "release"
    REFRESH = "refresh"
    PREPARE = "prepare"
    SWEEP = "sweep"
    RESTAMP = "restamp"
    ANNOUNCE = "announce"


@dataclass(frozen=True)
class PredictOptions:
    """How someone asked for predictions. The defaults are those of Retrieve Predictions."""

    prelabel: bool = False
    """Labelled tasks are passed over, and a failure that would repeat for each task ends the batch."""
    refine: bool = False
    recheck: bool = False
    """Predict again although the task has a prediction of the present version."""
    redo: bool = False
    """Also where that prediction is refined, or a VLM's."""


def task_subject(task: int) -> str:
    return f"task {task}"


def learn(project: str, task: Task, annotation: Annotation, priority: Priority, *, asked: bool = True) -> Job:
    """Each revision is its own job, so that a late one cannot take the place of a newer."""
    saved = annotation.time or time.time()
    subject = f"annotation {annotation.id} of {task_subject(task.id)}, saved {datetime.fromtimestamp(saved, UTC)}"
    payload = {"task": task.bare().model_dump(mode="json"), "annotation": annotation.model_dump(mode="json")}
    return Job(project, JobKind.LEARN, subject, priority, {**payload, "time": saved, "asked": asked})


def task_learned(payload: Mapping[str, Any]) -> int:
    """The task whose data the payload of a `learn` job holds."""
    return int(payload["task"]["id"])


def retract(project: str, annotation: int) -> Job:
    return Job(project, JobKind.RETRACT, f"annotation {annotation}", Priority.LESSON, {"annotation": annotation})


def reconcile(project: str, *, since: float | None = None, asked: bool = False) -> Job:
    subject = START_TRAINING if asked else "all tasks" if since is None else "recent changes"
    return Job(project, JobKind.RECONCILE, subject, Priority.RECONCILE, {"since": since, "asked": asked})


def compare(project: str, origin: Job, learned: Mapping[int, list[int]]) -> Job:
    """`learned` has, for each task of one page, the annotations that memory held before the page was listed."""
    subject = f"tasks {min(learned)} to {max(learned)} ({origin.subject})"
    payload = {"learned": list(learned.items()), "asked": origin.payload["asked"]}
    return Job(project, JobKind.COMPARE, subject, Priority.RECONCILE, payload)


def analyse(project: str) -> Job:
    return Job(project, JobKind.ANALYSE, "corrections that the VLM has not explained", Priority.BACKLOG)


def derive(project: str, models: str) -> Job:
    subject = "lessons that were imported, or made with other models"
    return Job(project, JobKind.DERIVE, subject, Priority.BACKLOG, needs=models)


def adapt(project: str, models: str) -> Job:
    return Job(project, JobKind.ADAPT, "the adapters that draw as the team does", Priority.BACKLOG, needs=models)


def predict(project: str, task: int, options: PredictOptions, needs: str = "") -> Job:
    return Job(
        project, JobKind.PREDICT, task_subject(task), Priority.BATCH, {"task": task, "wish": asdict(options)}, needs
    )


def release(project: str, last_task: int, version: str, until: float) -> Job:
    payload = {"task": last_task, "version": version, "until": until}
    return Job(project, JobKind.RELEASE, "the rest of Retrieve Predictions", Priority.BATCH, payload)


def refresh(project: str, task: int, priority: Priority = Priority.SUCCESSOR) -> Job:
    return Job(project, JobKind.REFRESH, task_subject(task), priority, {"task": task})


def restamp(project: str, task: int, priority: Priority) -> Job:
    return Job(project, JobKind.RESTAMP, task_subject(task), priority, {"task": task})


def announce(project: str, version: str, *, by_id: bool) -> Job:
    """`by_id` says that the label stream opens only upcoming tasks."""
    payload = {"version": version, "by_id": by_id}
    return Job(project, JobKind.ANNOUNCE, "that stored predictions are up to date", Priority.UPCOMING, payload)


def prepare(project: str, after: int = 0) -> Job:
    subject = "the tasks after the one opened last" if after else "the first unlabelled tasks"
    return Job(project, JobKind.PREPARE, subject, Priority.UPCOMING, {"after": after})


def sweep(project: str) -> Job:
    return Job(project, JobKind.SWEEP, "unlabelled tasks with a prediction", Priority.SWEEP)
