"""`connect` and `doctor`, between a real Label Studio and a running backend."""

import socket
import sys

import httpx
import pytest

from insightseg.cli.main import main
from insightseg.label_studio import wiring
from insightseg.label_studio.client import LabelStudio, LabelStudioError
from insightseg.web.auth import SECRET_HEADER
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.settings import EngineSettings
from tests.label_studio.configs import old_template, view
from tests.support.fakes import RED, draw, fake_perception
from tests.support.label_studio import RealLabelStudio, eventually, label_studio, start_backend  # noqa: F401
from tests.support.redis import redis_server  # noqa: F401

PASSWORD = "correct horse"


@pytest.fixture(scope="module")
def studio(label_studio):  # noqa: F811
    return label_studio


@pytest.fixture(scope="module")
def backend(studio, tmp_path_factory):
    with start_backend(tmp_path_factory.mktemp("backend"), studio.env | {"INSIGHTSEG_PASSWORD": PASSWORD}) as process:
        process.wait_until_ready()
        yield process


@pytest.fixture
def nobody():
    """The address of a port that is taken and refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture
def run(studio, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(EngineSettings, "perception", lambda settings: fake_perception(settings.home))

    def run(*arguments, status=0, **env):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:
            for name, value in (studio.env | {"INSIGHTSEG_PASSWORD": PASSWORD} | env).items():
                patch.setenv(name, value)
            patch.setattr(sys, "argv", ["insightseg", *map(str, arguments)])
            main()
        output = "".join(capsys.readouterr())
        assert stopped.value.code == status, output
        return output

    return run


def webhooks(studio, project):
    return studio.call("GET", "/api/webhooks/", params={"project": project})


def test_connect_wires_predictions_and_events_with_a_password(studio, backend, run, monkeypatch):
    project = studio.create_project(["person"])
    (task,) = studio.upload(project, draw((RED, (10, 10, 40, 60))))
    personal = {"LABEL_STUDIO_API_KEY": studio.personal_token}
    assert "(person)" in run(
        "connect", "--project", project, "--backend-url", backend.url, "--memory", "ours", **personal
    )
    moved = backend.url.replace("127.0.0.1", "localhost")
    run("connect", "--project", project, "--backend-url", f"{moved}/")

    (webhook,) = webhooks(studio, project)
    assert webhook["url"] == f"{moved}/webhook"
    assert PASSWORD not in webhook["headers"][SECRET_HEADER]
    assert len(studio.call("GET", "/api/ml/", params={"project": project})) == 1
    (prediction,) = studio.call("GET", f"/api/projects/{project}/next/")["predictions"]
    assert prediction["result"][0]["value"]["brushlabels"] == ["person"]
    studio.annotate(task, [], parent_prediction=prediction["id"])
    database = Database.in_folder(backend.log.parent / "home")
    assert len(eventually(Memory(database, "ours").origins)) == 1
    database.close()

    unconnected, every = studio.create_project(), LabelStudio.projects
    # Earlier tests left projects whose backends have stopped.
    monkeypatch.setattr(LabelStudio, "projects", lambda self: [each for each in every(self) if each.id >= project])
    report = run("doctor")
    assert f"Project {unconnected}" not in report
    assert f"ok   Project {project}: backend to images: read task {task}, 128x96" in report
    assert "ok   Models" in report
    assert studio.token not in report


def test_connect_waits_for_a_backend_that_is_starting_and_names_its_memory(studio, run, tmp_path):
    project, home = studio.create_project(), {"INSIGHTSEG_HOME": str(tmp_path / "home"), "INSIGHTSEG_PASSWORD": ""}
    with start_backend(tmp_path, {}) as backend:
        assert f"memory project-{project}." in run(
            "connect", "--project", project, "--backend-url", backend.url, **home
        )
        assert f"memory: project-{project}\n" in run("doctor", "--project", project, "--no-models", **home)
        studio.call("DELETE", f"/api/projects/{project}/")


def test_connect_names_what_to_change(studio, backend, run, nobody, monkeypatch):
    monkeypatch.setattr(wiring, "_START_SECONDS", 1)
    project = studio.create_project()

    def refusal(url=backend.url, project=project, **env):
        return run("connect", "--project", project, "--backend-url", url, status=1, **env)

    assert "host.docker.internal" in refusal(f"http://{nobody}")
    assert 'host name with a dot, and "backend" has none' in refusal("http://backend:9090")
    assert "must start with http://" in refusal("localhost:9090")
    assert "Set INSIGHTSEG_PASSWORD" in refusal(INSIGHTSEG_PASSWORD="wrong")
    assert "Set INSIGHTSEG_PASSWORD" in refusal(INSIGHTSEG_PASSWORD="")
    assert "set LABEL_STUDIO_URL" in refusal(LABEL_STUDIO_URL="")
    assert "check LABEL_STUDIO_URL" in refusal(LABEL_STUDIO_URL=f"http://{nobody}")
    assert "refused LABEL_STUDIO_API_KEY" in refusal(LABEL_STUDIO_API_KEY="0" * 40)
    assert "no project 999999" in refusal(project=999_999)
    assert webhooks(studio, project) == studio.call("GET", "/api/ml/", params={"project": project}) == []

    theirs = {"auth_method": "BASIC_AUTH", "basic_auth_user": "x", "basic_auth_pass": PASSWORD, "title": "SAM"}
    studio.call(
        "POST", "/api/ml/", json={"project": project, "url": backend.url.replace("127.0.0.1", "localhost"), **theirs}
    )
    assert 'already has the model "SAM"' in refusal()


def test_prelabel_refuses_a_memory_that_label_studio_would_undo(studio, backend, run):
    project = studio.create_project()
    run("connect", "--project", project, "--backend-url", backend.url, "--memory", "first")
    assert "connect --memory second" in run("prelabel", "--project", project, "--memory", "second", status=1)
    assert "0 tasks" in run("prelabel", "--project", project, "--memory", "first", "--dry-run")


def test_an_unsupported_config_is_named_by_connect_and_by_setup(studio, backend, run):
    config = view('<Choices name="c" toName="photo"><Choice value="a"/></Choices>')
    project = studio.create_project(config=config)
    assert "no <BrushLabels" in run("connect", "--project", project, "--backend-url", backend.url, status=1)
    reply = httpx.post(f"{backend.url}/setup", json={"project": "1.1", "schema": config}, auth=("x", PASSWORD))
    assert reply.is_client_error
    assert "no <BrushLabels" in reply.json()["detail"]


def test_a_label_studio_with_its_defaults_names_the_settings_to_change(backend, tmp_path):
    guarded = RealLabelStudio(tmp_path, {"ML_BLOCK_LOCAL_IP": "true", "SSRF_PROTECTION_ENABLED": "true"})
    with guarded.process:
        guarded.process.wait_until_ready()
        with pytest.raises(LabelStudioError, match="ML_BLOCK_LOCAL_IP=false and SSRF_PROTECTION_ENABLED=false"):
            wiring.connect(guarded.client, guarded.create_project(), backend.url, None, None)


def test_doctor_names_each_fault_and_connect_mends_the_wiring(studio, backend, run):
    project = studio.create_project()

    def faults(**env):
        return run("doctor", "--project", project, "--no-models", status=1, **env)

    assert "no backend is connected" in faults()
    run("connect", "--project", project, "--backend-url", backend.url)
    assert "does not match INSIGHTSEG_PASSWORD" in faults(INSIGHTSEG_PASSWORD="other")
    studio.call("DELETE", f"/api/webhooks/{webhooks(studio, project)[0]['id']}/")
    studio.call("PATCH", f"/api/projects/{project}/", json={"show_collab_predictions": False})
    report = faults()
    assert "no webhook" in report
    assert "does not pre-label" in report

    run("connect", "--project", project, "--backend-url", backend.url)
    assert "FAIL" not in run("doctor", "--project", project, "--no-models")
    studio.import_tasks(project, [{"image": "/data/local-files/?d=nowhere/a.png"}])
    assert "LOCAL_FILES_DOCUMENT_ROOT" in faults()


@pytest.mark.parametrize("control", ["brush", "bitmask", "polygon", "rectangle"])
def test_doctor_names_a_config_whose_exports_are_empty(studio, backend, run, control):
    project, trapped = studio.create_project(config=old_template(["red"], control)), control != "rectangle"
    run("connect", "--project", project, "--backend-url", backend.url)
    report = run("doctor", "--project", project, "--no-models", status=int(trapped))
    assert (f"`insightseg export --project {project} --out done.json`" in report) == trapped


def test_doctor_sees_that_the_backend_has_stopped(studio, run, tmp_path):
    project = studio.create_project()
    with start_backend(tmp_path, {}) as backend:
        backend.wait_until_ready()
        studio.connect(project, backend.url)
    with socket.socket() as keeper:
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", httpx.URL(backend.url).port))
        assert f"cannot reach {backend.url}" in run("doctor", "--project", project, "--no-models", status=1)
        studio.call("DELETE", f"/api/projects/{project}/")


def test_doctor_on_the_database_and_redis(run, nobody, redis_server, tmp_path):  # noqa: F811
    alone = {"LABEL_STUDIO_URL": "", "LABEL_STUDIO_API_KEY": ""}
    assert "--   Label Studio" in run("doctor", "--no-models", **alone)
    right = {"INSIGHTSEG_VLM_BUDGET": "1", "INSIGHTSEG_ALLOWED_HOSTS": "nas", "INSIGHTSEG_UPCOMING": "2"}
    report = run("doctor", "--no-models", status=1, INSIGHTSEG_VLM_BUGET="1", **right, **alone)
    assert "FAIL Settings: INSIGHTSEG_VLM_BUGET is no setting; did you mean INSIGHTSEG_VLM_BUDGET?\nok" in report
    assert "start `insightseg worker`" in run("doctor", "--no-models", status=1, REDIS_URL=redis_server.url, **alone)
    broken = {"REDIS_URL": f"redis://{nobody}", "INSIGHTSEG_DATABASE_URL": f"postgresql://u:s3cret@{nobody}/d"}
    report = run("doctor", "--no-models", status=1, **alone, **broken)
    assert "FAIL Database" in report
    assert "check REDIS_URL" in report
    assert "s3cret" not in report
