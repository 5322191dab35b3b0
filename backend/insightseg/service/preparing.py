"""Does the slow part of a prediction before its task is opened."""

import logging
import threading
from collections import OrderedDict

from insightseg.jobs.failures import log_failure
from insightseg.jobs.model import Job, Priority
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.fetch import FetchError
from insightseg.label_studio.messages import Task
from insightseg.service import orders
from insightseg.service.context import Context, policy_of
from insightseg.service.gate import Lane
from insightseg.service.projects import Project
from insightseg.service.served import Grade, newest_own
from insightseg_core.errors import InputError

_REMEMBERED = 1000

log = logging.getLogger(__name__)


class Preparer:
    """Runs in a server, also beside RQ job runners, because it is the server's caches that must be filled."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._done: OrderedDict[tuple[str, int, str], None] = OrderedDict()
        self._lock = threading.Lock()

    def prepare(self, project: Project, job: Job) -> str:
        context, after = self._context, job.payload["after"]
        studio = context.studio_of(project)
        if studio is None or not context.settings.upcoming:
            return "nothing to do"
        # The task that was opened is included, for the sake of its first click.
        tasks = studio.upcoming(project.number, after=max(after - 1, 0), limit=context.settings.upcoming)
        behind = [t for t in tasks if t.id != after and (own := newest_own(t)) and own.model_version != project.version]
        context.queue.put(orders.refresh(project.key, task.id, Priority.UPCOMING) for task in behind)
        for task in tasks:
            if context.stopping.is_set():
                break
            try:
                if self._is_new(project, task):
                    self._fill_caches(project, task)
            except (InputError, FetchError) as error:
                log_failure(log, f"preparing {task.name} of project {project.key}", error)
        return f"{len(tasks)} tasks"

    def _is_new(self, project: Project, task: Task) -> bool:
        key = project.key, task.id, project.version
        with self._lock:
            known = key in self._done
            self._done[key] = None
            if len(self._done) > _REMEMBERED:
                self._done.popitem(last=False)
        return not known

    def _fill_caches(self, project: Project, task: Task) -> None:
        context, config = self._context, parse_config(project.config)
        picture = context.open_images.picture(task, config)
        with context.gate.slot(Lane.BATCH):
            # A VLM's answer depends on the newest lessons, so one bought ahead would mostly be thrown away.
            if context.grade is Grade.LOCAL:
                context.engine.predict(picture, policy_of(project), context.memory(project.memory))
            if context.grade is Grade.VLM or config.prompt_controls:
                context.engine.embed(picture)
