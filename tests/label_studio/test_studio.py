"""The `studio` command, with a real Label Studio of its own."""

import io
import os
import re
import shlex
import signal
import socket
import stat
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from insightseg.label_studio.annotations import decode, decode_unfinished
from insightseg.label_studio.client import LabelStudio
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.crowds import MAX_PAINTED
from insightseg.label_studio.templates import template
from insightseg.launcher.children import choose_port
from insightseg.launcher.drawing import as_result
from insightseg.launcher.loading import read_finished
from insightseg.launcher.photos import SAMPLE_LABELS, for_browser
from insightseg.launcher.state import Imported, StudioState
from insightseg.launcher.workspace import Workspace
from insightseg.settings import Settings
from insightseg_core.data.images import SUFFIXES, decode_picture, read_picture
from insightseg_core.data.regions import KeyPoint, Region
from insightseg_core.errors import InputError
from insightseg_core.formats.labelled import Truth
from insightseg_core.memory.memory import Memory
from tests.files.label_sets import A, C, box, painted, read, save
from tests.files.support import coco, run, scenes, write  # noqa: F401
from tests.support.fakes import RED, SHAPE, draw
from tests.support.label_studio import eventually, label_studio, studio_home  # noqa: F401
from tests.support.needs import ROOT, shared

COMMAND = [sys.executable, "-m", "tests.support.fake_cli", "studio"]


def environment(home):
    return os.environ | {"INSIGHTSEG_HOME": str(home), "PYTHONPATH": str(ROOT)}


@contextmanager
def running(home, *arguments, stop):
    ports = choose_port(), choose_port()
    command = [*COMMAND, *arguments, "--port", str(ports[0]), "--backend-port", str(ports[1])]
    log = home.parent / "output.txt"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=home.parent, env=environment(home), stdout=output, stderr=output)
    try:
        eventually(lambda: process.poll() is not None or "Ctrl-C" in log.read_text(), 400)
        assert process.poll() is None, log.read_text()
        token = StudioState.read(home / "studio" / "state.json").login.token
        yield log.read_text(), LabelStudio(f"http://127.0.0.1:{ports[0]}", token)
    finally:
        process.send_signal(stop)
        status = process.wait(120)
    assert status == 0, log.read_text()
    assert [choose_port(port) for port in ports] == list(ports), "a child is still running"


def test_studio_starts_everything_and_resumes(tmp_path):
    home, photos = studio_home(tmp_path / "home"), tmp_path / "my photos"
    (photos / "more").mkdir(parents=True)
    (photos / "Café.PNG").write_bytes(draw((RED, (10, 10, 40, 60))))
    Image.open(io.BytesIO(draw(seed=1))).save(photos / "more" / "scan.tif")
    (photos / "broken.jpg").write_bytes(b"not an image")
    (tmp_path / "rules.md").write_bytes(b"\xef\xbb\xbf# Person\r\n\r\n- Leave out posters.\r\n")

    arguments = "my photos", "--labels", "Person", "--guidelines", "rules.md", "--memory", "ours"
    with running(home, *arguments, stop=signal.SIGINT) as (output, studio):
        (project,) = studio.projects()
        assert f"{studio.url}/projects/{project.id}" in output
        assert "broken.jpg is not an image" in output
        assert [rule.label for rule in parse_config(project.label_config).policy(project.instructions).rules] == [
            "Person"
        ]
        assert len(studio.task_ids(project.id)) == 2
        assert not parse_config(project.label_config).overflow

        login = {name.lower(): re.search(rf"{name} +(\S+)", output)[1] for name in ("Email", "Password")}
        with httpx.Client(base_url=studio.url, trust_env=False) as browser:
            csrf = {"csrfmiddlewaretoken": browser.get("/user/login/").cookies["csrftoken"]}
            assert browser.post("/user/signup/", data=login | csrf | {"email": "x@example.com"}).status_code == 403
            browser.post("/user/login/", data=login | csrf)
            (prediction,) = browser.get(f"/api/projects/{project.id}/next/").json()["predictions"]
        assert prediction["result"][0]["value"]["brushlabels"] == ["Person"]

        sourced = f"{re.search('For prelabel +(.*)', output)[1]} && {shlex.join(COMMAND[:-1])} doctor --no-models"
        other_shell = environment(tmp_path / "another home")
        report = subprocess.run(["sh", "-c", sourced], env=other_shell, capture_output=True, text=True, check=True)
        assert not (tmp_path / "another home").exists()
        assert f"Project {project.id}: memory: ours" in report.stdout

        second = subprocess.run(COMMAND, env=environment(home), capture_output=True, text=True, check=False)
        assert (second.returncode, "already running" in second.stderr) == (1, True)
    assert stat.S_IMODE((home / "studio" / "state.json").stat().st_mode) == 0o600
    assert not (home / "studio" / "env").exists()

    (photos / "new.png").write_bytes(
        draw(*((RED, (x, y, x + 8, y + 8)) for x in range(8, 120, 16) for y in range(8, 70, 16)))
    )
    save(photos / "masks" / "scan.png", painted({A: 1, C: 2}))
    arguments = "my photos", "--labels", "Person,Car", "--annotations", "my photos/masks"
    with running(home, *arguments, stop=signal.SIGTERM) as (output, studio):
        (resumed,) = studio.projects()
        assert login["password"] in output
        assert (resumed.id, resumed.instructions) == (project.id, project.instructions)
        assert parse_config(resumed.label_config).labels == ("Person", "Car")
        assert list(parse_config(resumed.label_config).overflow) == ["Person", "Car"]
        assert "Added a polygon control" in output
        assert len(studio.task_ids(project.id)) == 3
        (backend,) = studio.call("GET", "/api/ml/", params={"project": project.id})
        assert (backend["state"], backend["extra_params"]) == ("CO", '{"memory": "ours"}')
        assert "Loaded 1 annotation with 2 regions" in output
        with closing(Settings(home=home).open_database()) as database:
            memory = Memory(database, "ours")
            (key,) = eventually(memory.origins)
            assert [(it.label, it.mask) for it in memory.episode(key).submitted] == [
                ("Person", box(A)),
                ("Car", box(C)),
            ]


