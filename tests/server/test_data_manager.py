"""The score column, Create Annotations From Predictions and the label stream, on real Label Studio."""

import threading

import pytest

from insightseg.jobs.model import JobFilter, Priority
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.export import import_task
from insightseg.service import posting
from insightseg_core.data.regions import Prediction
from tests.server.messages import CONFIG, WANTED, boxes, drawn, scene
from tests.server.test_background import BOTH, settle
from tests.support.fakes import SHAPE, region
from tests.support.label_studio import data_url, eventually


def scores(team):
    rows = team.studio.call("GET", "/api/tasks/", params={"project": team.project, "fields": "all", "page_size": 100})
    return {row["id"]: row["predictions_score"] for row in rows["tasks"]}


def newest_scores(team):
    tasks = team.studio.client.tasks(team.project)
    return {task.id: pytest.approx(max(task.predictions, key=lambda p: p.id).score, abs=0.006) for task in tasks}


def convert(team, tasks):
    """Create Annotations From Predictions with its default choice. The boxes of each task's annotations."""
    action = {"id": "predictions_to_annotations", "project": team.project}
    (form,) = team.studio.call("GET", f"/api/dm/actions/{action['id']}/form/", params=action)
    body = {"selectedItems": {"all": False, "included": tasks}, "model_version": form["fields"][0]["value"]}
    team.studio.call("POST", "/api/dm/actions/", params=action, json=body)
    return {t.id: [boxes(a.result) for a in t.annotations] for t in team.studio.client.tasks(team.project, ids=tasks)}


@pytest.fixture
def predicted(team, start):
    """A backend and ten predicted tasks. A lesson on the first changes the masks of every other one."""
    tasks = team.add(*(scene(number, unwanted=number % 2 == 0) for number in range(10)))
    backend = start(upcoming=3)
    team.connect(backend)
    team.retrieve_predictions()
    settle(backend)
    return backend, tasks


@pytest.fixture
def hold(monkeypatch):
    """Keeps refreshes of a priority or later waiting, until the event that it returns is set."""
    released, refresh = threading.Event(), posting.refresh

    def hold(priority):
        def held(context, project, claim):
            if claim.job.priority >= priority and not released.is_set():
                raise posting.NotNow("held", 0.5)
            return refresh(context, project, claim)

        monkeypatch.setattr(posting, "refresh", held)
        return released

    return hold


def teach(team, backend, task):
    before = backend.context.projects.all()[0].version
    team.correct(task)
    eventually(lambda: backend.context.projects.all()[0].version != before)


def shown(team):
    return [boxes(prediction["result"]) for prediction in team.next_task()["predictions"]]


def test_every_task_is_scored_and_converted_with_its_newest_masks_after_lessons(team, predicted):
    backend, tasks = predicted
    assert scores(team) == newest_scores(team)
    (parent,) = team.studio.client.task(team.project, tasks[2]).predictions
    teach(team, backend, tasks[0])
    settle(backend)
    team.studio.annotate(tasks[2], drawn(WANTED), parent_prediction=parent.id)  # it was open all the while
    settle(backend)

    assert shown(team) == shown(team) == [[WANTED]]
    team.retrieve_predictions()
    backend.rest()
    assert [len(each) for each in team.predictions().values()] == [1, 1, 2, 1, 2, 1, 2, 1, 2, 1]
    assert scores(team) == newest_scores(team)
    assert convert(team, tasks[3:]) == {task: [[WANTED]] for task in tasks[3:]}


def test_a_task_that_the_background_has_not_reached_opens_fresh_and_is_converted_once(team, predicted, hold):
    backend, tasks = predicted
    team.studio.annotate(tasks[1], drawn(WANTED))
    settle(backend)
    released = hold(Priority.UPCOMING)
    teach(team, backend, tasks[0])
    assert shown(team) == shown(team) == [[WANTED]]
    assert None not in scores(team).values()
    released.set()
    settle(backend)
    assert team.predictions()[tasks[2]] == [BOTH, [WANTED]]
    assert convert(team, [tasks[2]]) == {tasks[2]: [[WANTED]]}


def test_upcoming_tasks_are_not_stored_again_while_distant_ones_wait(team, predicted, hold):
    backend, tasks = predicted
    hold(Priority.SUCCESSOR)
    teach(team, backend, tasks[0])
    eventually(lambda: backend.context.projects.all()[0].announced == "InsightSeg")
    assert shown(team) == [[WANTED]]
    assert team.predictions()[tasks[1]] == [[WANTED]]


def test_a_stream_in_another_order_is_fresh_while_distant_tasks_wait(team, predicted, hold):
    backend, tasks = predicted
    tab = {"ordering": ["-tasks:id"]}
    team.studio.call("POST", "/api/dm/views/", json={"project": team.project, "data": tab})
    team.studio.annotate(tasks[9], drawn(WANTED))
    settle(backend)
    hold(Priority.SUCCESSOR)
    teach(team, backend, tasks[0])
    eventually(lambda: len(team.predictions()[tasks[2]]) == 2)
    eventually(lambda: not backend.context.queue.count_due(JobFilter(priorities=[Priority.UPCOMING])))
    params = {"id": "next_task", "project": team.project}
    opened = team.studio.call("POST", "/api/dm/actions/", params=params, json=tab)
    assert (opened["id"], [boxes(each["result"]) for each in opened["predictions"]]) == (tasks[8], [[WANTED]])


def test_a_prediction_that_label_studio_stored_twice_is_converted_once(team, predicted):
    backend, tasks = predicted
    (stored,) = team.studio.client.task(team.project, tasks[2]).predictions
    team.studio.client.create_prediction(tasks[2], stored.model_dump(exclude={"id"}))
    team.studio.annotate(tasks[1], drawn(WANTED))
    eventually(lambda: len({p.model_version for p in team.studio.client.task(team.project, tasks[2]).predictions}) == 2)
    backend.rest()
    assert convert(team, [tasks[2]]) == {tasks[2]: [BOTH]}


def test_predictions_of_the_first_release_and_imported_ones_count_after_a_restart(team, start, predicted):
    backend, tasks = predicted
    team.studio.annotate(tasks[1], drawn(WANTED))
    team.studio.call("POST", f"/api/tasks/{tasks[3]}/drafts", json={"result": drawn(WANTED)})
    settle(backend)
    backend.close()
    for task in team.studio.client.tasks(team.project):
        team.studio.client.restamp_prediction(task.predictions[0].id, "insightseg-1-abcdef")
    made = Prediction(SHAPE, (region("person", WANTED),), score=0.5)
    tasks += team.studio.import_tasks(
        team.project, [import_task(data_url(scene(0)), made, parse_config(CONFIG), "insightseg")]
    )
    assert set(scores(team).values()) == {None}

    again = start(port=backend.port)
    eventually(lambda: None not in scores(team).values())
    again.rest()
    assert team.total_predictions() == len(tasks)
    assert convert(team, tasks[-3:]) == {tasks[8]: [BOTH], tasks[9]: [[WANTED]], tasks[10]: [[WANTED]]}
