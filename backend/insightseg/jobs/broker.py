"""Spreads jobs over RQ job runners.

An RQ job names no row: it means "run the most urgent job". So Redis holds nothing that must survive, a repeated
message does no harm, and a lesson overtakes a thousand waiting batch jobs.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import rq
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import worker_registration
from rq.job import Job as Message
from rq.serializers import JSONSerializer

from insightseg.jobs.failures import log_failure
from insightseg_core.errors import InputError, InsightSegError

_MOST_MESSAGES = 8  # each job runner adds more as it goes
_IDLE_SECONDS = 2
_LOG_SECONDS = 60  # between two reports of one outage

log = logging.getLogger(__name__)
_work: ContextVar[Callable[[], object]] = ContextVar("work")


class BrokerError(InsightSegError):
    """Redis does not answer."""


def run_next() -> None:
    """The one function that RQ calls."""
    try:
        _work.get()()
    except InsightSegError as error:
        log_failure(log, "taking a job", error)


class _JobRunner(rq.SimpleWorker):
    """A SimpleWorker, because a forked one would load the models for every job."""

    def __init__(self, queue: rq.Queue, announce: Callable[[], None], stopping: threading.Event) -> None:
        super().__init__([queue], connection=queue.connection, serializer=JSONSerializer, worker_ttl=20)
        self._announce = announce
        self._stopping = stopping

    def dequeue_job_and_maintain_ttl(self, *_: Any, **__: Any) -> tuple[Message, rq.Queue] | None:
        """Wait in short spells, and in between put back what a flush of Redis has taken."""
        while not self._stopping.is_set():
            try:
                worker_registration.register(self)
                self._announce()
                if found := super().dequeue_job_and_maintain_ttl(_IDLE_SECONDS, _IDLE_SECONDS):
                    return found
            except InsightSegError as error:
                log_failure(log, "waiting for a job", error)
                self._stopping.wait(_IDLE_SECONDS)
        return None

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        """Raises an error of our own, because on Redis's RQ waits in a loop that no stop request can end."""
        with _reaching_redis():
            super().heartbeat(*args, **kwargs)

    def subscribe(self) -> None:
        """RQ's thread for remote commands can hold up a stop for a minute."""

    def _install_signal_handlers(self) -> None:
        """The caller's handlers set `stopping`, which also works while Redis is away."""


class Broker:
    def __init__(self, url: str) -> None:
        try:
            redis = Redis.from_url(url, socket_connect_timeout=2, socket_timeout=10, retry=Retry(NoBackoff(), 1))
        except ValueError:
            raise InputError("REDIS_URL must look like redis://HOST:6379/0") from None
        self._queue = rq.Queue("insightseg", redis, serializer=JSONSerializer)

    def announce(self, due: int) -> None:
        """See that there are messages for the jobs that are due."""
        if due:
            with _reaching_redis():
                for _ in range(min(due, _MOST_MESSAGES) - self._queue.count):
                    self._queue.enqueue(run_next, job_timeout=-1, result_ttl=0, failure_ttl=60)

    def runners(self) -> int:
        """How many job runners have been heard from lately."""
        with _reaching_redis():
            keys = rq.Worker.all_keys(queue=self._queue)
            return sum(bool(self._queue.connection.exists(key)) for key in keys)

    def work(self, run: Callable[[], object], count_due: Callable[[], int], stopping: threading.Event) -> None:
        """Be a job runner until `stopping` is set. RQ gives up when Redis goes away, so it is started again."""
        _work.set(run)
        logged = -math.inf
        while not stopping.is_set():
            try:
                with _reaching_redis():
                    runner = _JobRunner(self._queue, lambda: self.announce(count_due()), stopping)
                    runner.work(logging_level="CRITICAL")
            except BrokerError as error:
                if time.monotonic() > logged + _LOG_SECONDS:
                    log_failure(log, "waiting for a job", error)
                    logged = time.monotonic()
            stopping.wait(1)


@contextmanager
def _reaching_redis() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise BrokerError(f"Redis cannot be used; check REDIS_URL: {error}") from None
