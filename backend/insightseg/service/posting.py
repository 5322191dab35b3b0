"""Jobs that post predictions through Label Studio's API: those that were asked for, and successors after a lesson."""

import time
from dataclasses import replace
from enum import StrEnum

from insightseg.jobs.model import Claim, Job, JobFilter, Priority
from insightseg.jobs.runner import NotNow
from insightseg.label_studio.client import LabelStudio, NotFoundError
from insightseg.label_studio.messages import TITLE, Task
from insightseg.service import orders
from insightseg.service.context import ServiceContext
from insightseg.service.deriving import wait_for_lessons
from insightseg.service.gate import Lane
from insightseg.service.orders import JobKind, PredictOptions
from insightseg.service.predicting import Draft, draft, hand_out, previous_of
from insightseg.service.projects import VERSION_PREFIX, ProjectRecord
from insightseg.service.served import Grade, is_own, newest_own
from insightseg_core.agents.vlm.errors import VlmError
from insightseg_core.errors import InputError, ModelError

_STALE_SECONDS = 1  # after a slower prediction the task is read again
_SAME_SCORE = 0.05  # a prediction whose masks stay gets a new score if that differs by a larger share
_SUPERSEDED = f"{VERSION_PREFIX}superseded"


class Outcome(StrEnum):
    POSTED = "posted"
    CURRENT = "up to date"
    LABELLED = "already labelled"
    IN_HAND = "being labelled"
    GONE = "deleted"
    CANCELLED = "not attempted"
    PAST_ALLOWANCE = "past today's INSIGHTSEG_BACKGROUND_VLM_IMAGES"


def reason_to_skip(
    context: ServiceContext, project: ProjectRecord, task: Task, options: PredictOptions
) -> Outcome | None:
    """What can be told without predicting."""
    stored = newest_own(task)
    if options.prelabel and task.is_labeled:
        return Outcome.LABELLED
    if stored is None:
        return None
    if options.prelabel and task.draft_exists:
        return Outcome.IN_HAND
    if options.redo:
        return None
    previous, wanted = previous_of(context, project.key, task), Grade.REFINED if options.refine else context.grade
    grade = previous.grade if previous else Grade.LOCAL
    same_version = project.version in (stored.model_version, previous and previous.version) and not options.recheck
    return Outcome.CURRENT if grade is Grade.REFINED or grade > wanted or (grade == wanted and same_version) else None


def predict(context: ServiceContext, project: ProjectRecord, claim: Claim) -> str:
    options, studio = PredictOptions(**claim.job.payload["wish"]), context.studio_of(project)
    if studio is None:
        raise InputError(f"project {project.number} is not in this process's LABEL_STUDIO_URL, or that is not set")
    wait_for_lessons(context, project, patient=not options.prelabel)
    read_at, task = time.monotonic(), _read(studio, project, claim.job)
    if task is None:
        return Outcome.GONE
    if reason := reason_to_skip(context, project, task, options):
        restamp(studio, task)
        return reason
    try:
        made = draft(context, project, task, Lane.BATCH, refine=options.refine, redo=options.redo)
    except (ModelError, VlmError) as error:
        if not options.prelabel or (isinstance(error, VlmError) and not error.stops_batch):
            raise
        context.queue.cancel(JobFilter([project.key], [JobKind.PREDICT], needs=[claim.job.needs]), Outcome.CANCELLED)
        raise InputError(str(error)) from error
    return _post(context, studio, project, claim, task, made, read_at)


