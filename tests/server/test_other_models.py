"""A server that is restarted with other models."""

import threading
from contextlib import closing

import pytest

from insightseg.jobs.model import JobFilter, JobState
from insightseg.service.deriving import is_catching_up
from insightseg.service.erasing import delete_memory
from insightseg.service.service import Service
from insightseg_core.agents import deriving
from insightseg_core.memory import schema
from insightseg_core.memory.steering import Steering
from insightseg_core.models.catalogue import ModelNames
from insightseg_core.settings import EngineSettings
from tests.server.messages import WANTED, task
from tests.server.test_learning import BOTH, PROJECT, correct, predicted
from tests.server.test_prelabel import prelabel  # noqa: F401
from tests.support.fakes import fake_perception
from tests.support.label_studio import eventually

OTHER_MODELS = ModelNames(*["other"] * 5)


def use_other_models(monkeypatch):
    monkeypatch.setattr(EngineSettings, "perception", lambda it: fake_perception(it.home, models=OTHER_MODELS))


@pytest.fixture
def _taught(start):
    before = start()
    before.send(*[correct(before, number) for number in (1, 2)])
    before.close()


@pytest.mark.usefixtures("_taught")
def test_it_answers_while_a_job_derives_the_lessons_and_then_moves_the_version(start, monkeypatch):
    begun, may_end, derive = threading.Event(), threading.Event(), deriving.derive

    def held_up(*arguments, **options):
        begun.set()
        may_end.wait(60)
        return derive(*arguments, **options)

    monkeypatch.setattr(deriving, "derive", held_up)
    use_other_models(monkeypatch)
    backend = start(version_debounce=3600)
    version = backend.version(PROJECT)
    assert begun.wait(60)
    assert predicted(backend) == BOTH
    batch = backend.http.post("/predict", json={**PROJECT.predict(task(3)), "tasks": [task(3), task(4)]})
    assert "being derived" in batch.json()["detail"]
    may_end.set()
    backend.rest()
    assert predicted(backend) == [WANTED]
    assert backend.version(PROJECT) != version
    assert backend.context.queue.count(JobFilter(kinds=["derive"], outcomes=["derived"])) == 1


@pytest.mark.usefixtures("_taught")
def test_a_lesson_that_cannot_be_derived_is_an_error_until_it_is_purged(start, monkeypatch):
    use_other_models(monkeypatch)
    backend = start()
    memory = backend.memory()
    digest = memory.view().records[-1].image
    with memory.database.write() as connection:
        connection.execute(schema.images.update().where(schema.images.c.digest == digest).values(data=b"damaged"))
    backend.version(PROJECT)
    eventually(lambda: backend.context.queue.count(JobFilter(states=[JobState.FAILED])))
    assert "purge` the task 2" in backend.http.post("/predict", json=PROJECT.predict(task(3))).json()["detail"]

    Steering(memory).purge(Steering(memory).find_image("2"))
    monkeypatch.setattr("insightseg.service.deriving._RETRY_SECONDS", 0)
    eventually(lambda: not memory.outdated(backend.engine.perception.encoder))
    assert predicted(backend) == [WANTED]


@pytest.mark.usefixtures("_taught")
def test_a_runner_that_still_has_the_former_models_leaves_the_job(monkeypatch):
    with closing(Service.open()) as former:
        use_other_models(monkeypatch)
        with closing(Service.open()) as server:
            assert is_catching_up(server.context, server.context.projects[PROJECT.uid])
            due = (each.context.queue.count_due(JobFilter(needs=each.context.needs_met)) for each in (former, server))
            assert list(due) == [0, 1]


def teach_and_stop(team, backend, task):
    team.connect(backend)
    team.correct(task)
    eventually(lambda: backend.corrections(team.project))
    backend.close()


def test_retrieve_predictions_waits_for_the_lessons(team, start, monkeypatch):
    taught, *new = team.add_scenes(3)
    before = start()
    teach_and_stop(team, before, taught)
    use_other_models(monkeypatch)
    start(before.port)
    team.retrieve_predictions()
    eventually(lambda: all(team.predictions()[each] for each in new))
    assert [team.predictions()[each] for each in new] == [[[WANTED]]] * 2


def test_prelabel_posts_nothing_before_the_lessons_are_derived(team, prelabel, start, monkeypatch):  # noqa: F811
    taught, new = team.add_scenes(2)
    teach_and_stop(team, start(), taught)
    use_other_models(monkeypatch)
    assert prelabel().exit_code == 0
    assert team.predictions()[new] == [[WANTED]]


def test_a_deleted_memory_does_not_stop_the_upkeep_of_other_projects(backend, tmp_path, caplog):
    backend.send(correct(backend, 1))
    delete_memory(backend.memory(), tmp_path)
    eventually(lambda: not backend.service._upkeep._warmed)
    assert "KeyError" not in caplog.text
