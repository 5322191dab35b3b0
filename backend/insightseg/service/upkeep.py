"""What a server does by the clock. While nothing changes, that costs the same for any number of projects."""

import gc
import math
import time

from insightseg.jobs.model import JobFilter
from insightseg.service import orders
from insightseg.service.adapting import order_if_due
from insightseg.service.context import ServiceContext, policy_of
from insightseg.service.deriving import LessonsError, is_catching_up
from insightseg.service.gate import Lane
from insightseg.service.orders import JobKind
from insightseg.service.projects import DAY, ProjectRecord
from insightseg_core.memory.memory import revisions

_PRUNE_SECONDS = 3600


class Upkeep:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._started = time.time()
        self._pruned = 0.0
        self._opened: dict[str, int] = {}
        # The change stamp at which `tick` and `warm` last had nothing left to do, and when `tick` next will have.
        self._ticked: object = None
        self._all_warm: object = None
        self._next_tick = 0.0
        # For each project, the state for which that work is done.
        self._settled: dict[str, object] = {}
        self._warmed: dict[str, object] = {}
        self._adapted: dict[str, object] = {}

    def note(self, project: ProjectRecord, opened: int = 0) -> None:
        """Record that a project is in use, and which task was opened, at no cost to the request."""
        self._warmed.setdefault(project.key, None)
        if opened:
            self._opened[project.key] = opened

    def tick(self) -> None:
        """Memories also change through commands and pages, which send no event."""
        context, now = self._context, time.time()
        if (stamp := context.projects.change_stamp()) != self._ticked or now >= self._next_tick:
            projects, revision = context.projects.all(), revisions(context.database)
            times = [self._reconcile_if_due(project, now) for project in projects if context.studio]
            times += [self._settle(project, revision.get(project.memory, 0)) for project in projects]
            self._ticked, self._next_tick = stamp, min(times, default=math.inf)
        for key in list(self._opened) if context.studio else ():
            context.queue.put([orders.prepare(key, self._opened.pop(key))], revive=True)
        if now > self._pruned + _PRUNE_SECONDS:
            context.queue.prune()
            self._pruned = now

    def warm(self) -> None:
        """Load the models of projects in use, refit their memories and order their adapters, ahead of need."""
        if (stamp := (self._context.projects.change_stamp(), len(self._warmed))) != self._all_warm:
            finished = [self._warm(key) for key in list(self._warmed)]
            self._all_warm = stamp if all(finished) else None

    def _settle(self, project: ProjectRecord, revision: int) -> float:
        """Returns when to try again even if nothing changes."""
        context, state = self._context, (project.memory, revision, project.version, project.lessons)
        if state != self._settled.get(project.key):
            if time.time() < (later := context.projects.next_move(project)) and project.lessons is not None:
                return later
            # Every memory is read once at the start, and most are not in use.
            context.settle(project, keep_memory=project.key in self._settled)
            self._settled[project.key] = state
        return math.inf

    def _warm(self, key: str) -> bool:
        """False if it has to wait for a job."""
        context = self._context
        project = context.projects.find(key)
        if project is None:  # its memory was deleted
            del self._warmed[key]
            return False
        try:
            current = not is_catching_up(context, project)
        except LessonsError:  # the job has reported it
            current = False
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
        if state != self._adapted.get(key) and not context.queue.count_due(lessons) and order_if_due(context, project):
            self._adapted[key] = state
        return current and self._warmed[key] == self._adapted.get(key) == state

    def _reconcile_if_due(self, project: ProjectRecord, now: float) -> float:
        """Every task is compared at start and once a day; in between, only those that changed within a day.

        Returns when it is due next.
        """
        context, last = self._context, project.reconciled
        restarted, interval = last < self._started, 60 * context.settings.reconcile_minutes
        if not restarted and now < last + interval:
            return last + interval
        everything = restarted or now // DAY != last // DAY
        wanted = [orders.reconcile(project.key, since=None if everything else last - DAY)]
        context.queue.put(wanted + (context.after_new_version(project) if restarted else []), revive=True)
        context.projects.mark_reconciled(project)
        return now + interval
