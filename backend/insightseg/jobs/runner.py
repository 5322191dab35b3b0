"""Runs one job, and decides what a failure means. The server's threads and the RQ job runners all call this."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from insightseg.jobs.failures import describe, log_failure
from insightseg.jobs.model import Claim, JobFilter
from insightseg.jobs.queue import Queue
from insightseg_core.agents.vlm.errors import VlmError
from insightseg_core.errors import InputError, InsightSegError, StoreError

MAX_ATTEMPTS = 5  # half a minute of back-off; reconciliation tries again after a longer outage
_VLM_PAUSE = 600  # seconds to wait for a quota, a spending cap or an outage

log = logging.getLogger(__name__)


class NotNow(InsightSegError):
    """The job is sound but has to wait. This costs it no attempt."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class Runner:
    def __init__(self, queue: Queue, handle: Callable[[Claim], str]) -> None:
        """`handle` does the work and returns a word for how it ended."""
        self.queue = queue
        self._handle = handle

    def run_next(self, which: JobFilter) -> bool:
        """False if nothing was due. If the database fails, the job runs again when its lease has ended."""
        claim = self.queue.claim(which)
        if claim is None:
            return False
        if claim.attempts > MAX_ATTEMPTS:
            self.queue.set_aside(claim, "its process ended each time before it was done; out of memory?", final=True)
            return True
        try:
            with self._renewing(claim):
                outcome = self._handle(claim)
        except Exception as error:
            self._failed(claim, error)
        else:
            self.queue.finish(claim, outcome)
        return True

    def _failed(self, claim: Claim, error: Exception) -> None:
        if isinstance(error, NotNow):
            self.queue.defer(claim, error.seconds, attempts=claim.attempts - 1, error=str(error))
            return
        log_failure(log, f"{claim.job.kind} {claim.job.subject} of project {claim.job.project}", error)
        final = isinstance(error, InputError) or (isinstance(error, VlmError) and not error.retryable)
        if isinstance(error, VlmError) and error.stops_batch and error.retryable:
            self.queue.defer(claim, _VLM_PAUSE, attempts=claim.attempts - 1, error=describe(error))
        elif final or claim.attempts >= MAX_ATTEMPTS:
            self.queue.set_aside(claim, describe(error), final=final)
        else:
            self.queue.defer(claim, 2**claim.attempts, attempts=claim.attempts, error=describe(error))

    @contextmanager
    def _renewing(self, claim: Claim) -> Iterator[None]:
        ended = threading.Event()

        def renew() -> None:
            while not ended.wait(self.queue.lease_seconds / 4):
                with suppress(StoreError):
                    self.queue.renew(claim)

        threading.Thread(target=renew, name="lease", daemon=True).start()
        try:
            yield
        finally:
            ended.set()
