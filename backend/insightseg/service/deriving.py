"""Deriving a memory's lessons anew in the background, after an import or a change of models.

Meanwhile clicks and opened tasks are answered, with the lessons that are ready. Batches wait.
"""

import time
from contextlib import suppress

from insightseg.jobs.model import JobFilter
from insightseg.jobs.runner import NotNow
from insightseg.service import orders
from insightseg.service.context import ServiceContext
from insightseg.service.gate import Lane
from insightseg.service.projects import ProjectRecord
from insightseg_core.agents.deriving import derive_outdated

_TURN_SECONDS = 30  # after which other jobs get the runner
_WAIT_SECONDS = 5


def order_if_outdated(context: ServiceContext, project: ProjectRecord) -> bool:
    """True while the job is pending. One that was set aside stays so, and is shown on the memory's page."""
    job = JobFilter([project.key], [orders.JobKind.DERIVE])
    if context.queue.count_pending(job):
        return True
    if not context.memory(project.memory).outdated(context.engine.perception.encoder):
        return False
    context.queue.put([orders.derive(project.key)])
    return context.queue.count_pending(job) > 0


def wait_for_lessons(context: ServiceContext, project: ProjectRecord) -> None:
    if order_if_outdated(context, project):
        raise NotNow("the memory's lessons are being derived", _WAIT_SECONDS)


def derive(context: ServiceContext, project: ProjectRecord) -> str:
    steps = derive_outdated(context.engine.perception, context.memory(project.memory))
    end = time.monotonic() + _TURN_SECONDS
    with suppress(StopIteration):
        while time.monotonic() < end and not context.stopping.is_set():
            with context.gate.slot(Lane.BATCH):
                next(steps)
        raise NotNow("some images are left", 0)
    context.projects.move_version(context.projects[project.key])  # what was served meanwhile lacks lessons
    context.queue.put(context.after_new_version(project), revive=True)
    return "derived"
