"""Deriving a memory's lessons anew in the background, after an import or a change of models.

Meanwhile clicks and opened tasks are answered, with the lessons that are ready. Batches wait.
"""

import time
from contextlib import suppress

from insightseg.jobs.model import PENDING, JobFilter, JobState
from insightseg.jobs.runner import NotNow
from insightseg.service import orders
from insightseg.service.context import ServiceContext
from insightseg.service.gate import Lane
from insightseg.service.projects import ProjectRecord
from insightseg_core.agents.deriving import derive_outdated
from insightseg_core.errors import InputError

_TURN_SECONDS = 30  # after which other jobs get the runner
_WAIT_SECONDS = 5
_RETRY_SECONDS = 60  # after the job was set aside


class LessonsError(InputError):
    """The lessons could not be derived, and a prediction without them would pass for the memory's."""


def is_catching_up(context: ServiceContext, project: ProjectRecord) -> bool:
    """Orders the job if it is needed. Raises LessonsError if it has just failed."""
    own = JobFilter([project.key], [orders.JobKind.DERIVE], needs=[context.models])
    job = next(iter(context.queue.find(own)), None)
    if job and job.state in PENDING:
        return True
    if not context.memory(project.memory).outdated(context.engine.perception.encoder):
        return False
    if job and job.state is JobState.FAILED and time.time() < job.due + _RETRY_SECONDS:
        raise LessonsError(f"the lessons of the memory {project.memory} could not be derived: {job.outcome}")
    context.queue.put([orders.derive(project.key, context.models)], revive=True)
    return True


def wait_for_lessons(context: ServiceContext, project: ProjectRecord, *, patient: bool = True) -> None:
    """For a job that predicts. A `patient` one outlasts a failure too."""
    try:
        if is_catching_up(context, project):
            raise NotNow("the memory's lessons are being derived", _WAIT_SECONDS)
    except LessonsError as error:
        if patient:
            raise NotNow(str(error), _RETRY_SECONDS) from error
        raise


def derive(context: ServiceContext, project: ProjectRecord) -> str:
    steps = derive_outdated(context.engine.perception, context.memory(project.memory))
    end = time.monotonic() + _TURN_SECONDS
    with suppress(StopIteration):
        while time.monotonic() < end and not context.stopping.is_set():
            with context.gate.slot(Lane.BATCH):
                next(steps)
        raise NotNow("some images are left", 1)
    context.projects.move_version(context.projects[project.key])  # what was served meanwhile lacks lessons
    context.queue.put(context.after_new_version(project), revive=True)
    return "derived"
