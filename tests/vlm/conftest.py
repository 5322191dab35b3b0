import json
import os
import socket
from contextlib import ExitStack, closing

import pytest

from insightseg.settings import Settings
from insightseg.vlm import vlm_engine
from insightseg_core.agents.vlm import pacing
from insightseg_core.memory.memory import Memory
from tests.support.fakes import fake_perception
from tests.vlm.loopback import Loopback
from tests.vlm.scenes import KEY


@pytest.fixture(autouse=True)
def _no_real_keys(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("GEMINI_", "GOOGLE_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)  # away from the developer's .env


@pytest.fixture
def server(monkeypatch, tmp_path):
    """The scripted server, with every provider pointed at it. Looking up any other host fails the test."""
    others, look_up = [], socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            others.append(host)
            raise OSError(f"{host} is not the test's server")
        return look_up(host, *args, **kwargs)

    # Named and unexpired, so Google's library neither searches for credentials nor refreshes them.
    credentials = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "fake")
    credentials |= {"type": "authorized_user", "token": KEY, "expiry": "2999-01-01T00:00:00Z"}
    (tmp_path / "credentials.json").write_text(json.dumps(credentials))
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with closing(Loopback()) as loopback:
        environment = {
            "NO_PROXY": "127.0.0.1",
            "GEMINI_API_KEY": KEY,
            "OPENAI_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": loopback.url,
            "GOOGLE_VERTEX_BASE_URL": loopback.url,
            "OPENAI_BASE_URL": f"{loopback.url}/v1",
            "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "credentials.json"),
            "GOOGLE_CLOUD_PROJECT": "my-project",
            "INSIGHTSEG_VLM_INPUT_PRICE": "1.5",
            "INSIGHTSEG_VLM_OUTPUT_PRICE": "7.5",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        yield loopback
    assert not others


@pytest.fixture
def database():
    with closing(Settings.load().open_database()) as opened:
        yield opened


@pytest.fixture
def memory(database):
    return Memory(database, "team")


@pytest.fixture
def build(monkeypatch):
    """Makes an engine as a new process would. `build("gemini", budget=1)` sets INSIGHTSEG_VLM_BUDGET."""
    with ExitStack() as stack:

        def make(vlm, **own):
            for name, value in own.items():
                monkeypatch.setenv(f"INSIGHTSEG_VLM_{name.upper()}", str(value))
            settings = Settings.load(vlm=vlm)
            database = stack.enter_context(closing(settings.open_database()))
            return vlm_engine(settings, fake_perception(settings.home), database)

        yield make


@pytest.fixture(params=["gemini", "openai:qwen3-vl:8b"])
def vlm(request, server):
    return request.param


@pytest.fixture
def engine(build, vlm):
    return build(vlm)


class _Clock:
    def __init__(self):
        self.waits = []

    def monotonic(self):
        return sum(self.waits)

    def sleep(self, seconds):
        self.waits.append(seconds + 1e-9)


@pytest.fixture
def waits(monkeypatch):
    """The back-off's sleeps, which take no time."""
    monkeypatch.setattr(pacing, "time", clock := _Clock())
    return clock.waits
