"""The rows about size: a large memory, a long batch, and ten times each usual job."""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.speed.rig import Rig, Row
from benchmarks.speed.table import duration, under
from tests.support.fakes import BLUE, PINK, RED, draw
from tests.support.tenfold import JOBS, prepared

_CACHE_MB = 16
_STAND_IN = (sys.executable, "-m", "tests.support.fake_cli")


def recall(rig: Rig) -> Iterator[Row]:
    images = rig.sets[0]
    arguments = ["-m", "benchmarks.speed.large_memory", images.folder, rig.vectors, rig.count]
    found = json.loads(rig.python(arguments, database_url=rig.database_url(images)))
    name = f"Recall and the vote, {found['vectors']:,} vectors"
    yield under(name, found["seconds"], rig.first_pass(images).seconds_per_image, 0.1)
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


def tenfold(_: Rig) -> Iterator[Row]:
    """Processor time on stand-in models, the least of three runs."""
    for name, (job, usual) in JOBS.items():
        small, large = (min(_seconds(job, size) for _ in range(3)) for size in (usual, 10 * usual))
        yield under(f"{name}: {10 * usual:,} against {usual:,}", large, small, 12)


def _seconds(job: Callable[[int], Callable[[], object]], size: int) -> float:
    with prepared(job, size) as work:
        start = time.process_time()
        work()
        return time.process_time() - start


def _resident_bytes(pid: int) -> int:
    return 1024 * int(subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True).stdout.strip() or 0)


def _folder_bytes(folder: Path) -> int:
    total = 0
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(FileNotFoundError):
            total += entry.stat().st_size
    return total
