"""Preparation, successors and Retrieve Predictions, on real Label Studio."""

import itertools
import time
from types import SimpleNamespace

from sqlalchemy import event

from insightseg.jobs.model import JobFilter
from insightseg.label_studio.fetch import ImageFetcher
from insightseg.service import retrieval
from tests.server.messages import UNWANTED, WANTED, Project, boxes, drawn, scene
from tests.support.label_studio import eventually

BOTH = [WANTED, UNWANTED]


def settle(backend):
    eventually(lambda: backend.context.projects.all()[0].reconciled)
    backend.rest()


def test_an_upcoming_task_opens_with_no_download_and_no_model(team, start, monkeypatch):
    tasks = team.studio.upload(team.project, *map(scene, range(3)))
    backend = start()
    team.connect(backend)
    settle(backend)
    assert team.total_predictions() == 0
    monkeypatch.setattr(ImageFetcher, "read", None)
    monkeypatch.setattr("tests.support.fakes._Detector.detect", None)
    monkeypatch.setattr("tests.support.fakes._Segmenter.encode", None)
    opened = team.next_task()
    assert opened["id"] == tasks[0]
    assert [boxes(prediction["result"]) for prediction in opened["predictions"]] == [BOTH]


def test_after_a_lesson_only_tasks_whose_masks_change_get_a_successor(team, start):
    images = [scene(0), scene(1, unwanted=False), scene(2), scene(3), scene(4), scene(5, unwanted=False)]
    corrected, unchanged, near, drafted, far, far_unchanged = team.add(*images)
    backend = start(upcoming=2)
    team.connect(backend)
    settle(backend)
    team.retrieve_predictions()
    team.studio.call("POST", f"/api/tasks/{drafted}/drafts", json={"result": drawn(WANTED)})
    team.correct(corrected)
    settle(backend)
    opened = team.next_task()
    assert (opened["id"], len(opened["predictions"])) == (unchanged, 1)
    assert team.predictions() == {
        corrected: [BOTH],
        unchanged: [[WANTED]],
        near: [BOTH, [WANTED]],
        drafted: [BOTH],
        far: [BOTH, [WANTED]],
        far_unchanged: [[WANTED]],
    }


def test_stored_predictions_follow_a_retirement_and_a_new_rule(team, start):
    corrected, other = team.add_scenes(2)
    backend = start()
    team.connect(backend)
    team.correct(corrected)
    settle(backend)
    team.retrieve_predictions()
    page, (learned,) = f"/memories/project-{team.project}", backend.memory(team.project).snapshot().insights
    assert team.predictions()[other] == [[WANTED]]
    backend.http.post(f"{page}/insights/{learned.id}/retire")
    eventually(lambda: team.predictions()[other] == [[WANTED], BOTH])
    backend.http.post(f"{page}/rules", data={"label": "person", "action": "leave_out", "place": "left"})
    eventually(lambda: team.predictions()[other] == [[WANTED], BOTH, [UNWANTED]])


def test_a_task_with_a_teammates_draft_gets_no_successor(team, start):
    corrected, drafted, free = team.add_scenes(3)
    backend = start()
    team.connect(backend)
    team.retrieve_predictions()
    with team.studio.teammate() as teammate:
        teammate.post(f"/api/tasks/{drafted}/drafts", json={"result": drawn(WANTED)}).raise_for_status()
    team.correct(corrected)
    settle(backend)
    assert team.predictions() == {corrected: [BOTH], drafted: [BOTH], free: [BOTH, [WANTED]]}


def test_the_parent_prediction_is_the_baseline_although_a_successor_was_served_since(team, start):
    first, second = team.add_scenes(2)
    backend = start()
    team.connect(backend)
    team.retrieve_predictions()
    (parent,) = team.studio.client.task(team.project, second).predictions
    team.correct(first)
    eventually(lambda: len(team.predictions()[second]) == 2)
    team.studio.annotate(second, [], parent_prediction=parent.id)
    backend.rest()
    assert backend.corrections(team.project) == [["false"], ["false", "false"]]


def test_successors_from_a_vlm_stop_at_the_cap(team, start, vlm):
    corrected, *others = team.add_scenes(5)
    vlm.script("worker", {"objects": [{"label": "person", "box": box} for box in BOTH], "left_out": []})
    backend = start(vlm="openai:x", background_vlm_images=2, vlm_close_ups=0)
    team.connect(backend)
    settle(backend)
    assert vlm.calls == []
    team.retrieve_predictions()
    team.correct(corrected)
    settle(backend)
    predictions = team.predictions()
    assert sorted(len(predictions[number]) for number in others) == [1, 1, 2, 2]
    assert len(vlm.of("worker")) == 5 + 2


def test_retrieve_predictions_on_1000_tasks_ends_with_1000_predictions(team, start, monkeypatch):
    tasks = team.add(*(scene(number % 10) for number in range(1000)))
    backend = start(predict_deadline=90, upcoming=0)
    team.connect(backend)
    settle(backend)
    calls, clock, predict = itertools.count(), SimpleNamespace(ahead=0), backend.engine.predict

    def slow_near_the_end(*arguments):
        if next(calls) == 970:
            clock.ahead = 90
            eventually(lambda: backend.context.queue.count_pending(JobFilter()))
        return predict(*arguments)

    monkeypatch.setattr(backend.engine, "predict", slow_near_the_end)
    monkeypatch.setattr(
        retrieval, "time", SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + clock.ahead)
    )
    team.retrieve_predictions()
    backend.rest()
    assert backend.context.queue.count(JobFilter(outcomes=["posted"])) >= 30
    assert team.predictions() == {number: [BOTH] for number in tasks}


def test_an_idle_server_asks_the_database_no_more_for_thirty_projects_than_for_one(backend):
    upkeep, statements = backend.service._upkeep, []

    def cost():
        for _ in range(3):
            upkeep.tick()
            upkeep.warm()
        statements.clear()
        upkeep.tick()
        upkeep.warm()
        return len(statements)

    for loop in (*backend.service._clock_loops, *backend.service._job_loops):
        loop.stop()
        loop.thread.join()
    event.listen(backend.context.database.engine, "before_cursor_execute", lambda *_: statements.append(1))
    backend.version(Project(number=1))
    one = cost()
    for number in range(2, 31):
        backend.version(Project(number=number))
    assert cost() == one > 0
