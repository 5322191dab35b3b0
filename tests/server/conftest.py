import pytest

from insightseg_core.settings import EngineSettings
from tests.server.backends import Backend, Command
from tests.server.teams import Team
from tests.support.fakes import fake_perception
from tests.support.label_studio import label_studio  # noqa: F401
from tests.support.postgres import postgres_server, postgres_url  # noqa: F401
from tests.support.redis import redis_server  # noqa: F401
from tests.vlm.loopback import Loopback


@pytest.fixture
def settings(monkeypatch, tmp_path):
    """Sets environment variables. Names in lower case get the prefix INSIGHTSEG_."""

    def set_all(**values):
        for name, value in values.items():
            monkeypatch.setenv(name if name.isupper() else f"INSIGHTSEG_{name.upper()}", str(value))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(EngineSettings, "perception", lambda settings: fake_perception(settings.home))
    set_all(version_debounce=0)
    return set_all


@pytest.fixture
def start(settings):
    started = []

    def start_backend(port=None, **values):
        settings(**values)
        started.append(Backend(port))
        return started[-1]

    yield start_backend
    for backend in started:
        backend.close()


@pytest.fixture
def backend(start):
    return start()


@pytest.fixture
def command(settings, tmp_path):
    started = []

    def run(*arguments, env=None):
        started.append(Command(tmp_path / f"{len(started)}-{arguments[0]}.log", *arguments, env=env))
        return started[-1]

    yield run
    for process in started:
        process.kill()


@pytest.fixture
def vlm(settings):
    """A scripted server, which `--vlm openai:x` reaches."""
    server = Loopback()
    settings(OPENAI_BASE_URL=f"{server.url}/v1", vlm_attempts=1)
    yield server
    server.close()


@pytest.fixture
def team(request, settings):
    studio = request.getfixturevalue("label_studio")
    settings(**studio.env)
    return Team(studio, instructions="<p>Leave out a person on a poster.</p>")
