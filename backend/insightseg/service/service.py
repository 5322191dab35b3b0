"""The backend: Label Studio's three calls, and the threads and jobs behind them."""

from __future__ import annotations

import logging
import threading
import time
from dataclasses import replace
from typing import Any

from insightseg import assembly
from insightseg.jobs.broker import Broker, BrokerError
from insightseg.jobs.loop import Loop
from insightseg.jobs.model import Claim, JobFilter, Priority
from insightseg.jobs.runner import Runner
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.messages import Event, PredictRequest, SetupRequest, predict_reply, setup_reply
from insightseg.label_studio.settings import HOW_TO_CONNECT
from insightseg.service import adapting, deriving, learning, orders, posting, reconciling, retrieval
from insightseg.service.context import ServiceContext
from insightseg.service.orders import JobKind
from insightseg.service.predicting import answer_click
from insightseg.service.preparing import Preparer
from insightseg.service.projects import DAY
from insightseg.service.upkeep import Upkeep
from insightseg.settings import Settings
from insightseg_core.errors import InputError
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import check_name
from insightseg_core.pipeline import Engine

_POLL_SECONDS = 1  # for what other processes write; this one's own jobs wake its threads at once
_SAVE_SECONDS = 5  # from the START_TRAINING of a save to its annotation's event, at most

log = logging.getLogger(__name__)


