"""What a server does by the clock."""

import gc
import time
from contextlib import suppress

from insightseg.jobs.model import JobFilter
from insightseg.service import orders
from insightseg.service.adapting import order_if_due
from insightseg.service.context import ServiceContext, policy_of
from insightseg.service.deriving import LessonsError, is_catching_up
from insightseg.service.gate import Lane
from insightseg.service.orders import JobKind
from insightseg.service.projects import DAY, ProjectRecord

_PRUNE_SECONDS = 3600


class Upkeep:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._started = time.time()
        self._pruned = 0.0
        self._warmed: dict[str, object] = {}
        self._adapted: dict[str, object] = {}
        self._opened: dict[str, int] = {}

    def note(self, project: ProjectRecord, opened: int = 0) -> None:
        """Record that a project is in use, and which task was opened, at no cost to the request."""
        self._warmed.setdefault(project.key, None)
        if opened:
            self._opened[project.key] = opened

    def _look_ahead(self) -> None:
        for key in list(self._opened):
            self._context.queue.put([orders.prepare(key, self._opened.pop(key))], revive=True)

    def tick(self) -> None:
        """Memories also change through commands and pages, which send no event."""
        context, now = self._context, time.time()
        for project in context.projects.all():
            if context.studio:
                self._reconcile_if_due(project, now)
            context.settle(project)
        if context.studio:
            self._look_ahead()
        if now > self._pruned + _PRUNE_SECONDS:
            context.queue.prune()
            self._pruned = now

    def warm(self) -> None:
        """Load the models of projects in use, refit their memories and order their adapters, ahead of need."""
        context = self._context
        for key in list(self._warmed):
            project = context.projects.find(key)
            if project is None:  # its memory was deleted
                del self._warmed[key]
                continue
            with suppress(LessonsError):  # the job has reported it
                is_catching_up(context, project)
            memory = context.memory(project.memory)
            state = project.config, project.instructions, memory.snapshot().digest
            first = self._warmed[key] is None
            lessons = JobFilter([key], [JobKind.LEARN, JobKind.DERIVE])
            if state != self._warmed[key] and (first or not context.queue.count_due(lessons)):
                self._warmed[key] = state
                with context.gate.slot(Lane.BATCH):
                    context.engine.warm(memory, policy_of(project))
                if first:
                    gc.freeze()  # or each full collection stops every thread to visit the model libraries' objects
            # Once for each state, so that a fit which failed is tried again only after a further lesson.
            if (
                state != self._adapted.get(key)
                and not context.queue.count_due(lessons)
                and order_if_due(context, project)
            ):
                self._adapted[key] = state

    def _reconcile_if_due(self, project: ProjectRecord, now: float) -> None:
        """Every task is compared at start and once a day; in between, only those that changed within a day."""
        context, last = self._context, project.reconciled
        restarted = last < self._started
        if not restarted and now < last + 60 * context.settings.reconcile_minutes:
            return
        everything = restarted or now // DAY != last // DAY
        wanted = [orders.reconcile(project.key, since=None if everything else last - DAY)]
        context.queue.put(wanted + (context.after_new_version(project) if restarted else []), revive=True)
        context.projects.mark_reconciled(project)
