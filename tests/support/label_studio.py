"""One real Label Studio for the whole test run.

    from tests.support.label_studio import label_studio  # noqa: F401

Each test makes its own project. `studio_home` gives the `studio` command an environment that is already installed.
"""

import atexit
import base64
import functools
import os
import secrets
import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from filelock import FileLock

from insightseg.label_studio import projects, wiring
from insightseg.label_studio.client import LabelStudio
from insightseg.label_studio.templates import template
from insightseg.launcher import instance
from insightseg.launcher.children import Child, choose_port
from tests.support.needs import CACHE, ROOT

ENVIRONMENT = CACHE / "label-studio"


class RealLabelStudio:
    def __init__(self, folder, settings=None):
        self.login = instance.Login()
        self.token = self.login.token
        self.files = folder / "files"
        """Label Studio's LOCAL_FILES_DOCUMENT_ROOT."""
        self.files.mkdir(parents=True)
        local = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": str(self.files)}
        data = with_tables(folder / "data")
        self.process = instance.start(instance.install(ENVIRONMENT), data, choose_port(), self.login, settings or local)
        self.url = self.process.url
        self.client = LabelStudio(self.url, self.token)
        self.call = self.client.call
        self.env = {"LABEL_STUDIO_URL": self.url, "LABEL_STUDIO_API_KEY": self.token}

    def create_project(self, labels=("red",), *, config=None, instructions=""):
        """The new project's id. Its config is the brush template unless one is given."""
        project = projects.create_project(self.client, "Test project", config or template(labels)).id
        if instructions:
            projects.set_instructions(self.client, project, instructions)
        return project

    def upload(self, project, *images, name="image.png"):
        """Upload files' bytes, and return the tasks' ids."""
        return projects.upload_images(self.client, project, [(name, image) for image in images])

    def import_tasks(self, project, tasks):
        """Import JSON tasks, such as {"image": data_url(png)}, and return their ids."""
        return self.call("POST", f"/api/projects/{project}/import?return_task_ids=true", json=tasks)["task_ids"]

    def connect(self, project, backend_url, memory=None, credentials=None):
        wiring.connect(self.client, project, backend_url, memory, credentials)

    def annotate(self, task, result, **fields):
        """Submit as the editor does."""
        return self.call("POST", f"/api/tasks/{task}/annotations/", json={"result": result, "lead_time": 1, **fields})

    @contextmanager
    def teammate(self):
        """An HTTP client that is signed in as a new member of the organisation."""
        invitation = self.call("GET", "/api/invite")["token"]
        with httpx.Client(base_url=self.url, trust_env=False) as http:
            csrf = http.get("/user/login/").cookies["csrftoken"]
            login = {"email": f"{secrets.token_hex(4)}@example.com", "password": secrets.token_hex(8)}
            reply = http.post(f"/user/signup/?token={invitation}", data=login | {"csrfmiddlewaretoken": csrf})
            assert reply.is_redirect
            http.headers["X-CSRFToken"] = http.cookies["csrftoken"]
            yield http

    @functools.cached_property
    def personal_token(self):
        return self.call("POST", "/api/token/")["token"]


@functools.cache
def _shared():
    # Cached, since pytest makes a session fixture anew for each module that imports it.
    folder = Path(tempfile.mkdtemp(prefix="label-studio-"))
    atexit.register(shutil.rmtree, folder)
    studio = RealLabelStudio(folder)
    atexit.register(studio.process.stop)
    studio.process.wait_until_ready()
    return studio


@pytest.fixture(scope="session")
def label_studio():
    return _shared()


def with_tables(data):
    """Give a new data folder an empty database, since building its tables takes Label Studio half a minute."""
    empty = CACHE / f"label-studio-{instance.VERSION}.sqlite3"
    command = instance.install(ENVIRONMENT)
    with FileLock(empty.with_suffix(".lock")), tempfile.TemporaryDirectory() as scratch:
        if not empty.exists():
            nobody, folder = instance.Login(email="", password=""), Path(scratch, "data")
            with instance.start(command, folder, choose_port(), nobody) as process:
                process.wait_until_ready()
            shutil.move(folder / "label_studio.sqlite3", empty)
    data.mkdir(parents=True)
    shutil.copy(empty, data / "label_studio.sqlite3")
    return data


def studio_home(home):
    """Prepare an INSIGHTSEG_HOME so that `studio` finds Label Studio installed and its tables built."""
    with_tables(home / "studio" / "data")
    (home / "studio" / "environment").symlink_to(ENVIRONMENT)
    return home


def data_url(image):
    return "data:image/png;base64," + base64.b64encode(image).decode()


def eventually(check, seconds=120):
    """Wait for `check` to return something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} seconds"
        time.sleep(0.3)
    return found


def start_backend(folder, env, command="serve", module="tests.support.fake_cli"):
    """`serve` or `worker` as a process, on stand-in models unless `module` is "insightseg". Use it in `with`."""
    port = choose_port()
    arguments = [sys.executable, "-m", module, command, *(["--port", str(port)] if command == "serve" else [])]
    own = {"PYTHONPATH": str(ROOT), "INSIGHTSEG_HOME": str(folder / "home"), "INSIGHTSEG_VERSION_DEBOUNCE": "0"}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("INSIGHTSEG_", "REDIS_"))}
    return Child(command, arguments, inherited | own | env, folder / f"{command}.log", port)
