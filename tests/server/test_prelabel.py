"""`prelabel` on real Label Studio."""

import signal

import pytest
import rq
from redis import Redis
from typer.testing import CliRunner

from insightseg.cli.commands import prelabel as command_module
from insightseg.service.overview import projects_of, waiting_jobs
from insightseg.settings import Settings
from insightseg_core.errors import InputError
from tests.server.messages import UNWANTED, WANTED, boxes, scene
from tests.support.label_studio import eventually
from tests.vlm.loopback import Http

BOTH = [WANTED, UNWANTED]
OBJECTS = {"objects": [{"label": "person", "box": box} for box in BOTH], "left_out": []}


@pytest.fixture
def prelabel(team):
    def run(*options):
        arguments = ["--project", str(team.project), *map(str, options)]
        return CliRunner().invoke(command_module.app, arguments, catch_exceptions=False)

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def database(settings):
    database = Settings.load().open_database()
    yield database
    database.close()


def test_a_dry_run_a_run_with_a_broken_task_and_a_second_run(team, prelabel, database):
    good, labelled, broken = team.add(scene(0), scene(1), b"not a picture")
    team.correct(labelled)
    assert "3 tasks; 2 would be predicted, 1 already labelled" in prelabel("--dry-run", "--memory", "mine").output
    assert (team.total_predictions(), projects_of(database, "mine")) == (0, [])
    first = prelabel("--memory", "mine")
    assert first.exit_code == 1
    assert "1 posted, 1 already labelled, 1 failed" in first.output and f"error: task {broken}: " in first.output
    assert "until you run `insightseg connect" in first.output
    assert projects_of(database, "mine") == [team.project]
    for options in ([], ["--redo"]):
        assert "0 posted, 1 up to date" in prelabel("--tasks", good, *options).output
    assert team.predictions() == {good: [BOTH], labelled: [], broken: []}


def test_a_view_or_ids_choose_the_tasks(team, prelabel):
    a, b, c, d = team.add_scenes(4)
    item = {"filter": "filter:tasks:id", "operator": "greater", "type": "Number", "value": c}
    data = {"filters": {"conjunction": "and", "items": [item]}}
    view = team.studio.call("POST", "/api/dm/views/", json={"project": team.project, "data": data})["id"]
    assert prelabel("--view", view).exit_code == 0
    assert f"has no task {d + 1000}" in prelabel("--tasks", f"{a}-{b}, {d + 1000}").output
    assert team.predictions() == {a: [BOTH], b: [BOTH], c: [], d: [BOTH]}


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--tasks=9-3", "9-3"), ("--tasks=", "neither"), ("--tasks=1-99999999999", "over"), ("--refine", "--vlm")],
)
def test_bad_options_are_named(prelabel, options, cause):
    with pytest.raises(InputError, match=cause):
        prelabel(options)


def test_refined_predictions_are_paid_for_once_and_reach_the_annotators(team, prelabel, vlm, start, settings):
    team.add_scenes(2)
    vlm.script("worker", {"objects": OBJECTS["objects"][:1], "left_out": []})
    settings(vlm_close_ups=0)
    output = prelabel("--vlm", "openai:x", "--refine").output
    assert "2 posted" in output and "VLM: 4 calls" in output
    assert len(vlm.of("critique")) == 2
    assert "0 posted, 2 up to date" in prelabel("--vlm", "openai:x", "--refine").output
    assert len(vlm.calls) == 4
    team.connect(start())  # with no VLM, and so a new version
    assert [boxes(prediction["result"]) for prediction in team.next_task()["predictions"]] == [[WANTED]]


def test_a_bad_vlm_key_ends_the_batch(team, prelabel, vlm, settings):
    team.add_scenes(5)
    vlm.script("worker", Http(401))
    settings(inference_slots=1)
    done = prelabel("--vlm", "openai:x")
    assert done.exit_code == 1 and "4 not attempted, 1 failed" in done.output
    assert (len(vlm.calls), team.total_predictions()) == (1, 0)


def test_200_tasks_killed_midway_and_run_again_on_workers_have_one_prediction_each(
    team, command, settings, redis_server, database
):
    tasks = team.add_scenes(200)
    settings(lease_seconds=3)
    killed = command("prelabel", "--project", team.project)
    eventually(lambda: team.total_predictions() >= 40)
    killed.kill()
    assert team.total_predictions() < 150

    interrupted, before = command("prelabel", "--project", team.project), team.total_predictions()
    eventually(lambda: team.total_predictions() >= before + 10)
    interrupted.process.send_signal(signal.SIGINT)
    assert interrupted.wait() != 0 and "Traceback" not in interrupted.output
    assert waiting_jobs(database, f"project-{team.project}") == {}

    settings(REDIS_URL=redis_server.url)
    for worker in [command("worker"), command("worker")]:
        worker.expect("waiting for jobs")
    resumed = command("prelabel", "--project", team.project)
    assert resumed.wait() == 0, resumed.output
    assert "on 2 workers" in resumed.output
    with Redis.from_url(redis_server.url) as redis:
        assert sum(runner.successful_job_count > 0 for runner in rq.Worker.all(redis)) == 2
    assert team.predictions() == {number: [BOTH] for number in tasks}
