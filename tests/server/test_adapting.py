"""Adapters are trained by a job that nobody asks for, and that holds up nothing else."""

import threading

import pytest

from insightseg.jobs.model import JobFilter
from insightseg.label_studio.templates import template
from insightseg_core.learning.adapters import fitting
from insightseg_core.settings import EngineSettings
from tests.server.messages import WANTED, Project, boxes, drawn, task
from tests.support.fakes import GREEN, fake_perception
from tests.support.label_studio import eventually

PROJECT = Project(config=template(["person"]))
HAT, WITH_HAT = (GREEN, (16, 0, 48, 16)), (16, 0, 48, 64)


def submitted(number):
    return PROJECT.annotated(task(number, HAT, unwanted=False), drawn(WITH_HAT))


def clicked(backend):
    return boxes(backend.post("/predict", PROJECT.click(task(99, HAT, unwanted=False), 30, 40))["results"][0]["result"])


@pytest.fixture
def _taught_before_there_were_adapters(start, monkeypatch):
    before = start()
    before.send(*map(submitted, (1, 2, 3)))
    before.close()
    monkeypatch.setattr(fitting, "_PROMPT_STEPS", (5, 0, 5))
    monkeypatch.setattr(EngineSettings, "perception", lambda it: fake_perception(it.home, adapts=True))


@pytest.mark.usefixtures("_taught_before_there_were_adapters")
def test_clicks_and_lessons_go_on_during_a_fit_which_then_moves_the_version(start, monkeypatch):
    begun, may_end, choose = threading.Event(), threading.Event(), fitting.Validation.choose

    def held_up(validation):
        begun.set()
        may_end.wait(60)
        return choose(validation)

    monkeypatch.setattr(fitting.Validation, "choose", held_up)
    backend = start()
    backend.version(PROJECT)
    assert begun.wait(60)
    assert clicked(backend) == [WANTED]
    backend.post("/webhook", submitted(4))
    eventually(
        lambda: len(backend.corrections()) == 4 and not backend.context.queue.count_pending(JobFilter(kinds=["learn"]))
    )
    version = backend.version(PROJECT)
    may_end.set()
    eventually(lambda: backend.version(PROJECT) != version)
    assert clicked(backend) == [WITH_HAT]
    eventually(lambda: not backend.memory().view().adapters_due)  # the lesson that came meanwhile is trained on too

    backend.post("/webhook", PROJECT.deleted(1, 2))
    eventually(lambda: len(backend.corrections()) == 2)
    assert clicked(backend) == [WANTED]


@pytest.mark.usefixtures("_taught_before_there_were_adapters")
def test_with_redis_a_worker_trains_them_and_the_server_does_not(start, command, redis_server):
    backend = start(REDIS_URL=redis_server.url)
    backend.version(PROJECT)
    waiting = JobFilter(kinds=["adapt"], states=["queued"])
    eventually(lambda: backend.context.queue.count(waiting))
    assert clicked(backend) == [WANTED]
    command("worker", env={"INSIGHTSEG_TRAIN_ADAPTERS": "true"})
    eventually(lambda: clicked(backend) == [WITH_HAT], 60)
