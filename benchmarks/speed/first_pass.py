"""The rows about a first pass on an unseen image, with a taught memory."""

import io
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from statistics import mean

import numpy as np
from PIL import Image

from benchmarks.speed.backend import new_task, serving
from benchmarks.speed.rig import ImageSet, Rig, Row, unseen
from benchmarks.speed.table import faster, under
from tests.support.label_studio import RealLabelStudio


def label(rig: Rig) -> Iterator[Row]:
    return _over_sets(rig, "label", lambda images: rig.first_pass(images).seconds_per_image, on_gpu=3)


def prelabel(rig: Rig) -> Iterator[Row]:
    """On a real Label Studio, which shares the cores."""
    studio = RealLabelStudio(rig.folder())

    def seconds(images: ImageSet) -> float:
        batch, first, last = rig.stream(rig.photos(images))
        project = studio.create_project(images.labels, instructions=images.guidelines.read_text(encoding="utf-8"))
        studio.upload(project, *map(unseen, batch), name="image.jpg")
        arguments = ["prelabel", "--project", project, "--memory", images.name]
        rig.call(arguments, database_url=rig.database_url(images), **studio.env)
        posted = studio.call("GET", "/api/predictions/", params={"project": project})
        done = sorted(datetime.fromisoformat(each["created_at"]).timestamp() for each in posted)
        return (done[last] - done[first]) / (last - first)

    with studio.process:
        studio.process.wait_until_ready()
        yield from _over_sets(rig, "prelabel", seconds, on_gpu=3)


def predict(rig: Rig) -> Iterator[Row]:
    def seconds(images: ImageSet) -> float:
        with serving(rig, images) as backend:
            return mean(backend.predict(new_task(photo))[0] for photo in rig.photos(images)[1:])

    return _over_sets(rig, "/predict", seconds, on_gpu=1)


def start(rig: Rig) -> Iterator[Row]:
    """`label` on one image, with the models converted and the memory fitted."""
    for images in rig.sets:
        url = rig.database_url(images)
        for out in (rig.folder(), rig.folder()):
            arguments, began = rig.label_arguments(images, rig.folder(rig.photos(images)[:1]), out), time.time()
            rig.call(arguments, database_url=url)
        seconds = (out / "out.json").stat().st_mtime - began
        yield under(f"From the command to its first result, {images.name}", seconds, rig.plain(images), 1)


def large(rig: Rig) -> Iterator[Row]:
    images = rig.sets[0]
    photos = rig.photos(images)[:5]
    sized = [[_enlarge(photo, megapixels) for photo in photos] for megapixels in (1, 24)]
    small, big = (rig.label(images, files) for files in sized)
    yield under("24 against 1 megapixel, label", big.seconds_per_image, small.seconds_per_image, 2)
    gigabytes = big.peak_bytes / 1e9
    yield Row("24 megapixels, peak memory of label", f"{gigabytes:.2f} GB", "", "", "< 3 GB", gigabytes < 3)
    with serving(rig, images) as backend:
        seconds = [mean(backend.predict(new_task(photo))[0] for photo in files[1:]) for files in sized]
    yield under("24 against 1 megapixel, /predict", seconds[1], seconds[0], 2)


def _over_sets(rig: Rig, interface: str, timed: Callable[[ImageSet], float], *, on_gpu: float) -> Iterator[Row]:
    """`on_gpu` is the target there."""
    ratios, (each, overall) = [], (on_gpu, on_gpu) if rig.on_gpu else (3, 5)
    for images in rig.sets:
        seconds, plain = timed(images), rig.plain(images)
        yield faster(f"First pass, {interface}, {images.name}", seconds, plain, each)
        ratios.append(plain / seconds)
    if len(ratios) > 1:
        name = f"First pass, {interface}, mean of {len(ratios)} sets"
        yield Row(name, "", "", f"{mean(ratios):.1f}x", f">= {overall}x", mean(ratios) >= overall)


def _enlarge(photo: bytes, megapixels: int) -> bytes:
    """With a sensor's noise, without which the file would be far smaller and quicker to read than a camera's."""
    image = Image.open(io.BytesIO(photo)).convert("RGB")
    scale = (megapixels * 1e6 / (image.width * image.height)) ** 0.5
    pixels = np.asarray(image.resize((round(image.width * scale), round(image.height * scale))))
    noise = np.random.default_rng(0).integers(0, 12, (*pixels.shape[:2], 1), np.uint8)
    out = io.BytesIO()
    Image.fromarray(np.minimum(pixels, 243) + noise).save(out, "JPEG", quality=92)
    return out.getvalue()
