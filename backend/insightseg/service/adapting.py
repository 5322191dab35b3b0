"""Training a memory's adapters in the background. Until that is done, predictions and clicks do without them."""

from insightseg.jobs.model import PENDING, JobFilter
from insightseg.jobs.runner import NotNow
from insightseg.service import orders
from insightseg.service.context import ServiceContext
from insightseg.service.orders import JobKind
from insightseg.service.overview import project_keys
from insightseg.service.projects import ProjectRecord
from insightseg_core.agents.adapting import adapters_due


def order_if_due(context: ServiceContext, project: ProjectRecord) -> bool:
    """One job serves all projects of a memory. False if one is under way, so the answer may yet change."""
    if not adapters_due(context.engine.perception, context.memory(project.memory)):
        return True
    own = JobFilter(project_keys(context.database, project.memory), [JobKind.ADAPT], needs=[context.models])
    if any(job.state in PENDING for job in context.queue.find(own)):
        return False
    context.queue.put([orders.adapt(project.key, context.models)], revive=True)
    return True


def adapt(context: ServiceContext, project: ProjectRecord) -> str:
    """Between its steps, it waits for whatever an annotator is waiting for."""
    memory = context.memory(project.memory)
    if not adapters_due(context.engine.perception, memory):
        return "not due"
    for _ in context.engine.adapting(memory):
        if context.stopping.is_set():
            raise NotNow("its process was stopped", 0)
        context.gate.give_way()
    context.settle(context.projects[project.key])
    return "trained"