def release(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    """Start on the rest of a request as soon as Label Studio has stored the last prediction of the answer."""
    studio = context.studio_of(project)
    task = _read(studio, project, job) if studio else None
    missing = task and all(stored.model_version != job.payload["version"] for stored in task.predictions)
    if missing and time.time() < job.payload["until"]:
        raise NotNow("Label Studio is still storing the answer", 2)
    context.queue.hasten(JobFilter([project.key], [JobKind.PREDICT], needs=[""]))
    return "released"


def refresh(context: ServiceContext, project: ProjectRecord, claim: Claim) -> str:
    """Give an unlabelled task a successor if its masks would change."""
    studio = context.studio_of(project)
    if context.queue.count_pending(JobFilter([project.key], [JobKind.PREDICT], [claim.job.subject])):
        return "left to the batch"
    wait_for_lessons(context, project)
    read_at, task = time.monotonic(), _read(studio, project, claim.job) if studio else None
    stored = newest_own(task) if task else None
    if studio is None or task is None or stored is None:
        return Outcome.GONE
    reason = reason_to_skip(context, project, task, PredictOptions(prelabel=True))
    if reason is None and context.grade is Grade.VLM and not context.allow_background_vlm(project):
        reason = Outcome.PAST_ALLOWANCE
    if reason:
        restamp(studio, task)
        return reason
    return _post(context, studio, project, claim, task, draft(context, project, task, Lane.BATCH), read_at)


def sweep(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    studio, predicted = context.studio_of(project), context.served.tasks(project.key)
    if studio is None:
        return "not in Label Studio"
    listed = studio.task_ids(project.number, unlabelled=True) if predicted else []
    ids = [task for task in listed if task in predicted]
    if context.grade is Grade.VLM:
        ids = ids[: context.settings.background_vlm_images + 1]  # the last one's outcome says that some are left
    context.queue.put(orders.refresh(project.key, task) for task in ids)
    versions = studio.model_versions(project.number)
    unnamed = (task for task, names in versions.items() if TITLE not in names and any(map(is_own, names)))
    context.queue.put(orders.restamp(project.key, task, Priority.SUCCESSOR) for task in unnamed)
    return f"{len(ids)} tasks"


def announce(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    """Until this has run, the label stream asks about every task that it opens, and so shows nothing stale."""
    awaited = JobFilter([project.key], [JobKind.REFRESH, JobKind.SWEEP, JobKind.PREDICT])
    if job.payload["by_id"]:
        awaited = replace(awaited, priorities=[Priority.UPCOMING])
    if context.queue.count_pending(awaited):
        raise NotNow("predictions are being brought up to date", 1)
    if context.queue.count(replace(awaited, outcomes=[Outcome.PAST_ALLOWANCE])):
        return Outcome.PAST_ALLOWANCE
    context.projects.announce_title(project, job.payload["version"])
    return "announced"


def restamp_task(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    studio = context.studio_of(project)
    if studio is None or (task := _read(studio, project, job)) is None:
        return Outcome.GONE
    restamp(studio, task)
    return "restamped"


def restamp(studio: LabelStudio, task: Task, newest: int | None = None) -> None:
    """Give the name `TITLE` to the task's newest prediction, and take it from the others. None is deleted."""
    if newest is None and (own := newest_own(task)):
        newest = own.id
        if own.model_version != TITLE:
            studio.restamp_prediction(own.id, TITLE)
    for stored in task.predictions:
        if stored.model_version == TITLE and stored.id != newest:
            studio.restamp_prediction(stored.id, _SUPERSEDED)


def _read(studio: LabelStudio, project: ProjectRecord, job: Job) -> Task | None:
    try:
        return studio.task(project.number, job.payload["task"])
    except NotFoundError:
        return None


def _post(
    context: ServiceContext,
    studio: LabelStudio,
    project: ProjectRecord,
    claim: Claim,
    task: Task,
    made: Draft,
    read_at: float,
) -> str:
    """Label Studio has no way to post only once, so whatever might have posted meanwhile is checked for first."""
    if made.is_current:
        restamp(studio, task)
        stored, score = newest_own(task), round(float(made.encoded.shown.score), 4)
        if stored and abs((stored.score or 0) - score) > _SAME_SCORE * score:
            studio.rescore_prediction(stored.id, score)
        return Outcome.CURRENT
    entry = hand_out(context, project, task, made, TITLE)
    if time.monotonic() - read_at > _STALE_SECONDS:
        now = _read(studio, project, claim.job)
        if now is None or (len(now.predictions), now.is_labeled) != (len(task.predictions), task.is_labeled):
            raise NotNow("the task changed while it was predicted", 0)
    if not context.queue.renew(claim):
        raise NotNow("the task was opened, or another job runner took it", 0)
    restamp(studio, task, studio.create_prediction(task.id, entry))
    return Outcome.POSTED