class Service:
    """Thread-safe. `setup`, `predict` and `webhook` take the parsed JSON of a request and raise InsightSegError."""

    def __init__(self, settings: Settings, database: Database, engine: Engine) -> None:
        self._job_loops: list[Loop] = []
        self._clock_loops: list[Loop] = []
        self.context = ServiceContext(settings, database, engine, self._wake)
        self.runner = Runner(self.context.queue, self._handle)
        redis_url = self.context.settings.redis_url
        self.broker = Broker(redis_url.get_secret_value()) if redis_url else None
        # PREPARE fills the caches of the process that runs it, so only a server takes it.
        self._for_any_runner = JobFilter(
            kinds=set(JobKind) - {JobKind.PREPARE, JobKind.ADAPT}, needs=self.context.needs_met
        )
        # ADAPT takes minutes, so it has a thread of its own beside a runner, and holds up no lesson.
        self._adapting = JobFilter(kinds=[JobKind.ADAPT], needs=self.context.needs_met)
        self._preparer = Preparer(self.context)
        self._upkeep = Upkeep(self.context)

    @classmethod
    def open(cls, settings: Settings | None = None) -> Service:
        settings = settings or Settings.load()
        database = settings.open_database()
        return cls(settings, database, assembly.build_engine(settings, database))

    def setup(self, body: Any) -> dict[str, Any]:
        request = SetupRequest.parse(body)
        parse_config(request.label_config).policy()
        memory = check_name(request.memory) if request.memory else None
        project = self.context.meet(request.project, request.label_config, memory=memory)
        self._upkeep.note(project)
        return setup_reply(self.context.projects.announce(project))

    def predict(self, body: Any) -> dict[str, Any]:
        request, context = PredictRequest.parse(body), self.context
        project = None if request.label_config else context.projects.find(request.project)
        if project is None:
            parse_config(request.label_config)
            project = self.context.meet(request.project, request.label_config)
        if request.interactive:
            return predict_reply(answer_click(context, project, task, request) for task in request.tasks)
        if len(request.tasks) != 1:
            return predict_reply(retrieval.retrieve(context, project, request.tasks))
        entry = retrieval.open_task(context, project, request.tasks[0])
        self._upkeep.note(project, opened=request.tasks[0].id)
        return predict_reply([entry])

    def webhook(self, body: Any) -> None:
        """Returns only once what the event asks for is stored."""
        event, context = Event.parse(body), self.context
        if event.project is None:
            if event.annotated or event.deleted_annotations or event.starts_training:
                raise InputError(f"{event.action} names no project")
            return
        annotated = [(task, a) for task, a in event.annotated if a.reviewed or a.was_cancelled]
        project = self.context.meet(event.project.uid, event.project.label_config or None, event.project.instructions)
        # Many at once come from an import, which must not hold up what annotators are submitting.
        alone = len(annotated) == 1
        priority = Priority.LESSON if alone else Priority.BACKLOG
        wanted = [orders.learn(project.key, task, annotation, priority, asked=alone) for task, annotation in annotated]
        wanted += [orders.retract(project.key, annotation) for annotation in event.deleted_annotations]
        context.queue.put(wanted)
        if alone:  # the label stream opens a task that has a current prediction without asking us
            self._upkeep.note(project, opened=annotated[0][0].id)
        if event.starts_training:
            self._start_training(project.key, maybe_a_save=bool(event.project.trains_on_save))
        elif event.annotated and event.project.trains_on_save:
            waiting = JobFilter([project.key], [JobKind.RECONCILE], [orders.START_TRAINING], due_after=time.time())
            context.queue.cancel(waiting, "sent by a save")
        if event.created_tasks and context.studio:  # annotations that are imported with their tasks send no event
            recent = orders.reconcile(project.key, since=time.time() - DAY)
            context.queue.put([recent, orders.prepare(project.key)], revive=True)

    def start(self) -> None:
        """Start a server's threads."""
        context = self.context
        context.projects.adopt_engine()
        if context.studio is None:
            log.warning(
                "only tasks with data: or public URLs will work, and missed events are lost; %s", HOW_TO_CONNECT
            )
        if self.broker:
            self.announce_jobs()
        else:
            urgent = {Priority.LESSON}
            self.run_jobs(replace(self._for_any_runner, priorities=urgent), threads=1)
            self.run_jobs(replace(self._for_any_runner, priorities=set(Priority) - urgent), threads=context.slots)
            self.run_jobs(self._adapting, threads=1)
        self.run_jobs(JobFilter(kinds=[JobKind.PREPARE]), threads=1)
        self._clock_loops = [
            Loop("upkeep", self._upkeep.tick, _POLL_SECONDS),
            Loop("loading models", self._upkeep.warm, _POLL_SECONDS),
        ]
        for loop in self._clock_loops:
            loop.thread.start()

    def run_jobs(self, which: JobFilter, threads: int) -> None:
        """Run jobs in threads of this process, until it is stopped."""
        for _ in range(threads):
            self._start_job_loop(Loop("jobs", lambda: self.runner.run_next(which), _POLL_SECONDS))

    def announce_jobs(self) -> None:
        """Keep telling the RQ job runners about jobs that are due."""
        self._start_job_loop(Loop("handing out jobs", self._announce, _POLL_SECONDS))

    def work(self, stopping: threading.Event) -> None:
        """Be an RQ job runner."""
        broker = self._broker()
        self.run_jobs(self._adapting, threads=1)
        broker.work(lambda: self.runner.run_next(self._for_any_runner), self._due, stopping)

    def stop(self) -> None:
        """Take no more jobs, and cut long requests short."""
        self.context.stopping.set()
        for loop in (*self._job_loops, *self._clock_loops):
            loop.stop()

    def close(self) -> None:
        """Wait for the jobs in progress. Those that have not started stay in the database."""
        self.stop()
        for loop in (*self._job_loops, *self._clock_loops):
            loop.thread.join()
        self.context.database.close()

    def _handle(self, claim: Claim) -> str:
        context, job = self.context, claim.job
        project = context.projects[job.project]
        match JobKind(job.kind):
            case JobKind.LEARN:
                return learning.learn(context, project, job)
            case JobKind.RETRACT:
                return learning.retract(context, project, job)
            case JobKind.ANALYSE:
                return learning.analyse(context, project, job)
            case JobKind.DERIVE:
                return deriving.derive(context, project)
            case JobKind.ADAPT:
                return adapting.adapt(context, project)
            case JobKind.RECONCILE:
                return reconciling.reconcile(context, project, job)
            case JobKind.COMPARE:
                return reconciling.compare(context, project, job)
            case JobKind.PREDICT:
                return posting.predict(context, project, claim)
            case JobKind.RELEASE:
                return posting.release(context, project, job)
            case JobKind.REFRESH:
                return posting.refresh(context, project, claim)
            case JobKind.SWEEP:
                return posting.sweep(context, project, job)
            case JobKind.RESTAMP:
                return posting.restamp_task(context, project, job)
            case JobKind.ANNOUNCE:
                return posting.announce(context, project, job)
            case JobKind.PREPARE:
                return self._preparer.prepare(project, job)

    def _start_training(self, project: str, *, maybe_a_save: bool) -> None:
        """The button and a save send the same message. Only that of a save is followed by an annotation's event."""
        if self.context.studio:
            delay = _SAVE_SECONDS if maybe_a_save else 0
            self.context.queue.put([orders.reconcile(project, asked=True)], revive=True, delay=delay)
        elif not maybe_a_save:
            raise InputError(f"to learn from earlier annotations, {HOW_TO_CONNECT}")

    def _start_job_loop(self, loop: Loop) -> None:
        self._job_loops.append(loop)
        loop.thread.start()

    def _wake(self) -> None:
        for loop in self._job_loops:
            loop.wake()

    def _announce(self) -> None:
        broker, due = self._broker(), self._due()
        broker.announce(due)
        if due and not broker.runners():
            raise BrokerError("REDIS_URL is set, so they wait for `insightseg worker`, and none is running")

    def _due(self) -> int:
        return self.context.queue.count_due(self._for_any_runner)

    def _broker(self) -> Broker:
        if self.broker is None:
            raise InputError("REDIS_URL is not set")
        return self.broker
