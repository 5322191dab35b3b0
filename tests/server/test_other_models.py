"""A server that is restarted with other models."""

import threading

from insightseg.jobs.model import JobFilter
from insightseg.service.erasing import delete_memory
from insightseg_core.agents import deriving
from insightseg_core.models.catalogue import ModelNames
from insightseg_core.settings import EngineSettings
from tests.server.messages import WANTED
from tests.server.test_learning import BOTH, PROJECT, correct, predicted
from tests.server.test_prelabel import prelabel  # noqa: F401
from tests.support.fakes import fake_perception
from tests.support.label_studio import eventually

OTHER_MODELS = ModelNames(*["other"] * 5)


def test_it_answers_while_a_job_derives_the_lessons_and_then_moves_the_version(start, monkeypatch):
    before = start()
    before.send(correct(before, 1))
    before.close()

    begun, may_end, derive = threading.Event(), threading.Event(), deriving.derive

    def held_up(*arguments, **options):
        begun.set()
        may_end.wait(60)
        return derive(*arguments, **options)

    monkeypatch.setattr(deriving, "derive", held_up)
    monkeypatch.setattr(EngineSettings, "perception", lambda it: fake_perception(it.home, models=OTHER_MODELS))
    backend = start(version_debounce=3600)
    version = backend.version(PROJECT)
    assert begun.wait(60)
    assert predicted(backend) == BOTH
    may_end.set()
    backend.rest()
    assert predicted(backend) == [WANTED]
    assert backend.version(PROJECT) != version
    assert backend.context.queue.count(JobFilter(kinds=["derive"], outcomes=["derived"])) == 1


def test_prelabel_posts_nothing_before_the_lessons_are_derived(team, prelabel, start, monkeypatch):  # noqa: F811
    taught, new = team.add_scenes(2)
    backend = start()
    team.connect(backend)
    team.correct(taught)
    eventually(lambda: backend.corrections(team.project))
    backend.close()
    monkeypatch.setattr(EngineSettings, "perception", lambda it: fake_perception(it.home, models=OTHER_MODELS))
    assert prelabel().exit_code == 0
    assert team.predictions()[new] == [[WANTED]]


def test_a_deleted_memory_does_not_stop_the_upkeep_of_other_projects(backend, tmp_path, caplog):
    backend.send(correct(backend, 1))
    delete_memory(backend.memory(), tmp_path)
    eventually(lambda: not backend.service._upkeep._warmed)
    assert "KeyError" not in caplog.text
