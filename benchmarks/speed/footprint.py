"""The rows about what a server takes: its memory at the worst, and its processor time when idle."""

import time
from collections.abc import Iterator

import psutil

from benchmarks.speed.backend import new_task, serving
from benchmarks.speed.rig import Rig, Row
from benchmarks.speed.table import under
from insightseg_core.models.objects import is_asked
from insightseg_core.settings import EngineSettings

_MOST_GIGABYTES = 2
_PROJECTS, _IDLE_SECONDS = 30, 20


def peak(rig: Rig) -> Iterator[Row]:
    """One server does everything: first passes with an empty and a taught memory, clicks, lessons and a fit.

    It serves the set with the most labels that no detector knows.
    """
    perception = EngineSettings.load(home=rig.home).perception()
    images = max(rig.sets, key=lambda it: sum(is_asked(perception.classes_for(label)[0]) for label in it.labels))
    with serving(rig, images) as backend:
        for project in (backend.another_project("empty"), backend):
            for photo in rig.photos(images)[:2]:
                task = new_task(photo)
                served = project.predict(task)[1]
                project.click(task, 50, 50)
                project.submit(task, served)
            project.settle()
        backend.retrain()
        while backend.is_busy():
            backend.predict(task := new_task(photo))
            backend.click(task, 50, 50)
            time.sleep(15)
        backend.process.terminate()
        gigabytes = rig.finish(backend.process) / 1e9
    name, ratio = f"The server's peak memory, {images.name}", gigabytes / _MOST_GIGABYTES
    yield Row(name, f"{gigabytes:.2f} GB", f"{_MOST_GIGABYTES} GB", f"{ratio:.2f}", "<= 1", ratio <= 1)


def idle(rig: Rig) -> Iterator[Row]:
    """Processor time in a minute. Each project has been set up, and has a memory of its own."""
    seconds = []
    with serving(rig, rig.sets[0]) as backend:
        server = psutil.Process(backend.process.pid)
        for more in (0, _PROJECTS - 1):
            for number in range(more):
                backend.another_project(f"other-{number}")
            time.sleep(5)
            before = sum(server.cpu_times()[:2])
            time.sleep(_IDLE_SECONDS)
            seconds.append((sum(server.cpu_times()[:2]) - before) * 60 / _IDLE_SECONDS)
    yield under(f"An idle minute with {_PROJECTS} projects, against one", seconds[1], seconds[0], 1.5)
