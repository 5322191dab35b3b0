"""A running `insightseg serve`, called as Label Studio calls it."""

import base64
import itertools
import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any

import httpx

from benchmarks.speed.rig import ImageSet, Rig, unseen
from insightseg.label_studio.templates import template
from insightseg.service.overview import failed_jobs, waiting_jobs
from insightseg_core.memory import schema
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.writer import writing

Json = dict[str, Any]

_ids = itertools.count(1)
_CREATED = datetime(2026, 1, 1, tzinfo=UTC)


def new_task(photo: bytes) -> Json:
    return {"id": next(_ids), "data": {"image": f"data:image/jpeg;base64,{base64.b64encode(unseen(photo)).decode()}"}}


class Backend:
    """Each call gives the seconds that it took, over a new connection."""

    def __init__(
        self, process: subprocess.Popen, client: httpx.Client, images: ImageSet, memory: Memory, project: int = 1
    ) -> None:
        self.process, self.memory = process, memory
        self._client, self._images, self._database = client, images, memory.database
        self._config, self._uid = template(images.labels), f"{project}.{int(_CREATED.timestamp())}"
        self._project = {
            "id": project,
            "created_at": _CREATED.isoformat(),
            "label_config": self._config,
            "expert_instruction": images.guidelines.read_text(encoding="utf-8"),
        }

    def another_project(self, memory: str) -> "Backend":
        other = Backend(self.process, self._client, self._images, Memory(self._database, memory), 1 + next(_ids))
        other.setup()
        return other

    def health(self) -> float:
        return self._call("GET", "/health")[0]

    def setup(self) -> float:
        extra = json.dumps({"memory": self.memory.name})
        return self._call("POST", "/setup", {"project": self._uid, "schema": self._config, "extra_params": extra})[0]

    def event(self, action: str, **fields: Any) -> float:
        return self._call("POST", "/webhook", {"action": action, "project": self._project, **fields})[0]

    def request(self, tasks: list[Json], context: Json | None = None) -> tuple[float, list[Any]]:
        body = {"project": self._uid, "label_config": self._config, "tasks": tasks, "params": {"context": context}}
        seconds, reply = self._call("POST", "/predict", body)
        return seconds, reply["results"]

    def predict(self, task: Json, context: Json | None = None) -> tuple[float, list[Json]]:
        seconds, (entry,) = self.request([task], context)
        if not entry:
            raise SystemExit(f"/predict gave no prediction for task {task['id']} in {seconds:.0f} s")
        return seconds, entry["result"]

    def warm(self, photo: bytes) -> None:
        """A first conversion of the models may take longer than one request is given."""
        task = new_task(photo)
        if not any(self.request([task])[1][0] for _ in range(10)):
            raise SystemExit("/predict gives no prediction; try `insightseg doctor`")

    def click(self, task: Json, x: float, y: float) -> float:
        """At a point given in percent."""
        point = {"id": f"p{next(_ids)}", "from_name": "click", "to_name": "image", "type": "keypoint"}
        seconds, result = self.predict(task, {"result": [{**point, "is_positive": True, "value": {"x": x, "y": y}}]})
        if not result:
            raise SystemExit("a click gave no mask")
        return seconds

    def submit(self, task: Json, served: list[Json]) -> float:
        """Submit a correction: the weakest region is deleted."""
        drawn = [entry["id"] for entry in served if entry["type"] == "brushlabels"]
        annotation = {
            "id": next(_ids),
            "task": task["id"],
            "result": [entry for entry in served if entry["id"] not in drawn[-1:]],
            "lead_time": 5.0,
            "updated_at": datetime.now(UTC).isoformat(),
        }
        return self.event("ANNOTATION_CREATED", annotation=annotation, task=task)

    def wait_for_lesson(self, episodes: int) -> None:
        """Until the memory has so many episodes."""
        while len(self.memory.origins()) < episodes:
            self._pause(0.02)

    def retrain(self) -> None:
        """Drop the adapters, and wait until the server has ordered new ones."""
        with writing(self._database, self.memory.name) as writer:
            writer.remove(schema.adapters)
        while not self.is_busy():
            self._pause(0.2)

    def is_busy(self) -> bool:
        return bool(waiting_jobs(self._database, self.memory.name))

    def settle(self) -> None:
        """Until no background job is left."""
        while self.is_busy():
            self._pause(0.2)

    def _pause(self, seconds: float) -> None:
        if failed := failed_jobs(self._database, self.memory.name):
            raise SystemExit(f"a background job failed: {failed[0].outcome}")
        time.sleep(seconds)

    def _call(self, method: str, path: str, body: Json | None = None) -> tuple[float, Any]:
        request = self._client.build_request(method, path, json=body, headers={"Connection": "close"})
        start = time.perf_counter()
        response = self._client.send(request)
        seconds = time.perf_counter() - start
        if response.is_error:
            raise SystemExit(f"{path} answered {response.status_code}: {response.text[:500]}")
        return seconds, response.json()


@contextmanager
def serving(rig: Rig, images: ImageSet) -> Iterator[Backend]:
    """A server with a project on the set's taught memory, its models loaded. What it learns is thrown away."""
    url = rig.database_url(images)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = rig.start(["serve", "--port", port], database_url=url)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=100, trust_env=False)
    try:
        with client, closing(Database(url)) as database:
            backend = Backend(process, client, images, Memory(database, images.name))
            while not _answers(backend):
                if process.poll() is not None:
                    raise rig.failure("insightseg serve")
                time.sleep(0.2)
            backend.setup()
            backend.event("PROJECT_UPDATED")
            backend.warm(rig.photos(images)[0])
            backend.settle()
            yield backend
    finally:
        process.kill()
        process.wait()


def _answers(backend: Backend) -> bool:
    try:
        backend.health()
    except httpx.TransportError:
        return False
    return True
