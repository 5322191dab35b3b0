"""No correction is missed, on real Label Studio."""

from sqlalchemy import event

from insightseg.jobs.model import JobFilter
from insightseg.service.overview import failed_jobs
from insightseg_core.memory.steering import Steering
from tests.server.messages import CREATED, WANTED, Project, drawn, scene, task
from tests.support.label_studio import data_url, eventually


def put_off(backend):
    return [job for job in backend.context.queue.find(JobFilter()) if "INSIGHTSEG_BACKGROUND_VLM_IMAGES" in job.outcome]


def learned(backend, team):
    return sorted(int(origin.task) for origin in backend.memory(team.project).origins().values())


def test_work_from_before_the_connection_and_from_an_outage_is_learned_at_start(team, start):
    early, deleted, dropped, skipped, late = team.add_scenes(5)
    annotations = {number: team.correct(number) for number in (early, deleted, dropped)}
    team.studio.annotate(skipped, drawn(WANTED), was_cancelled=True)
    backend = start()
    team.connect(backend)
    eventually(lambda: learned(backend, team) == [early, deleted, dropped])
    backend.close()

    team.correct(late)
    team.studio.call("DELETE", f"/api/annotations/{annotations[deleted]}/")
    team.studio.call("DELETE", f"/api/tasks/{dropped}/")
    backend = start(backend.port)
    eventually(lambda: learned(backend, team) == [early, dropped, late])
    backend.rest()
    assert failed_jobs(backend.context.database, f"project-{team.project}") == []


def test_annotators_are_shown_and_excluded_by_their_address(team, start):
    backend, email = start(), team.studio.call("GET", "/api/current-user/whoami")["email"]
    team.connect(backend)
    team.correct(*team.add_scenes(1))
    memory = backend.memory(team.project)
    assert eventually(lambda: memory.snapshot().insights)[0].teachers == (email,)
    assert Steering(memory).exclude(email.upper()) == 1
    assert not memory.snapshot().insights


def test_start_training_learns_every_annotation_not_yet_seen(team, start):
    seen, unseen = team.add_scenes(2)
    backend = start()
    team.connect(backend)
    team.correct(seen)
    eventually(lambda: backend.context.projects.all()[0].reconciled)
    backend.rest()
    team.mute_webhook()
    team.correct(unseen)
    assert learned(backend, team) == [seen]
    team.start_training()
    backend.rest()
    assert learned(backend, team) == [seen, unseen]


def test_annotations_that_are_imported_with_their_tasks_are_learned(team, start):
    backend = start()
    team.connect(backend)
    eventually(lambda: backend.context.projects.all()[0].reconciled)
    backend.rest()
    finished = {"data": {"image": data_url(scene(1))}, "annotations": [{"result": drawn(WANTED)}]}
    imported = team.studio.import_tasks(team.project, [finished])
    eventually(lambda: learned(backend, team) == imported)


def test_with_a_full_disk_an_event_is_refused_and_is_learned_later(team, start):
    def fill(connection, *_):
        """SQLite's own limit gives the error of a full disk."""
        connection.execute(f"PRAGMA max_page_count = {1 if full else 10**9}")

    (number,) = team.studio.import_tasks(team.project, [{"image": data_url(scene(1)), "notes": "x" * 200_000}])
    backend, full = start(reconcile_minutes=0.05), True
    team.connect(backend)
    event.listen(backend.context.database.engine, "checkout", fill)
    team.correct(number)
    assert 'route="/webhook",status="503"' in backend.http.get("/metrics").text
    assert learned(backend, team) == []
    full = False
    eventually(lambda: learned(backend, team) == [number])


def test_with_the_database_down_an_event_is_refused_and_is_learned_later(team, start, postgres_server, postgres_url):
    (number,) = team.add_scenes(1)
    backend = start(database_url=postgres_url, reconcile_minutes=0.05, lease_seconds=3)
    team.connect(backend)
    postgres_server.stop()
    try:
        team.correct(number)
        assert backend.http.get("/health").status_code == 200
        figures = backend.http.get("/metrics").text
    finally:
        postgres_server.start()
    assert 'route="/webhook",status="503"' in figures and "insightseg_database_up 0" in figures
    eventually(lambda: learned(backend, team) == [number])


def test_a_project_of_another_label_studio_does_not_learn_from_its_namesake(team, start):
    team.correct(*team.add_scenes(1))
    backend, namesake = start(), Project(team.project, CREATED - 1000)
    backend.send(namesake.annotated(task(1), drawn(WANTED)), namesake.event("START_TRAINING"))
    assert list(backend.memory(team.project).origins()) == [f"label-studio/{namesake.uid}/1"]


def test_old_annotations_go_to_a_vlm_only_within_the_cap_or_on_start_training(team, start, vlm):
    tasks = team.add_scenes(4)
    for number in tasks:
        team.correct(number)
    backend = start(vlm="openai:x", vlm_role="analyzer", background_vlm_images=1)
    team.connect(backend)
    eventually(lambda: vlm.of("analyst") and len(put_off(backend)) == 3)
    assert len(vlm.of("analyst")) == len(learned(backend, team)) == 1
    team.start_training()
    eventually(lambda: learned(backend, team) == tasks)


def test_an_analysis_that_failed_is_tried_again(team, start, vlm):
    (number,) = team.add_scenes(1)
    vlm.script("analyst", "not JSON")
    backend = start(vlm="openai:x", vlm_role="analyzer")
    team.connect(backend)
    team.correct(number)
    eventually(lambda: vlm.of("analyst"))
    assert learned(backend, team) == [number]
    assert backend.memory(team.project).unanalysed()
    vlm.script("analyst", {"insights": []})
    team.start_training()
    eventually(lambda: not backend.memory(team.project).unanalysed())
