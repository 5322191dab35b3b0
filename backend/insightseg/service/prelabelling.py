"""Pre-labels a project: plans a job for each task that needs one, and follows those jobs to their end."""

import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from insightseg.jobs.broker import BrokerError
from insightseg.jobs.model import JobFilter, JobState
from insightseg.label_studio import wiring
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.settings import HOW_TO_CONNECT
from insightseg.service import adapting, orders
from insightseg.service.orders import JobKind, PredictOptions
from insightseg.service.posting import Outcome, reason_to_skip
from insightseg.service.service import Service
from insightseg_core.errors import InputError
from insightseg_core.memory.memory import check_name

_PATIENCE = 15  # seconds without a sign of the RQ job runners, after which this process does the work
_POLL_SECONDS = 0.2
_CLOCK_SLACK = 300  # seconds by which another machine may be behind


@dataclass
class BatchSummary:
    outcomes: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)


class Batch:
    """Whether a task needs a prediction is read from Label Studio, so a batch that was killed resumes by itself."""

    def __init__(
        self, service: Service, project: int, memory: str | None, options: PredictOptions, *, dry_run: bool
    ) -> None:
        self._service, self._context = service, service.context
        context = self._context
        if context.studio is None:
            raise InputError(HOW_TO_CONNECT)
        if options.refine and not context.has_vlm:
            raise InputError("--refine needs a VLM as Supervisor; give --vlm or set INSIGHTSEG_VLM")
        self._studio, self._number = context.studio, project
        found = self._studio.project(project)
        parse_config(found.label_config).policy(found.instructions)
        memory = check_name(memory) if memory else None
        if memory and (named := wiring.named_memory(self._studio, project)) not in (None, memory):
            raise InputError(
                f"project {project} is connected with the memory {named}, and would go back to it; "
                f"change that with `insightseg connect --memory {memory}`"
            )
        if not dry_run:
            context.settle(context.meet(found.uid, found.label_config, found.instructions, memory))
        self.title, self.project = found.title, context.projects.find(found.uid)
        self.shows_predictions = bool(found.model_version)
        self.summary = BatchSummary()
        self.wanted: list[int] = []
        self._key, self._options = found.uid, options
        self._deriving = JobFilter([self._key], [JobKind.DERIVE], needs=[context.models])
        if self.project and not (
            context.projects.version_holds(self.project, context.memory(self.project.memory).snapshot())
            and memory in (None, self.project.memory)
        ):
            self._options = replace(options, recheck=True)

    def select(self, view: int | None, ids: Sequence[int] | None) -> list[int]:
        found = self._studio.task_ids(self._number, view=view, ids=ids)
        where = f"project {self._number}" if view is None else f"view {view}"
        self.summary.failures += [f"{where} has no task {task}" for task in sorted(set(ids or ()) - set(found))]
        return found

    def plan(self, ids: Sequence[int]) -> Iterator[None]:
        """Fill `wanted`. Yields once for each task."""
        for task in self._studio.tasks(self._number, ids=ids):
            if self.project:
                reason = reason_to_skip(self._context, self.project, task, self._options)
            else:
                reason = Outcome.LABELLED if task.is_labeled else None
            if reason:
                self.summary.outcomes[reason] += 1
            else:
                self.wanted.append(task.id)
            yield

    def run(self) -> Generator[int, None, None]:
        """Yields how many jobs have ended. If it is interrupted, those that have not started are called off."""
        context = self._context
        own = JobFilter([self._key], [JobKind.PREDICT], needs=[context.offers])
        unfinished = {orders.task_subject(task) for task in self.wanted}
        polled = last_sign = time.time()
        context.queue.retry(self._deriving)
        context.queue.put(
            (orders.predict(self._key, task, self._options, context.offers) for task in self.wanted), revive=True
        )
        helped = self.job_runners() > 0
        if helped:
            self._service.announce_jobs()
        else:
            self._run_here(own)
        try:
            while unfinished:
                time.sleep(_POLL_SECONDS)
                polled, since = time.time(), polled - _CLOCK_SLACK
                if self._collect(unfinished, since):
                    last_sign = polled
                if helped and time.time() > last_sign + _PATIENCE:
                    helped = False
                    self._run_here(own)
                yield len(self.wanted) - len(unfinished)
        finally:
            if unfinished:
                context.queue.cancel(own, Outcome.CANCELLED)
                self._collect(unfinished, polled - _CLOCK_SLACK)

    def train_adapters(self) -> None:
        """If they are due: by a job where there are job runners, or else here, before anything is predicted."""
        project = self._context.projects[self._key]
        if self.job_runners():
            adapting.order_if_due(self._context, project)
        else:
            adapting.adapt(self._context, project)

    def job_runners(self) -> int:
        with suppress(BrokerError):
            return self._service.broker.runners() if self._service.broker else 0
        return 0

    def _run_here(self, predictions: JobFilter) -> None:
        # Two more threads read and post tasks meanwhile. With a VLM they would pay for calls after a fatal error.
        self._service.run_jobs(predictions, self._context.slots + (0 if self._context.has_vlm else 2))
        self._service.run_jobs(self._deriving, threads=1)  # predictions may wait for it

    def _collect(self, unfinished: set[str], since: float) -> bool:
        """Move the jobs that have ended from `unfinished` to the summary. True if any has, or is being worked on."""
        started = (JobState.RUNNING, JobState.DONE, JobState.FAILED)
        found = self._context.queue.find(JobFilter([self._key], [JobKind.PREDICT], states=started, due_after=since))
        news = [job for job in reversed(found) if job.subject in unfinished]
        for job in news:
            if job.state is JobState.DONE:
                self.summary.outcomes[job.outcome] += 1
            elif job.state is JobState.FAILED:
                named = job.subject in job.outcome
                self.summary.failures.append(job.outcome if named else f"{job.subject}: {job.outcome}")
            if job.state is not JobState.RUNNING:
                unfinished.remove(job.subject)
        return any(job.state is not JobState.RUNNING or job.due > time.time() for job in news)
