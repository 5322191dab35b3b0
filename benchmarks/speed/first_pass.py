"""The rows about a first pass on an unseen image, with a taught memory."""

import io
from collections.abc import Callable, Iterator
from statistics import mean

import numpy as np
from PIL import Image

from benchmarks.speed.backend import new_task, serving
from benchmarks.speed.rig import ImageSet, Rig, Row
from benchmarks.speed.table import faster, under

UNKNOWN_CLASSES = {"field"}
"""Sets on which the plain pipeline's open detector finds little, and so has little to mask."""


def label(rig: Rig) -> Iterator[Row]:
    return _over_sets(rig, "label", rig.first_pass)


def predict(rig: Rig) -> Iterator[Row]:
    def seconds(images: ImageSet) -> float:
        with serving(rig, images) as backend:
            return mean(backend.predict(new_task(photo))[0] for photo in rig.photos(images)[1:])

    return _over_sets(rig, "/predict", seconds)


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


def _over_sets(rig: Rig, interface: str, timed: Callable[[ImageSet], float]) -> Iterator[Row]:
    ratios = []
    for images in rig.sets:
        seconds, plain = timed(images), rig.plain(images)
        known = images.name not in UNKNOWN_CLASSES
        yield faster(f"First pass, {interface}, {images.name}", seconds, plain, 2 if known else 1.5)
        if known:
            ratios.append(plain / seconds)
    if len(ratios) > 1:
        name = f"First pass, {interface}, mean of {len(ratios)} sets"
        yield Row(name, "", "", f"{mean(ratios):.1f}x", ">= 3x", mean(ratios) >= 3)


def _enlarge(photo: bytes, megapixels: int) -> bytes:
    """With a sensor's noise, without which the file would be far smaller and quicker to read than a camera's."""
    image = Image.open(io.BytesIO(photo)).convert("RGB")
    scale = (megapixels * 1e6 / (image.width * image.height)) ** 0.5
    pixels = np.asarray(image.resize((round(image.width * scale), round(image.height * scale))))
    noise = np.random.default_rng(0).integers(0, 12, (*pixels.shape[:2], 1), np.uint8)
    out = io.BytesIO()
    Image.fromarray(np.minimum(pixels, 243) + noise).save(out, "JPEG", quality=92)
    return out.getvalue()
