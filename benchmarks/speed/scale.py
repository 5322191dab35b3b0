"""The rows about size: a large memory, and a long batch."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.speed.rig import Rig, Row
from benchmarks.speed.table import duration, under
from insightseg_core.coco import write_coco
from insightseg_core.regions import Prediction
from tests.support.fakes import BLUE, GREEN, PINK, RED, draw, region

_CACHE_MB = 16
_STAND_IN = (sys.executable, "-m", "tests.support.fake_cli")


def recall(rig: Rig) -> Iterator[Row]:
    images = rig.sets[0]
    rig.database_url(images)
    arguments = ["-m", "benchmarks.speed.large_memory", images.folder, rig.vectors, rig.count]
    found = json.loads(rig.python(arguments, database_url=rig.copy_database()))
    name = f"Recall and judging, {found['vectors']:,} vectors"
    yield under(name, found["seconds"], rig.first_pass(images), 0.1)
    yield Row(f"  loading and fitting its {found['episodes']:,} episodes, once", duration(found["fit"]))


def batch(rig: Rig) -> Iterator[Row]:
    """`label` on stand-in models, so that what is measured is all that surrounds them."""
    folder, out, home = rig.folder(), rig.folder(), rig.folder()
    for seed in range(rig.batch_size):
        left = seed % 30
        boxes = (RED, (left, 10, left + 25, 60)), (PINK, (60, 20, 85, 70)), (BLUE, (90, 5 + left, 125, 40 + left))
        (folder / f"{seed:05}.png").write_bytes(draw(*boxes, seed=seed))
    arguments = ["label", folder, "--labels", "Person,Car", "--out", out / "out.json", "--yolo", out]
    process = rig.start(arguments, _STAND_IN, home=str(home), cache_mb=str(_CACHE_MB))
    resident, cached = [], [0]
    while process.poll() is None:
        if (out / f"{rig.batch_size // 10:05}.txt").exists():
            resident.append(_resident_bytes(process.pid))
            cached.append(_folder_bytes(home / "cache"))
        time.sleep(0.25)
    if process.returncode or not any(resident):
        raise rig.failure("the batch")
    early, peak = resident[0] / 2**20, float(np.max(resident)) / 2**20
    name = f"Peak memory in {rig.batch_size:,} images, against the first tenth"
    yield Row(name, f"{peak:.0f} MiB", f"{early:.0f} MiB", f"{peak / early:.2f}", "< 1.1", peak < 1.1 * early)
    share = max(cached) / 2**20 / _CACHE_MB
    size = f"{share * _CACHE_MB:.1f} MiB"
    yield Row("Largest cache in that batch", size, f"{_CACHE_MB} MiB limit", f"{share:.2f}", "<= 1", share <= 1)


def tenfold(rig: Rig) -> Iterator[Row]:
    """Processor time of `learn` on stand-in models, less that of a run on one image with one region."""
    idle = _learning_seconds(rig, 1, 1)
    for name, usual, large in (("images", (40, 2), (400, 2)), ("regions an image", (3, 100), (3, 1000))):
        small, big = (_learning_seconds(rig, *size) - idle for size in (usual, large))
        yield under(f"learn, {max(large):,} against {max(usual)} {name}", big, small, 12)


def _learning_seconds(rig: Rig, images: int, regions: int) -> float:
    """Every other region is one that the detector finds, and it misses the rest."""
    folder, shape = rig.folder(), (400, 400)
    corners = [(4 + 12 * (index % 32), 4 + 12 * (index // 32)) for index in range(regions)]
    boxes = [(left, top, left + 9, top + 9) for left, top in corners]
    truth = Prediction(shape, tuple(region("Person", box, shape) for box in boxes))
    for seed in range(images):
        (folder / f"{seed}.png").write_bytes(draw(*zip(cycle((RED, GREEN)), boxes), shape=shape, seed=seed))
    with (folder / "truth.json").open("w") as file:
        write_coco(file, ["Person"], lambda: ((f"{seed}.png", truth) for seed in range(images)), {})
    usage = rig.finish(rig.start(["learn", folder, folder / "truth.json"], _STAND_IN, home=str(rig.folder())))
    return usage.ru_utime + usage.ru_stime


def _resident_bytes(pid: int) -> int:
    return 1024 * int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True).stdout.strip() or 0)


def _folder_bytes(folder: Path) -> int:
    total = 0
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(FileNotFoundError):
            total += entry.stat().st_size
    return total