def load(studio, images, annotations, labels=None):
    """What `studio --annotations` does to its project. Returns that, and each task by its image's name."""
    finished, workspace = read_finished(Path(images), Path(annotations), labels, complete=False), Workspace(Path())
    plan = workspace.plan(Path(images), [], finished.dataset.labels)
    project = workspace.open(studio.client, plan, None, finished.tool)
    workspace.import_images(studio.client, project, plan.files)
    workspace.load_annotations(studio.client, project, finished)
    return project.id, {task.data["image"].rpartition("-")[2]: task for task in studio.client.tasks(project.id)}


def test_loaded_labels_come_out_as_they_went_in(label_studio, run, monkeypatch):  # noqa: F811
    scenes("photos", 3)
    crowd = [(x, y, x + 8, y + 8) for x in range(8, 120, 16) for y in range(8, 70, 16)]
    dents = [(x + 2, y, x + 3, y + 1) for x, y, *_ in crowd]  # which a simplified polygon would lose
    void = 0, 0, 128, 4
    save("masks/0.png", painted({A: 1, C: 2, void: 255}))
    save("masks/1.png", painted({**dict.fromkeys(crowd, 1), **dict.fromkeys(dents, 0)}))
    project, tasks = load(label_studio, "photos", "masks", "Person,Car")
    assert [len(tasks[f"{number}.png"].annotations) for number in range(3)] == [1, 1, 0]
    assert sum(entry["type"] == "brushlabels" for entry in tasks["1.png"].annotations[0].result) == MAX_PAINTED

    for name, value in label_studio.env.items():
        monkeypatch.setenv(name, value)
    run("export", "--project", project, "--out", "done.json")
    went, came = read("photos", "masks", labels="Person,Car"), read("photos", "done.json")
    assert {name: {*it} for name, it in came.regions.items()} == {name: {*it} for name, it in went.regions.items()}
    assert came.truths["0.png"].ignored == went.truths["0.png"].ignored


def test_loading_replaces_nobodys_work(label_studio, run):  # noqa: F811
    names = scenes("photos", 4)
    project, tasks = load(label_studio, "photos", write("first.json", coco(names[:1])))
    label_studio.call("DELETE", f"/api/annotations/{tasks['0.png'].annotations[0].id}/")
    label_studio.annotate(tasks["1.png"].id, [])
    label_studio.call("POST", f"/api/tasks/{tasks['2.png'].id}/drafts", json={"result": []})
    state = StudioState.read(Path("state.json"))
    state.projects[0].tasks.clear()  # as an earlier version left it
    state.write(Path("state.json"))

    again, tasks = load(label_studio, "photos", write("all.json", coco(names, label="Car")))
    assert (again, parse_config(label_studio.client.project(project).label_config).labels) == (
        project,
        ("Person", "Car"),
    )
    assert [[len(it.result) for it in tasks[name].annotations] for name in names] == [[], [0], [], [1]]


