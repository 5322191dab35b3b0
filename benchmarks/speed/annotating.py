"""The rows that an annotator waits for, timed over HTTP."""

import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

import numpy as np

from benchmarks.speed.backend import Backend, new_task, serving
from benchmarks.speed.rig import Rig, Row
from benchmarks.speed.table import duration, faster, under

ANNOTATORS = 8
_BETWEEN_CLICKS = 0.5  # seconds
TIMEOUTS = {"/health": 1.0, "/setup": 3.0, "/webhook": 1.0}  # Label Studio's, in seconds


def prepared(rig: Rig) -> Iterator[Row]:
    """The tasks are prepared, then a lesson changes the memory, and then they are opened.

    With no Label Studio to list upcoming tasks, a bulk request does the preparing. It makes the same calls.
    """
    images = rig.sets[0]
    photos = rig.photos(images)
    with serving(rig, images) as backend:
        tasks = [new_task(photo) for photo in photos[1:]]
        backend.request(tasks)
        backend.settle()
        taught = new_task(photos[0])
        backend.submit(taught, backend.predict(taught)[1])
        backend.settle()
        seconds = mean(backend.predict(task)[0] for task in tasks)
    yield faster(f"Open a prepared task, {images.name}", seconds, rig.plain(images), 30)


def click(rig: Rig) -> Iterator[Row]:
    """Beside Label Studio, an opened image is embedded in the background. Here its first click has to do that."""
    images, seconds = rig.sets[0], []
    points = np.random.default_rng(0).uniform(15, 85, (rig.count + 1, 5, 2)).tolist()
    with serving(rig, images) as backend:
        for photo, clicks in zip(rig.photos(images), points, strict=True):
            task = new_task(photo)
            backend.predict(task)
            seconds.append([backend.click(task, x, y) for x, y in clicks])
    plain = float(rig.python(["-m", "benchmarks.speed.plain_click", *images.images(min(rig.count, 4) + 1)]))
    yield faster(f"Smart-tool click, {images.name}", float(np.array(seconds)[1:, 1:].mean()), plain, 25)
    yield Row("  a first click, on an image not embedded yet", duration(float(np.array(seconds)[1:, 0].mean())))


def fitting(rig: Rig) -> Iterator[Row]:
    """Clicks on one embedded image, before and while the server trains the memory's adapters anew."""
    images = rig.sets[0]
    points = np.random.default_rng(0).uniform(15, 85, (2, 5 * rig.count, 2)).tolist()
    with serving(rig, images) as backend:
        task = new_task(rig.photos(images)[0])
        backend.click(task, 50, 50)
        idle = mean(backend.click(task, x, y) for x, y in points[0])
        backend.retrain()
        busy = []
        for x, y in points[1]:
            time.sleep(_BETWEEN_CLICKS)
            if backend.is_busy():
                busy.append(backend.click(task, x, y))
    yield under(f"A click while adapters are trained, {images.name}", mean(busy), idle, 2)


def lesson(rig: Rig) -> Iterator[Row]:
    """From the webhook until another, prepared task has been predicted with the new memory."""
    images, seconds = rig.sets[0], []
    photos = rig.photos(images)
    with serving(rig, images) as backend:
        waiting = new_task(photos[0])
        backend.predict(waiting)
        for photo in photos:
            task, episodes = new_task(photo), len(backend.memory.origins())
            served = backend.predict(task)[1]
            backend.settle()
            start = time.perf_counter()
            backend.submit(task, served)
            backend.wait_for_lesson(episodes + 1)
            backend.predict(waiting)
            seconds.append(time.perf_counter() - start)
    yield under(f"Submit until the lesson is in use, {images.name}", mean(seconds[1:]), rig.plain(images), 1)


def load(rig: Rig) -> Iterator[Row]:
    """Annotators open and submit tasks and browse the Data Manager, while Retrieve Predictions runs."""
    images = rig.sets[0]
    photos, seconds = rig.photos(images), defaultdict(list)

    def annotate(backend: Backend, until: float, number: int) -> None:
        while time.monotonic() < until:
            task = new_task(photos[number % len(photos)])
            opening = pool.submit(backend.request, [task])
            while True:
                seconds["/health"].append(backend.health())
                seconds["/setup"].append(backend.setup())
                seconds["/webhook"].append(backend.event("PROJECT_UPDATED"))
                time.sleep(0.5)
                if opening.done():
                    break
            (entry,) = opening.result()[1]
            seconds["/webhook"].append(backend.submit(task, entry["result"] if entry else []))
            number += 1

    with ThreadPoolExecutor(2 * ANNOTATORS + 1) as pool, serving(rig, images) as backend:
        pool.submit(backend.request, [new_task(photos[index % len(photos)]) for index in range(200)])
        until = time.monotonic() + 3 * rig.count
        for annotator in [pool.submit(annotate, backend, until, number) for number in range(ANNOTATORS)]:
            annotator.result()
    for path, timeout in TIMEOUTS.items():
        p99 = float(np.percentile(seconds[path], 99))
        name = f"{path} under load, p99 of {len(seconds[path])}"
        yield Row(
            name, duration(p99), f"{duration(timeout)} timeout", f"{p99 / timeout:.2f}", "< 0.2", p99 < timeout / 5
        )
