"""The backend on stand-in models: in this process, where a test can reach inside, or as the real commands."""

import os
import subprocess
import sys
import threading
import time

import httpx
import uvicorn

from insightseg import assembly
from insightseg.jobs.model import JobFilter
from insightseg.launcher.children import choose_port
from insightseg.service.service import Service
from insightseg.settings import Settings
from insightseg.web.app import build_app
from tests.support.label_studio import eventually
from tests.support.needs import ROOT


class Caller:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)

    def post(self, path, body):
        response = self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def version(self, project, **fields):
        return self.post("/setup", project.setup(**fields))["model_version"]

    def open(self, project, task):
        return self.post("/predict", project.predict(task))["results"][0]


class Backend(Caller):
    def __init__(self, port=None):
        super().__init__(port or choose_port())
        settings = Settings.load()
        database = settings.open_database()
        self.service = Service(settings, database, assembly.build_engine(settings, database))
        self.context, self.engine = self.service.context, self.service.context.engine
        config = uvicorn.Config(build_app(self.service), port=self.port, log_config=None, access_log=False, ws="none")
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()
        self.service.start()
        while not self._server.started:
            assert self._thread.is_alive()
            time.sleep(0.01)

    def send(self, *events):
        """Send webhooks, and wait until each has had its effect."""
        for event in events:
            self.post("/webhook", event)
            self.rest()

    def rest(self):
        deadline = time.monotonic() + 300
        while self.context.queue.count_pending(JobFilter()):
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def memory(self, number=3):
        return self.context.memory(f"project-{number}")

    def corrections(self, number=3):
        """The kinds of correction in each episode, oldest first."""
        memory = self.memory(number)
        episodes = (memory.episode(taught.origin.key) for taught in memory.snapshot().episodes)
        return [[correction.kind.value for correction in episode.corrections] for episode in episodes]

    def close(self):
        self._server.should_exit = True
        self.http.close()
        self._thread.join()
        self.service.close()


class Command:
    """`insightseg ...` as a process, with its output in a file."""

    def __init__(self, log, *arguments, env=None):
        self._log, self._env = log, env or {}
        self._command = [sys.executable, "-m", "tests.support.fake_cli", *map(str, arguments)]
        self.start()

    def start(self):
        env = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", **self._env}
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._command, cwd=self._log.parent, env=env, stdout=log, stderr=log)

    @property
    def output(self):
        return self._log.read_text()

    def expect(self, text, times=1):
        def printed():
            ended = self.process.poll() is not None
            assert self.output.count(text) >= times or not ended, self.output
            return self.output.count(text) >= times

        eventually(printed)
        return self

    def wait(self):
        return self.process.wait(600)

    def kill(self):
        self.process.kill()
        self.process.wait()