def test_a_box_is_not_loaded_as_an_outline(tmp_path):
    truth = Truth((Region("Car", box(A), box_only=True), Region("Car", box(C))), points=(KeyPoint("Car", 64, 48),))
    config = parse_config(template(["Car"]))
    result = as_result(truth, config, SHAPE).result
    (outline,) = decode(result, config, SHAPE)
    assert outline.mask == box(C)
    assert decode_unfinished(result, config, SHAPE, [outline]) == ((Region("", box(A)),), (KeyPoint("", 64, 48),))

    scenes(tmp_path / "images", 1)
    write(tmp_path / "labels/0.txt", b"0 0.5 0.5 0.2 0.2")
    assert read_finished(tmp_path / "images", tmp_path / "labels", "Car", complete=False).tool == "rectangle"


def test_which_project_a_run_opens(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "a.png").write_bytes(draw())
    workspace, photos = Workspace(tmp_path), tmp_path / "photos"
    samples = workspace.plan(None, [])
    assert (samples.labels, len({read_picture(file).digest for file in samples.files})) == (SAMPLE_LABELS, 8)
    with pytest.raises(InputError, match="--labels"):
        workspace.plan(photos, [])

    ours = Imported(id=2, source=str(photos.resolve()), labels=["Person"])
    workspace.state.projects.append(ours)
    for images, labels in ((None, []), (photos, []), (photos, ["person", "Car"])):
        assert workspace.plan(images, labels).resumable == [ours]
    for images, labels in ((photos, ["Car"]), (None, ["Person"])):
        assert workspace.plan(images, labels).resumable == []


def test_another_control_gets_its_own_project_and_each_is_resumed(tmp_path, label_studio):  # noqa: F811
    (tmp_path / "a.png").write_bytes(draw())

    def opened(labels, control):
        workspace = Workspace(tmp_path)
        project = workspace.open(label_studio.client, workspace.plan(tmp_path / "a.png", labels), control).id
        return project, parse_config(label_studio.client.project(project).label_config).outputs["Person"].tool

    brush, polygon = opened(["Person"], "brush"), opened([], "polygon")
    assert (brush[1], polygon[1]) == ("brush", "polygon")
    assert [opened([], None), opened(["Person"], "brush"), opened([], "polygon")] == [polygon, brush, polygon]


def test_guidelines_that_start_with_a_comment_keep_their_labels(label_studio):  # noqa: F811
    project = label_studio.create_project(["Person"], instructions="<!-- v2 -->\n# Person\n\n- Leave out posters.\n")
    details = label_studio.client.project(project)
    assert "<h1>Person</h1>" in details.instructions
    assert [rule.label for rule in parse_config(details.label_config).policy(details.instructions).rules] == ["Person"]


def test_a_new_home_is_private(tmp_path):
    home = tmp_path / "home"
    refused = subprocess.run([*COMMAND, "missing"], cwd=tmp_path, env=environment(home), check=False)
    assert (refused.returncode, stat.S_IMODE(home.stat().st_mode)) == (1, 0o700)


def test_a_child_stops_when_its_parent_is_killed(tmp_path):
    parent = """
import os, pathlib, signal, sys
from insightseg.launcher.children import Child
command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", sys.argv[1]]
child = Child("server", command, os.environ, pathlib.Path("log"), int(sys.argv[1]))
child.wait_until_ready()
os.kill(os.getpid(), signal.SIGKILL)
"""
    port = choose_port()
    killed = subprocess.run([sys.executable, "-c", parent, str(port)], cwd=tmp_path, check=False)
    assert killed.returncode == -signal.SIGKILL
    eventually(lambda: choose_port(usual=port) == port)


def test_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert choose_port(usual=port) != port
        with pytest.raises(InputError, match=f"port {port} cannot be used"):
            choose_port(port)


def test_every_kind_of_image_is_uploaded_as_a_browser_can_show_it():
    files = [file for file in shared("formats").rglob("*") if file.suffix in SUFFIXES]
    assert len(files) > 25
    for file in files:
        name, data = for_browser(file)
        assert name.endswith((".jpg", ".png"))
        assert np.array_equal(decode_picture(data, name).pixels, read_picture(file).pixels), file
