"""What events teach, with no Label Studio credentials at all."""

import json
from types import SimpleNamespace

import pytest

from insightseg.service import orders
from insightseg.service.erasing import purge_image
from insightseg.service.overview import failed_jobs, projects_of, retry_job, waiting_jobs
from insightseg_core.memory.steering import Steering
from tests.server.messages import CONFIG, CREATED, ELSEWHERE, UNWANTED, WANTED, Project, boxes, drawn, only, stamp, task
from tests.support.fakes import GREEN
from tests.support.needs import CAPTURED
from tests.vlm.loopback import Ending

PROJECT = Project()
BOTH = [WANTED, UNWANTED]


def correct(backend, number, project=PROJECT):
    """Open a task, and return the event of submitting it without the unwanted region."""
    return project.annotated(task(number), only(backend.open(project, task(number))["result"], WANTED))


def predicted(backend, project=PROJECT):
    return boxes(backend.open(project, task(99))["result"])


def test_a_deleted_region_is_gone_from_the_next_image_also_after_a_restart(start):
    backend = start()
    assert predicted(backend) == BOTH
    backend.send(correct(backend, 1))
    assert backend.corrections() == [["false"]]
    assert predicted(backend) == [WANTED]
    backend.close()
    assert predicted(start()) == [WANTED]


def test_the_baseline_is_what_was_served_and_not_what_would_be_predicted_now(backend):
    before_lesson = correct(backend, 1)
    backend.send(correct(backend, 2), before_lesson)
    backend.send(correct(backend, 3))
    assert backend.corrections() == [["false"], ["false"], []]


@pytest.mark.parametrize(("parent", "kinds"), [(17, ["false"]), (None, ["false", "false"])])
def test_when_no_id_survives_the_parent_gives_the_baseline_and_else_an_empty_memory_does(backend, parent, kinds):
    backend.send(correct(backend, 1))
    assert boxes(backend.open(PROJECT, task(2))["result"]) == [WANTED]
    backend.send(PROJECT.annotated(task(2), [], parent_prediction=parent))
    assert backend.corrections()[1] == kinds


def test_an_object_added_with_a_smart_tool_was_missed(backend):
    opened = task(1, (GREEN, ELSEWHERE))
    served = backend.open(PROJECT, opened)["result"]
    suggestion = backend.post("/predict", PROJECT.click(opened, 60, 84))["results"][0]["result"]
    assert boxes(suggestion) == [ELSEWHERE]
    backend.send(PROJECT.annotated(opened, suggestion + served))
    assert backend.corrections() == [["missed"]]


def test_skips_and_bulk_conversions_teach_nothing(backend):
    result = backend.open(PROJECT, task(1))["result"]
    skip = PROJECT.annotated(task(1), result, was_cancelled=True)
    converted = PROJECT.annotated(task(1), result, number=2, lead_time=None, parent_prediction=5)["annotation"]
    backend.send(skip, PROJECT.event("ANNOTATIONS_CREATED", annotation=[converted], task=[task(1)]))
    assert backend.corrections() == []


def test_an_update_replaces_and_repeats_and_late_arrivals_change_nothing(backend):
    served = backend.open(PROJECT, task(1))["result"]
    first, second = PROJECT.annotated(task(1), only(served, WANTED)), PROJECT.annotated(task(1), served, revision=1)
    backend.send(first, second)
    digest = backend.memory().snapshot().digest
    backend.send(second, first)
    assert backend.corrections() == [[]]
    assert backend.memory().snapshot().digest == digest
    assert predicted(backend) == BOTH


def test_a_delete_retracts_and_a_late_event_does_not_bring_it_back(backend):
    event = correct(backend, 1)
    backend.send(event, PROJECT.event("TASKS_DELETED", tasks=[{"id": 1}]))
    assert predicted(backend) == [WANTED]
    backend.send(PROJECT.deleted(1), event)
    assert backend.corrections() == []
    assert predicted(backend) == BOTH


