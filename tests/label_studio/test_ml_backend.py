"""`label-studio-ml start backend`, against a real Label Studio."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from uv import find_uv_bin

from insightseg.label_studio.annotations import labels_in
from insightseg.launcher.children import choose_port
from insightseg.launcher.credentials import backend_credentials
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from tests.support.fakes import BLUE, PINK, RED, draw
from tests.support.label_studio import eventually, label_studio  # noqa: F401
from tests.support.needs import CACHE, ROOT

STAND_IN_MODELS = """
from insightseg_core.settings import EngineSettings
from tests.support.fakes import fake_perception
EngineSettings.perception = lambda settings: fake_perception(settings.home)
"""


@pytest.fixture
def server(label_studio, tmp_path, monkeypatch):  # noqa: F811
    """The extra's old pins go in front of the path, so that the other tests keep current versions."""
    extra = CACHE / "label-studio-ml-1.0.9"
    install = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", extra]
    subprocess.run([*install, "label-studio-ml==1.0.9"], check=True)
    (tmp_path / "backend").mkdir()
    (tmp_path / "backend" / "_wsgi.py").write_text(STAND_IN_MODELS + (ROOT / "backend" / "_wsgi.py").read_text())
    monkeypatch.setenv("INSIGHTSEG_PASSWORD", "pw")
    paths = {"PYTHONPATH": (extra, ROOT), "PATH": (Path(sys.executable).parent, os.environ["PATH"])}
    env = os.environ | label_studio.env | {name: os.pathsep.join(map(str, parts)) for name, parts in paths.items()}
    port, log = choose_port(), tmp_path / "server.log"
    command = [sys.executable, shutil.which("label-studio-ml", path=extra / "bin"), "start", "backend", "-p", str(port)]
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=tmp_path, env=env, stdout=output, stderr=output, start_new_session=True)
    try:
        eventually(lambda: process.poll() is not None or "listening on" in log.read_text())
        assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGTERM)  # the launcher runs the server through a shell
        process.wait(60)


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="the Werkzeug that label-studio-ml pins needs an older Python")
def test_the_loop_runs_with_projects_kept_apart(label_studio, server, tmp_path):  # noqa: F811
    studio = label_studio
    people, cars = studio.create_project(["person"]), studio.create_project(["car"])
    scene = [(RED, (5, 10, 35, 70)), (PINK, (45, 10, 75, 70)), (BLUE, (85, 10, 120, 50))]
    (first,), (other,) = studio.upload(people, draw(*scene)), studio.upload(cars, draw(*scene))
    for project in (people, cars):
        studio.connect(project, server, credentials=backend_credentials())

    def opened(task):
        return studio.call("GET", f"/api/tasks/{task}/")["predictions"][-1]

    before = opened(first)
    assert (labels_in(before["result"]), len(before["result"])) == (["person"], 2)
    assert labels_in(opened(other)["result"]) == ["car"]
    annotation = studio.annotate(first, before["result"][:1], parent_prediction=before["id"])

    with closing(Database.in_folder(tmp_path / "home")) as database:
        memory = Memory(database, f"project-{people}")
        eventually(lambda: memory.snapshot().insights)
        after = opened(*studio.upload(people, draw(*scene, seed=1)))
        assert [entry["type"] for entry in after["result"]] == ["brushlabels", "textarea"]
        studio.call("DELETE", f"/api/annotations/{annotation['id']}/")
        eventually(lambda: not memory.origins())

    assert httpx.get(f"{server}/health").json() == {"status": "UP"}
    assert httpx.post(f"{server}/webhook", json={"action": "START_TRAINING"}).status_code == 401
    assert httpx.post(f"{server}/train", json={}, auth=("x", "pw")).status_code == 404
    assert studio.token not in (tmp_path / "server.log").read_text()
