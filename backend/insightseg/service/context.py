"""What the parts of the service share."""

import logging
import threading
from collections.abc import Callable
from functools import lru_cache

from insightseg.jobs.model import Job
from insightseg.jobs.queue import Queue
from insightseg.label_studio.client import LabelStudio, NotFoundError
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.fetch import ImageFetcher
from insightseg.label_studio.settings import LabelStudioSettings
from insightseg.service import orders
from insightseg.service.gate import Gate
from insightseg.service.label_dates import LabelDates
from insightseg.service.projects import ProjectRecord, Projects
from insightseg.service.schema import migrate
from insightseg.service.served import Grade, ServedPredictions
from insightseg.service.settings import ServiceSettings
from insightseg.settings import Settings
from insightseg.vlm import vlm_concurrency
from insightseg_core.data.policy import Policy
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.pipeline import Engine

log = logging.getLogger(__name__)


class ServiceContext:
    def __init__(self, settings: Settings, database: Database, engine: Engine, on_job: Callable[[], None]) -> None:
        self.settings = ServiceSettings.load()
        self.database = migrate(database)
        self.engine = engine
        self.stopping = threading.Event()

        self.has_vlm = bool(settings.vlm)
        self.grade = Grade.VLM if settings.vlm and settings.vlm_role == "all" else Grade.LOCAL
        self.offers = f"{settings.vlm}:{settings.vlm_role}" if settings.vlm else "local"
        self.models = f"models: {engine.perception.encoder}"
        self.needs_met = ("", self.offers, self.models)
        runtime = engine.perception.runtime
        local = runtime.images_at_once if runtime.keeps_features else 1  # on a CPU, a second slot would delay the first
        self.slots = self.settings.inference_slots or (vlm_concurrency() if self.grade is Grade.VLM else local)
        self.gate = Gate(self.slots)

        self.queue = Queue(database, self.settings.lease_seconds, on_job)
        self.projects = Projects(database, engine.name, self.settings.version_debounce)
        self.served = ServedPredictions(database)
        self.label_dates = LabelDates(database)

        studio = LabelStudioSettings.load()
        self.studio = studio.client()
        # Apart, so that a batch does not push out the pictures that annotators have open.
        self.open_images, self.batch_images = ImageFetcher(studio), ImageFetcher(studio)

        self._memories: dict[str, Memory] = {}
        self._in_studio: dict[str, bool] = {}

    def memory(self, name: str) -> Memory:
        return self._memories.get(name) or self._memories.setdefault(name, Memory(self.database, name))

    def meet(
        self, key: str, config: str | None, instructions: str | None = None, memory: str | None = None
    ) -> ProjectRecord:
        """Record what a message says about a project; None says nothing. Writes only if something is new."""
        known = self.projects.find(key) or self.projects.create(key, config or "", instructions, memory)
        if config not in (None, known.config):  # first, so that no lesson meets a new label without its date
            self.label_dates.note_change(key, known.config, config or "")
        project = self.projects.update(known, config, instructions, memory)
        if project.version != known.version:
            self.queue.put(self.after_new_version(project), revive=True)
        return project

    def studio_of(self, project: ProjectRecord, *, ask_again: bool = False) -> LabelStudio | None:
        """The configured Label Studio, if the project is in it. Asking also brings its instructions up to date."""
        if self.studio and (ask_again or project.key not in self._in_studio):
            try:
                found = self.studio.project(project.number)
            except NotFoundError:
                found = None
            if found and found.uid == project.key:
                self.meet(found.uid, found.label_config, found.instructions)
            elif self._in_studio.get(project.key, True):
                log.info(
                    "project %d, which teaches the memory %s, was deleted or is another Label Studio's; "
                    "nothing is read from it or posted to it",
                    project.number,
                    project.memory,
                )
            self._in_studio[project.key] = found is not None and found.uid == project.key
        return self.studio if self._in_studio.get(project.key) else None

    def settle(self, project: ProjectRecord, *, keep_memory: bool = True) -> None:
        """Move the project's version if its lessons call for it."""
        name = project.memory
        memory = self.memory(name) if keep_memory or name in self._memories else Memory(self.database, name)
        if self.projects.settle(project, memory.snapshot()):
            self.queue.put(self.after_new_version(project), revive=True)

    def after_new_version(self, project: ProjectRecord) -> list[Job]:
        return [orders.prepare(project.key), orders.sweep(project.key)] if self.studio else []

    def allow_background_vlm(self, project: ProjectRecord) -> bool:
        return self.projects.allow_background_vlm(project, self.settings.background_vlm_images)


def policy_of(project: ProjectRecord) -> Policy:
    return _policy(project.config, project.instructions or "")


@lru_cache(maxsize=64)
def _policy(config: str, instructions: str) -> Policy:
    return parse_config(config).policy(instructions)
