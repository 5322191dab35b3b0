import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from insightseg.jobs import queue as queue_module
from insightseg.jobs.model import Job, JobFilter, Priority
from insightseg.jobs.queue import Queue
from insightseg.jobs.runner import MAX_ATTEMPTS, NotNow, Runner
from insightseg.jobs.schema import jobs
from insightseg_core.agents.vlm.errors import VlmQuotaError
from insightseg_core.errors import InputError

ANY = JobFilter()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(queue_module, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


def job(subject, priority=Priority.BATCH, **payload):
    return Job("1.1", "test", subject, priority, payload)


def rows(database):
    with database.read() as connection:
        return {row.subject: row for row in connection.execute(select(jobs))}


def drain(queue, handle):
    runner = Runner(queue, handle)
    while runner.run_next(ANY):
        pass


def test_a_lesson_overtakes_batch_work_and_equals_keep_their_order(database):
    queue, ran = Queue(database), []
    queue.put([job("a"), job("b"), job("sweep", Priority.SWEEP), job("c")])
    queue.put([job("lesson", Priority.LESSON)])
    drain(queue, lambda claim: ran.append(claim.job.subject) or "ok")
    assert ran == ["lesson", "a", "b", "c", "sweep"]


def test_repeated_requests_share_a_row_and_the_more_urgent_counts(database):
    queue, ran = Queue(database), []
    queue.put([job("a", n=1), job("a", n=1)])
    queue.put([job("a", Priority.LESSON, n=2)])
    queue.put([job("a", n=3)])
    drain(queue, lambda claim: ran.append(claim.job) or "ok")
    assert ran == [job("a", Priority.LESSON, n=2)]
    assert rows(database)["a"].payload == {}


def test_a_request_that_arrives_during_the_job_runs_it_again(database):
    queue, ran = Queue(database), []

    def handle(claim):
        ran.append(claim.job.payload["n"])
        if len(ran) == 1:
            queue.put([job("a", n=2)])
            assert queue.claim(ANY) is None
        return "ok"

    queue.put([job("a", n=1)])
    drain(queue, handle)
    assert ran == [1, 2]


def test_each_job_goes_to_one_of_many_runners(database):
    queue, ran = Queue(database), []
    queue.put(job(str(n)) for n in range(60))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: drain(queue, lambda claim: ran.append(int(claim.job.subject)) or "ok"), range(4)))
    assert sorted(ran) == list(range(60))


def test_a_silent_runner_loses_its_job_and_cannot_end_it(database, clock):
    queue = Queue(database, lease_seconds=20)
    queue.put([job("a")])
    first = queue.claim(ANY)
    clock.now += 19
    assert queue.renew(first)
    clock.now += 19
    assert queue.claim(ANY) is None
    clock.now += 2
    second = queue.claim(ANY)
    queue.finish(first, "late")
    assert not queue.renew(first)
    assert rows(database)["a"].state == "running"
    queue.finish(second, "ok")
    assert rows(database)["a"].outcome == "ok"


def test_a_slow_job_keeps_renewing_its_lease(database, monkeypatch):
    queue, renewed = Queue(database, lease_seconds=0.1), threading.Semaphore(0)
    monkeypatch.setattr(queue, "renew", lambda claim: renewed.release())
    queue.put([job("a")])
    drain(queue, lambda claim: str(renewed.acquire(timeout=60) and renewed.acquire(timeout=60)))
    assert rows(database)["a"].outcome == "True"


def test_a_job_that_always_fails_is_set_aside_blocks_no_other_and_can_be_retried(database, clock):
    queue, ran = Queue(database), []

    def handle(claim):
        ran.append(claim.job.subject)
        if claim.job.subject == "bad":
            raise ValueError("no good\ninput_value='a secret'")
        return "ok"

    queue.put([job("bad", Priority.LESSON), job("good")])
    for _ in range(MAX_ATTEMPTS + 2):
        drain(queue, handle)
        clock.now += 100
        queue.put([job("bad", Priority.LESSON)])
    assert ran == ["bad", "good", *["bad"] * (MAX_ATTEMPTS - 1)]
    assert (rows(database)["bad"].state, rows(database)["bad"].outcome) == ("failed", "ValueError: no good")
    assert queue.retry(ANY) == 1
    drain(queue, lambda claim: "mended")
    assert rows(database)["bad"].outcome == "mended"


def test_a_job_that_kills_its_runner_is_set_aside(database, clock):
    queue = Queue(database)
    queue.put([job("a")])
    for _ in range(MAX_ATTEMPTS):
        assert queue.claim(ANY)
        clock.now += 100
    drain(queue, lambda claim: "ran")
    assert rows(database)["a"].state == "failed"


@pytest.mark.parametrize(
    ("error", "state", "attempts"),
    [(InputError("why"), "failed", 1), (VlmQuotaError("why"), "queued", 0), (NotNow("why", 60), "queued", 0)],
)
def test_bad_input_is_not_tried_again_and_waiting_costs_no_attempt(database, error, state, attempts):
    def handle(claim):
        raise error

    queue = Queue(database)
    queue.put([job("a", kept=1)])
    drain(queue, handle)
    row = rows(database)["a"]
    assert (row.state, row.attempts, row.outcome, row.payload) == (state, attempts, "why", {"kept": 1})


def test_only_old_finished_jobs_are_pruned(database, clock):
    queue = Queue(database)
    queue.put([job("done"), job("failed"), job("waiting")])
    queue.finish(queue.claim(ANY), "ok")
    queue.set_aside(queue.claim(ANY), "why", final=True)
    queue.prune()
    assert len(rows(database)) == 3
    clock.now += 2 * 24 * 3600
    queue.prune()
    assert set(rows(database)) == {"failed", "waiting"}


def test_a_failed_prediction_is_dropped_after_a_week_and_a_failed_lesson_never(database, clock):
    queue = Queue(database)
    queue.put([job("lesson", Priority.BACKLOG), job("prediction", Priority.BATCH)])
    for _ in range(2):
        queue.set_aside(queue.claim(ANY), "why", final=True)
    clock.now += 8 * 24 * 3600
    queue.prune()
    assert set(rows(database)) == {"lesson"}
