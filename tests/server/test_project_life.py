"""Labels are added and renamed, memories change and go, and none of it teaches anything wrong."""

import json

import pytest

from insightseg.jobs.model import JobFilter, Priority
from insightseg.label_studio.messages import Event
from insightseg.label_studio.templates import template
from insightseg.service import orders
from insightseg.service.erasing import purge_image
from insightseg_core.memory.steering import Steering
from tests.server.messages import CONFIG, CREATED, ELSEWHERE, UNWANTED, WANTED, Project, drawn, only, scene, stamp, task
from tests.server.teams import Team
from tests.server.test_learning import correct
from tests.support.fakes import BLUE, SHAPE
from tests.support.label_studio import eventually

PROJECT, CAR = Project(), (BLUE, ELSEWHERE)
PEOPLE_ONLY = template(["person"])


def predicted(backend, project, *more):
    """Each region's label and box, on a new image."""
    backend.open(project, task(99, *more))
    shown = backend.context.served.latest(project.uid, 99, float("inf")).shown
    return sorted((region.label, region.mask.xyxy) for region in shown.regions)


def updated(project, number, result, *more):
    first = stamp(CREATED + 100 * number)
    return project.annotated(task(number, *more), result, revision=50, created_at=first)


def test_annotations_that_still_have_a_labels_old_name_teach_the_new_one(backend):
    backend.send(*(PROJECT.annotated(task(number), drawn(WANTED)) for number in (1, 2, 3)))
    Steering(backend.memory()).rename_label("person", "Pedestrian")
    renamed = Project(config=CONFIG.replace('"person"', '"Pedestrian"'))
    backend.send(*(updated(renamed, number, drawn(WANTED)) for number in (1, 2, 3)))
    assert backend.corrections() == [["false"]] * 3
    assert predicted(backend, renamed) == [("Pedestrian", WANTED)]


def test_a_region_whose_label_is_unknown_or_missing_is_no_absence(backend):
    result = drawn(WANTED, UNWANTED)
    known = json.dumps(only(result, WANTED))
    for number, name in enumerate(('["walker"]', "[]"), 1):
        unreadable = json.dumps(only(result, UNWANTED)).replace('["person"]', name)
        backend.send(PROJECT.annotated(task(number), json.loads(known) + json.loads(unreadable)))
    assert backend.corrections() == [[], []]
    assert len(predicted(backend, PROJECT)) == 2


@pytest.mark.parametrize("prompt", ["click", "box"])
def test_a_prompt_whose_suggestion_was_not_accepted_is_no_absence(backend, prompt):
    left, top, right, bottom = (100 * edge / SHAPE[1 - index % 2] for index, edge in enumerate(UNWANTED))
    box = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    value = box if prompt == "box" else {"x": left + 5, "y": top + 5, "width": 0.5}
    kind = "rectangle" if prompt == "box" else "keypoint"
    entry = {"id": "p", "from_name": prompt, "to_name": "image", "type": kind, "value": value}
    backend.send(PROJECT.annotated(task(1), [*drawn(WANTED), entry]))
    assert backend.corrections() == [[]]


def test_an_update_says_nothing_about_a_label_that_was_added_since(backend):
    before = Project(config=PEOPLE_ONLY)
    backend.send(*(before.annotated(task(number, CAR), drawn(WANTED)) for number in (1, 2, 3)))
    backend.send(*(updated(PROJECT, number, drawn(WANTED), CAR) for number in (1, 2, 3)))
    assert predicted(backend, PROJECT, CAR) == [("car", ELSEWHERE), ("person", WANTED)]

    served = backend.open(PROJECT, task(4, CAR))["result"]
    backend.send(PROJECT.annotated(task(4, CAR), only(served, WANTED)))
    assert predicted(backend, PROJECT, CAR) == [("person", WANTED)]


def test_connecting_an_older_project_teaches_each_label_from_its_first_use(start, settings, label_studio):
    settings(**label_studio.env)
    team = Team(label_studio)
    first, second, third, fourth = team.add(*(scene(seed, CAR) for seed in range(4)))
    for number in (fourth, first):
        team.correct(number)
    label_studio.annotate(third, [*drawn(WANTED), *({**e, "id": "car"} for e in drawn(ELSEWHERE, label="car"))])
    team.correct(second)
    backend = start()
    team.connect(backend)
    memory = backend.memory(team.project)
    eventually(lambda: len(memory.origins()) == 4)
    labels = {int(episode.origin.task): episode.labels for episode in memory.snapshot().episodes}
    assert labels == {fourth: ("person",), first: ("person",), third: ("person", "car"), second: ("person", "car")}


def test_a_purge_erases_the_waiting_lessons_of_that_task_only(backend, tmp_path):
    backend.send(correct(backend, 1))
    waiting = [Event.parse(correct(backend, number)).annotated[0] for number in (1, 11)]
    queue = backend.context.queue
    queue.put([orders.learn(PROJECT.uid, *each, Priority.LESSON) for each in waiting], delay=3600)
    purge_image(backend.memory(), tmp_path / "home", Steering(backend.memory()).find_image("1"))
    assert [orders.task_learned(payload) for payload in queue.payloads(JobFilter(kinds=["learn"])).values()] == [11]


def test_a_purge_leaves_other_memories_projects_alone_and_takes_the_cached_fit(backend, tmp_path):
    other = Project(4)
    for project in (PROJECT, other):
        backend.send(project.annotated(task(1), drawn(WANTED)), project.annotated(task(2), drawn(WANTED)))
    served = backend.open(other, task(1))["result"]
    snapshot = backend.memory().snapshot()
    vector = snapshot.regions(snapshot.episodes[0]).candidates.features.embedding.tobytes()

    def cached():
        return sum(vector in file.read_bytes() and b"Vote" in file.read_bytes() for file in cache.iterdir())

    cache = tmp_path / "home/cache"
    assert cached() == 2
    backend.service.stop()  # or it would fit the memory again
    purge_image(backend.memory(), tmp_path / "home", Steering(backend.memory()).find_image("1"))
    assert cached() == 1
    assert backend.context.served.with_ids(other.uid, 1, [served[0]["id"].partition("-")[0]])


def test_a_memory_that_the_project_used_before_follows_a_delete(backend):
    backend.send(PROJECT.annotated(task(1), drawn(WANTED)), PROJECT.annotated(task(2), drawn(WANTED)))
    backend.version(PROJECT, extra_params=json.dumps({"memory": "team"}))
    backend.send(PROJECT.deleted(1))
    assert [origin.task for origin in backend.memory().origins().values()] == ["2"]


def test_a_memory_is_deleted_from_its_page_and_its_project_starts_anew(backend, tmp_path):
    backend.version(PROJECT)
    backend.send(PROJECT.annotated(task(1), drawn(WANTED)))
    assert predicted(backend, PROJECT) == [("person", WANTED)]
    assert backend.http.post("/memories/project-3/delete", data={"name": "project"}).status_code == 400
    assert backend.http.post("/memories/project-3/delete", data={"name": "project-3"}).status_code == 303
    assert backend.http.get("/memories/project-3").status_code == 404
    assert (backend.memory().origins(), backend.context.served.tasks(PROJECT.uid)) == ({}, set())
    assert len(predicted(backend, PROJECT)) == 2
