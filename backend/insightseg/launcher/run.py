"""Starts Label Studio and the backend, opens a project in them, and stops both on a signal."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from filelock import FileLock, Timeout

from insightseg.label_studio import projects, wiring
from insightseg.label_studio.client import LabelStudio
from insightseg.label_studio.config import Tool
from insightseg.label_studio.crowds import MAX_PAINTED
from insightseg.label_studio.messages import Project, predict_reply, predict_request
from insightseg.label_studio.results import Result
from insightseg.label_studio.templates import template
from insightseg.label_studio.wiring import Credentials
from insightseg.launcher import instance
from insightseg.launcher.children import Child, choose_port
from insightseg.launcher.credentials import backend_credentials
from insightseg.launcher.loading import Finished
from insightseg.launcher.workspace import Workspace, make_room_for_crowds
from insightseg.service.settings import ServiceSettings
from insightseg.settings import Settings
from insightseg.terminal import err, out, plain, print_error
from insightseg_core.errors import InputError, InsightSegError
from insightseg_core.guidelines.reading import read_guidelines
from insightseg_core.memory.memory import check_name

_TASKS_TO_JUDGE = 3  # whether a project has crowds; each adds a few seconds to the start, and with a VLM a paid call


@dataclass(frozen=True)
class StudioOptions:
    images: Path | None
    labels: Sequence[str]
    guidelines: Path | None
    memory: str | None
    control: str | None
    port: int | None
    backend_port: int | None
    finished: Finished | None = None


def run_studio(settings: Settings, request: StudioOptions) -> None:
    folder = settings.home.resolve() / "studio"
    for private in (folder.parent, folder):  # `parents` would make the home, and so the database, readable by all
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _only_one(folder), _until_stopped(), ExitStack() as running:
        workspace = Workspace(folder)
        finished = request.finished
        plan = workspace.plan(request.images, request.labels, finished.dataset.labels if finished else ())
        guidelines = read_guidelines(request.guidelines) if request.guidelines else None
        template(plan.labels)  # bad arguments are refused before the slow part
        memory = request.memory and check_name(request.memory)
        credentials = backend_credentials()
        port = choose_port(request.port, 8080)
        choose_port(request.backend_port)

        if not instance.is_installed(folder / "environment"):
            err.print(f"Installing Label Studio {instance.VERSION} (800 MB, once) in {plain(folder)}")
        command, login = instance.install(folder / "environment"), workspace.state.login
        err.print("Starting Label Studio")
        label_studio = running.enter_context(instance.start(command, folder / "data", port, login))
        label_studio.wait_until_ready()
        access = {"LABEL_STUDIO_URL": label_studio.url, "LABEL_STUDIO_API_KEY": login.token}
        running.enter_context(_for_shells(folder / "env", {**access, "INSIGHTSEG_HOME": str(folder.parent)}))
        env = {**os.environ, **access, "INSIGHTSEG_VLM": settings.vlm or ""}
        backend_port = choose_port(request.backend_port, 9090)
        serve = [*_own_command(), "serve", "--port", str(backend_port)]
        backend = running.enter_context(Child("The backend", serve, env, folder / "backend.log", backend_port))
        children = [label_studio, backend]
        if ServiceSettings.load().redis_url:  # the server then leaves its jobs to a worker
            work = [*_own_command(), "worker"]
            children.append(running.enter_context(Child("The worker", work, env, folder / "worker.log")))

        studio = LabelStudio(label_studio.url, login.token)
        project = workspace.open(studio, plan, request.control, finished.tool if finished else Tool.BRUSH)
        project.masks |= finished.masks if finished else set()
        if guidelines is not None:
            projects.set_instructions(studio, project.id, guidelines)
        workspace.import_images(studio, project, plan.files)
        if finished:
            workspace.load_annotations(studio, project, finished)
        backend.wait_until_ready()
        connected = wiring.connect(studio, project.id, backend.url, memory, credentials)
        ahead = 1 if project.control_chosen or settings.vlm else _TASKS_TO_JUDGE
        results = _first_results(studio, connected, backend, credentials, ahead)
        if not project.control_chosen and make_room_for_crowds(studio, connected, results):
            err.print(f"Added a polygon control, for images with more than {MAX_PAINTED} objects")

        out.print(
            f"\nLabel Studio  {label_studio.url}/projects/{project.id}\n"
            f"Email         {login.email}\n"
            f"Password      {login.password}\n"
            f"Memory        {backend.url}/memories\n"
            f"Logs          {plain(folder)}\n"
            f"For prelabel  . {plain(shlex.quote(str(folder / 'env')))}\n\n"
            'Sign in and choose "Label All Tasks". Press Ctrl-C to stop.'
        )
        while True:
            for child in children:
                child.check()
            time.sleep(1)


def _first_results(
    studio: LabelStudio, project: Project, backend: Child, credentials: Credentials | None, count: int
) -> list[Result]:
    """Predict the first tasks here, because the editor would show them bare meanwhile, with no word of why."""
    err.print("Loading the models. The first run downloads and converts them, which takes a few minutes")
    auth = ("insightseg", credentials.password) if credentials else None
    results: list[Result] = []
    with httpx.Client(auth=auth, timeout=None, trust_env=False) as http:
        for task in studio.upcoming(project.id, after=0, limit=count):
            while True:
                try:
                    reply = http.post(f"{backend.url}/predict", json=predict_request(project, task))
                except httpx.TransportError as error:
                    raise InsightSegError(f"the backend stopped answering ({error}); see {backend.log}") from error
                if reply.is_error:
                    print_error(f"{task.name} has no prediction: {reply.json()['detail']}")
                    return results
                if reply.json() != predict_reply([None]):
                    results.append(reply.json()["results"][0]["result"])
                    break
    return results


def _own_command() -> list[str]:
    """The command that this process was started with, without its arguments."""
    return [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]]


@contextmanager
def _for_shells(path: Path, settings: Mapping[str, str]) -> Iterator[None]:
    """A file to source. It goes when Label Studio does, since another program may get its port."""
    path.touch(mode=0o600)
    try:
        path.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in settings.items()))
        yield
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def _only_one(folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(folder / "running.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"studio is already running on {folder}; stop it, or set another INSIGHTSEG_HOME") from None
    with lock:
        yield


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Treat a stop signal and a closed terminal like Ctrl-C, so that the children never outlive this process."""
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(signal.Signals.__members__):
        signal.signal(signal.Signals[name], signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield
