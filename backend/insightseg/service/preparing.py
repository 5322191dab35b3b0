"""Does the slow part of a prediction before its task is opened."""

import logging
import threading

from cachetools import LRUCache

from insightseg.jobs.failures import log_failure
from insightseg.jobs.model import Job, Priority
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.fetch import FetchError
from insightseg.label_studio.messages import TITLE, Task
from insightseg.service import orders
from insightseg.service.context import ServiceContext, policy_of
from insightseg.service.gate import Lane
from insightseg.service.orders import PredictOptions
from insightseg.service.posting import reason_to_skip
from insightseg.service.projects import ProjectRecord
from insightseg.service.served import Grade, newest_own
from insightseg_core.errors import InputError

_REMEMBERED = 1000

log = logging.getLogger(__name__)


class Preparer:
    """Runs in a server, also beside RQ job runners, because it is the server's caches that must be filled."""

    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._done: LRUCache[tuple[str, int, str], None] = LRUCache(_REMEMBERED)
        self._opened: dict[str, int] = {}
        self._lock = threading.Lock()

    def prepare(self, project: ProjectRecord, job: Job) -> str:
        context, limit = self._context, self._context.settings.upcoming
        studio = context.studio_of(project)
        if studio is None:
            return "nothing to do"
        # After a new version, `after` is 0, and the tasks that follow the one opened last are due as well.
        after = job.payload["after"]
        opened = self._opened[project.key] = after or self._opened.get(project.key, 0)
        starts = {max(start - 1, 0) for start in (after, opened) if limit}  # the open task too, for its first click
        tasks = {t.id: t for start in sorted(starts) for t in studio.upcoming(project.number, after=start, limit=limit)}
        wanted = [
            orders.refresh(project.key, task.id, Priority.UPCOMING)
            for task in tasks.values()
            if task.id != after
            and newest_own(task)
            and not reason_to_skip(context, project, task, PredictOptions(prelabel=True))
        ]
        # Label Studio can ask twice at once for a task that is opened, and then stores both answers.
        twins = (t for t in tasks.values() if sum(stored.model_version == TITLE for stored in t.predictions) > 1)
        wanted += [orders.restamp(project.key, task.id, Priority.UPCOMING) for task in twins]
        if project.announced != TITLE:
            by_id = limit > 0 and studio.streams_by_id(project.number)
            wanted.append(orders.announce(project.key, project.version, by_id=by_id))
        context.queue.put(wanted, revive=True)
        for task in tasks.values():
            if context.stopping.is_set():
                break
            try:
                if self._is_new(project, task):
                    self._fill_caches(project, task)
            except (InputError, FetchError) as error:
                log_failure(log, f"preparing {task.name} of project {project.key}", error)
        return f"{len(tasks)} tasks"

    def _is_new(self, project: ProjectRecord, task: Task) -> bool:
        key = project.key, task.id, project.version
        with self._lock:
            known = key in self._done
            self._done[key] = None
        return not known

    def _fill_caches(self, project: ProjectRecord, task: Task) -> None:
        context, config = self._context, parse_config(project.config)
        picture = context.open_images.picture(task, config)
        with context.gate.slot(Lane.BATCH):
            # A VLM's answer depends on the newest lessons, so one bought ahead would mostly be thrown away.
            if context.grade is Grade.LOCAL:
                context.engine.predict(picture, policy_of(project), context.memory(project.memory))
            if context.grade is Grade.VLM or config.prompt_controls:
                context.engine.embed(picture)
