import socket
import threading

import httpx
import pytest
import uvicorn

from insightseg.service.service import Service
from insightseg.settings import Settings
from insightseg.web.app import build_app
from insightseg_core.memory.memory import Memory
from tests.support.browser import chromium  # noqa: F401
from tests.support.fakes import fake_engine


@pytest.fixture
def database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    database = Settings.load().open_database()
    yield database
    database.close()


@pytest.fixture
def memory(database):
    return Memory(database, "team")


@pytest.fixture
def engine(tmp_path):
    return fake_engine(tmp_path / "home")


@pytest.fixture
def site(database, engine):
    """The address of the real server. It runs no jobs, so the queue stays as a test sets it."""
    app = build_app(Service(Settings.load(), database, engine))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def http(site):
    with httpx.Client(base_url=site, timeout=60, trust_env=False, follow_redirects=True) as client:
        yield client
