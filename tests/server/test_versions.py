import time
from types import SimpleNamespace

from insightseg.service import projects, upkeep
from insightseg_core.memory.steering import Steering
from insightseg_core.pipeline import Engine
from tests.server.messages import CONFIG, WANTED, Project, drawn, task
from tests.support.label_studio import eventually

PROJECT = Project()


def correction(number):
    return PROJECT.annotated(task(number), drawn(WANTED))


def test_a_correction_moves_the_version_and_an_approval_or_a_restart_does_not(start):
    backend = start()
    first = backend.version(PROJECT)
    backend.send(PROJECT.annotated(task(1), backend.open(PROJECT, task(1))["result"]))
    assert backend.corrections() == [[]]
    assert backend.version(PROJECT) == first
    backend.send(correction(2))
    second = backend.version(PROJECT)
    assert second != first
    backend.close()
    assert start().version(PROJECT) == second


def test_predict_stamps_what_setup_last_gave_out_on_any_server(start):
    one, other = start(), start()
    first = one.version(PROJECT)
    one.send(correction(1))
    assert other.open(PROJECT, task(2))["model_version"] == first
    second = one.version(PROJECT)
    assert other.open(PROJECT, task(2))["model_version"] == second != first


def test_lessons_in_quick_succession_move_it_once_and_the_last_is_not_forgotten(start, monkeypatch):
    backend = start(version_debounce=3600)
    first = backend.version(PROJECT)
    backend.send(correction(1))
    second = backend.version(PROJECT)
    backend.send(correction(2), correction(3))
    assert backend.version(PROJECT) == second != first
    for module in (projects, upkeep):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: time.time() + 3600))
    eventually(lambda: backend.version(PROJECT) != second)


def test_retiring_an_insight_moves_it_although_no_event_comes(backend):
    backend.send(correction(1))
    taught = backend.version(PROJECT)
    Steering(backend.memory()).retire(backend.memory().snapshot().insights[0].id)
    eventually(lambda: backend.version(PROJECT) != taught)


def test_a_changed_model_config_or_guideline_gives_a_new_version_at_once(start, monkeypatch):
    backend = start(version_debounce=3600)
    relabelled = Project(config=CONFIG.replace('"car"', '"truck"'), instructions="No toys.")
    versions = [backend.version(PROJECT), backend.version(relabelled)]
    backend.send(relabelled.event("PROJECT_UPDATED"))
    versions.append(backend.version(relabelled))
    backend.close()
    monkeypatch.setattr(Engine, "name", "another model")
    versions.append(start().version(relabelled))
    assert len(set(versions)) == 4
