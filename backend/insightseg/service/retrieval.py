"""Answers `/predict` for a task that is being opened, or for many, before Label Studio stops waiting."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from insightseg.jobs.failures import log_failure
from insightseg.jobs.model import PENDING, JobFilter, Priority
from insightseg.label_studio.client import LabelStudioError
from insightseg.label_studio.messages import TITLE, Task
from insightseg.label_studio.settings import HOW_TO_CONNECT
from insightseg.service import orders
from insightseg.service.context import ServiceContext
from insightseg.service.deriving import is_catching_up
from insightseg.service.gate import Lane
from insightseg.service.orders import JobKind, PredictOptions
from insightseg.service.predicting import draft, hand_out
from insightseg.service.projects import ProjectRecord
from insightseg.service.served import newest_own
from insightseg_core.errors import InputError

Entry = dict[str, Any] | None

_STORING_SECONDS = 5  # Label Studio has stored an answer by then
_STORING_ONE = 0.5  # the most seconds for each further prediction in it; 0.015 is usual

log = logging.getLogger(__name__)


def open_task(context: ServiceContext, project: ProjectRecord, task: Task) -> Entry:
    """Always a prediction, even an unchanged one: the label stream shows none of an older version."""
    is_catching_up(context, project)  # for its job and its error: an annotator does not wait

    def answer(task: Task) -> Entry:
        made = draft(context, _with_instructions(context, project), task, Lane.OPEN)
        if not _can_post(context, project):
            return hand_out(context, project, task, made, project.announced)
        if newest_own(task) is None:
            return hand_out(context, project, task, made, TITLE)
        # Its predecessor keeps the name until Label Studio has stored this one, so that the task never has two.
        context.queue.put(
            [orders.restamp(project.key, task.id, Priority.UPCOMING)], revive=True, delay=_STORING_SECONDS
        )
        return hand_out(context, project, task, made, project.announced)

    # A job that posted a prediction meanwhile would leave the task with two.
    own_jobs = JobFilter([project.key], [JobKind.PREDICT, JobKind.REFRESH], [orders.task_subject(task.id)])
    context.queue.postpone(own_jobs, context.settings.predict_deadline)
    try:
        (future,) = _until_deadline(context, answer, [task])
    finally:
        context.queue.postpone(own_jobs, _STORING_SECONDS)
    if future is None:
        _queue_rest(context, project, [task], [])
        return None
    return future.result()


def retrieve(context: ServiceContext, project: ProjectRecord, tasks: Sequence[Task]) -> list[Entry]:
    """What is ready by the deadline. The rest is posted later; a task whose masks are unchanged gets nothing."""
    informed = _with_instructions(context, project)
    pending = JobFilter([project.key], [JobKind.PREDICT], needs=context.needs_met, states=PENDING)
    queued = {job.subject for job in context.queue.find(pending)}

    can_post = _can_post(context, project)
    if is_catching_up(context, project):
        if not can_post:
            raise InputError(f"the lessons of the memory {project.memory} are being derived; try again in a while")
        _queue_rest(context, project, [task for task in tasks if orders.task_subject(task.id) not in queued], [])
        return [None] * len(tasks)
    # A successor is left to a job, which renames its predecessor in the same step.
    successors = {task.id for task in tasks if can_post and newest_own(task)}
    version = TITLE if can_post else project.announced

    def answer(task: Task) -> Entry:
        if orders.task_subject(task.id) in queued or task.id in successors:
            return None
        made = draft(context, informed, task, Lane.BATCH)
        return None if made.is_current else hand_out(context, project, task, made, version)

    entries: list[Entry] = []
    rest = []
    for task, future in zip(tasks, _until_deadline(context, answer, tasks), strict=True):
        error = future.exception() if future else None
        entries.append(future.result() if future and not error else None)
        if error:
            log_failure(log, f"predicting {task.name} of project {project.key}", error)
        if (future is None or error or task.id in successors) and not isinstance(error, InputError):
            rest.append(task)
    rest = [task for task in rest if orders.task_subject(task.id) not in queued]
    _queue_rest(context, project, rest, [task for task, entry in zip(tasks, entries, strict=True) if entry])
    return entries


def _until_deadline(
    context: ServiceContext, answer: Callable[[Task], Entry], tasks: Sequence[Task]
) -> list[Future[Entry] | None]:
    """None for each task that is unfinished at the deadline, or when the server is told to stop."""
    deadline = time.monotonic() + context.settings.predict_deadline
    pool = ThreadPoolExecutor(context.slots + 1, "predict")  # one more, which fetches while the others infer
    futures = [pool.submit(answer, task) for task in tasks]
    unfinished = set(futures)
    while unfinished and (left := deadline - time.monotonic()) > 0:
        unfinished = wait(unfinished, min(left, 1)).not_done
        if context.stopping.is_set():
            break
    pool.shutdown(wait=False, cancel_futures=True)
    return [None if future in unfinished else future for future in futures]


def _queue_rest(
    context: ServiceContext, project: ProjectRecord, tasks: Sequence[Task], answered: Sequence[Task]
) -> None:
    """The rest waits until the answer is stored: on SQLite, Label Studio repeats a write that met another's lock."""
    if tasks and context.studio:
        delay = _STORING_SECONDS + _STORING_ONE * len(answered)
        context.queue.put(
            (orders.predict(project.key, task.id, PredictOptions()) for task in tasks), revive=True, delay=delay
        )
        if answered:
            release = orders.release(project.key, answered[-1].id, TITLE, time.time() + delay)
            context.queue.put([release], revive=True)
        log.info("project %s: %d predictions will be posted in the background", project.key, len(tasks))
    elif tasks:
        log.warning("project %s: %d tasks got no prediction in time; %s", project.key, len(tasks), HOW_TO_CONNECT)


def _can_post(context: ServiceContext, project: ProjectRecord) -> bool:
    """Otherwise a prediction could never be renamed, and keeps the version that it was made with."""
    with suppress(LabelStudioError):
        return context.studio_of(project) is not None
    return True


def _with_instructions(context: ServiceContext, project: ProjectRecord) -> ProjectRecord:
    """Neither `/setup` nor `/predict` carries them, so the first prediction of a project asks."""
    if project.instructions is not None or context.studio is None:
        return project
    with suppress(LabelStudioError):
        context.studio_of(project)
    return context.projects[project.key]
