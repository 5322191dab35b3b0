"""Real `serve` and `worker` processes, on real Redis and PostgreSQL."""

import random
import time
from contextlib import suppress

import httpx
import pytest

from insightseg.jobs.model import JobFilter, JobState
from insightseg.jobs.queue import Queue
from insightseg.launcher.children import choose_port
from insightseg.service.overview import waiting_jobs
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from tests.server.backends import Caller
from tests.server.messages import ELSEWHERE, PROJECT_TOKEN, UNWANTED, WANTED, Project, boxes, drawn, only, task
from tests.support.label_studio import eventually

PROJECT = Project()
SEED, TASKS, EVENTS = 7, 60, 500


def test_the_commands_name_the_setting_that_they_lack(command, backend):
    # Refused before anything is bound.
    exposed, worker = command("serve", "--host", "0.0.0.0", "--port", backend.port), command("worker")
    busy = command("serve", "--port", backend.port)
    for refused, cause in [(exposed, "INSIGHTSEG_PASSWORD"), (worker, "REDIS_URL"), (busy, "--port")]:
        assert refused.wait() == 1
        assert cause in refused.output and "Traceback" not in refused.output


def test_two_servers_and_two_workers_agree_and_stop_cleanly(command, settings, redis_server, postgres_url, tmp_path):
    settings(REDIS_URL=redis_server.url, database_url=postgres_url)
    homes = ({"INSIGHTSEG_HOME": str(tmp_path / f"machine-{n}")} for n in range(4))
    one, other = callers = [Caller(choose_port()) for _ in range(2)]
    servers = [command("serve", "--port", caller.port, env=next(homes)) for caller in callers]
    for server in servers:
        server.expect("listening")
    first, served = one.version(PROJECT), one.open(PROJECT, task(1))
    assert (other.version(PROJECT), other.open(PROJECT, task(1))) == (first, served)

    other.post("/webhook", PROJECT.annotated(task(1), only(served["result"], WANTED)))
    database = Database(postgres_url)
    assert waiting_jobs(database, "project-3") == {"learn": 1}
    servers[1].expect("none is running")
    workers = [command("worker", env=home) for home in homes]
    eventually(lambda: not waiting_jobs(database, "project-3"))
    database.close()
    assert one.version(PROJECT) == other.version(PROJECT) != first
    assert one.open(PROJECT, task(2)) == other.open(PROJECT, task(2))
    assert boxes(one.open(PROJECT, task(2))["result"]) == [WANTED]

    for worker in workers:
        worker.expect("waiting for jobs")
    redis_server.stop()  # which must not hold up a stop
    for process in servers + workers:
        process.process.terminate()
    for process in servers + workers:
        assert process.wait() == 0
        assert "stopped" in process.output
        assert "Traceback" not in process.output and PROJECT_TOKEN not in process.output


def history(rng, served):
    """Annotations that are created, updated and sometimes deleted, in the order in which that happened."""
    events, revisions = [], dict.fromkeys(served, 0)
    while len(events) < EVENTS:
        number = rng.choice(list(revisions))
        if revisions[number] > 4 and rng.random() < 0.08:
            events.append(PROJECT.deleted(number))
            del revisions[number]
            continue
        kept = only(served[number], *rng.choice([[WANTED], [WANTED], [WANTED, UNWANTED], []]))
        result = kept + drawn(ELSEWHERE, label="car") * (rng.random() < 0.2)
        events.append(PROJECT.annotated(task(number), result, revision=revisions[number], parent_prediction=number))
        revisions[number] += 1
    return events


def contents(memory):
    snapshot = memory.snapshot()
    insights = [(i.id, i.state, i.sentence, i.lessons, i.tasks, i.fired, i.upheld) for i in snapshot.insights]
    return memory.origins(), [taught.digest for taught in snapshot.episodes], insights, snapshot.digest


def open_all(caller):
    return {number: caller.open(PROJECT, task(number))["result"] for number in range(1, TASKS + 1)}


_undisturbed = {}


@pytest.fixture
def undisturbed(start):
    """The events, and the memory and prediction that one calm server makes of them."""
    if not _undisturbed:
        backend = start()
        events = history(random.Random(SEED), open_all(backend))
        for event in events:
            backend.post("/webhook", event)
        backend.rest()
        _undisturbed.update(events=events, memory=contents(backend.memory()))
        _undisturbed.update(result=backend.open(PROJECT, task(99))["result"])
        backend.close()
    return _undisturbed


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_every_acknowledged_event_counts_once_whatever_fails(store, request, undisturbed, command, settings, tmp_path):
    redis = request.getfixturevalue("redis_server")
    url = f"sqlite:///{tmp_path}/shared.db" if store == "sqlite" else request.getfixturevalue("postgres_url")
    settings(REDIS_URL=redis.url, database_url=url, lease_seconds=4, home=tmp_path / "disturbed")
    callers = [Caller(choose_port()) for _ in range(2)]
    servers = [command("serve", "--port", caller.port) for caller in callers]
    workers = [command("worker"), command("worker")]
    for server in servers:
        server.expect("listening")
    open_all(callers[0])
    database = Database(url)
    queue, rng = Queue(database), random.Random(SEED)

    def deliver(event, order):
        for caller in order:
            with suppress(httpx.TransportError):
                if caller.http.post("/webhook", json=event).status_code == 200:
                    return True
        return False

    def revive(*processes):
        for process in processes:
            process.kill()
        for process in processes:
            process.start()

    def kill_busy_workers():
        eventually(
            lambda: (
                queue.count(JobFilter(states=[JobState.RUNNING], due_after=time.time()))
                or not queue.count_pending(JobFilter())
            )
        )
        revive(*workers)

    deliveries = undisturbed["events"] + rng.sample(undisturbed["events"], 100)
    rng.shuffle(deliveries)
    faults = [redis.flush, redis.restart, kill_busy_workers] * 2 + [lambda: revive(rng.choice(servers))] * 2
    schedule = dict(zip(rng.sample(range(50, len(deliveries)), len(faults)), faults, strict=True))
    for index, event in enumerate(deliveries):
        order = rng.sample(callers, 2)
        eventually(lambda event=event, order=order: deliver(event, order))
        if index in schedule:
            schedule[index]()
    redis.flush()

    eventually(lambda: not queue.count_pending(JobFilter()), 600)
    assert queue.count(JobFilter(states=[JobState.FAILED])) == 0
    origins, _, insights, _ = found = contents(Memory(database, "project-3"))
    assert 0 < len(origins) < TASKS and insights
    assert found == undisturbed["memory"]
    eventually(lambda: all(deliver(deliveries[0], [caller]) for caller in callers))
    assert [caller.open(PROJECT, task(99))["result"] for caller in callers] == [undisturbed["result"]] * 2
    database.close()