def test_projects_share_a_memory_only_when_told_to(backend):
    neighbour, other_instance = Project(4), Project(3, CREATED + 1)
    backend.send(correct(backend, 1))
    assert predicted(backend, neighbour) == predicted(backend, other_instance) == BOTH
    assert projects_of(backend.context.database, f"project-3-{CREATED + 1}") == [3]
    backend.version(neighbour, extra_params=json.dumps({"memory": "project-3"}))
    backend.version(neighbour)
    assert predicted(backend, neighbour) == [WANTED]
    assert projects_of(backend.context.database, "project-3") == [3, 4]


def test_guidelines_come_from_the_instructions_and_the_hints(backend):
    config = CONFIG.replace('value="car"', 'value="car" hint="Four wheels."')
    project = Project(config=config, instructions="<p>Leave out a person on a poster.</p>")
    backend.send(correct(backend, 1, project))
    (key,) = backend.memory().origins()
    rules = {rule.text for rule in backend.memory().episode(key).policy.rules}
    assert rules == {"Leave out a person on a poster.", "Four wheels."}


def test_a_lesson_that_fails_is_shown_blocks_no_other_and_can_be_retried(backend):
    database, other_field = backend.context.database, Project(config=CONFIG.replace("$image", "$photo"))
    backend.send(other_field.annotated(task(1), drawn(WANTED)), correct(backend, 2))
    (failed,) = failed_jobs(database, "project-3")
    assert "task 1" in failed.outcome and "photo" in failed.outcome
    assert backend.corrections() == [["false"]]
    assert "photo" in backend.http.get("/memories/project-3").text
    assert not retry_job(database, "project-4", failed.id)
    assert retry_job(database, "project-3", failed.id)
    backend.rest()
    assert backend.corrections() == [["false"], ["false"]]
    assert (failed_jobs(database, "project-3"), waiting_jobs(database, "project-3")) == ([], {})


def test_an_analysis_that_the_vlm_botched_is_asked_for_again(start, vlm):
    vlm.script("analyst", "not JSON", {"insights": []})
    backend = start(vlm="openai:x", vlm_role="analyzer")
    backend.send(correct(backend, 1))
    assert (len(vlm.of("analyst")), backend.memory().unanalysed()) == (2, [])


def test_an_analysis_that_always_fails_is_not_paid_for_at_every_reconciliation(start, vlm, monkeypatch):
    vlm.script("analyst", Ending("refused"))
    backend = start(vlm="openai:x", vlm_role="analyzer")
    backend.send(correct(backend, 1))
    studio = SimpleNamespace(task_ids=lambda *_, **__: [], email_of=lambda _: "ann@example.com")
    monkeypatch.setattr(backend.context, "studio_of", lambda *_, **__: studio)

    def calls_after_reconciling(since):
        backend.context.queue.put([orders.reconcile(PROJECT.uid, since=since)])
        backend.rest()
        return len(vlm.of("analyst"))

    assert [calls_after_reconciling(since) for since in (CREATED, CREATED, None)] == [2, 2, 3]


def test_nothing_of_a_purged_image_is_kept_again(backend, tmp_path):
    backend.send(correct(backend, 1))
    purge_image(backend.memory(), tmp_path / "home", Steering(backend.memory()).find_image("1"))
    backend.open(PROJECT, task(1))
    assert backend.context.served.tasks(PROJECT.uid) == set()


def test_every_captured_setup_and_event_is_accepted(backend):
    captured = [json.loads(path.read_text()) for path in sorted(CAPTURED.glob("[sw]*.json"))]
    statuses = {
        request["body"].get("action"): backend.http.post(request["path"], json=request["body"]).status_code
        for request in captured
    }
    assert statuses.pop("START_TRAINING") == 422  # it needs credentials, and says so
    assert set(statuses.values()) == {200}


def test_saving_an_annotation_again_keeps_when_it_was_first_done(backend):
    result = only(backend.open(PROJECT, task(1))["result"], WANTED)
    for revision, seconds in ((0, 5), (500, 7)):
        backend.send(
            PROJECT.annotated(task(1), result, revision=revision, created_at=stamp(CREATED), lead_time=seconds)
        )
    (origin,) = backend.memory().origins().values()
    assert (origin.live, origin.first_time, origin.time, origin.seconds) == (True, CREATED, CREATED + 600, 7)
