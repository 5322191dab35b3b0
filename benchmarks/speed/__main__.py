import argparse
import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import annotating, first_pass, footprint, learning, scale, table
from benchmarks.speed.rig import PLAIN_PIPELINE, ImageSet, Rig

ROWS = {
    "learn": learning.learn,
    "label": first_pass.label,
    "prelabel": first_pass.prelabel,
    "predict": first_pass.predict,
    "start": first_pass.start,
    "evaluate": learning.evaluate,
    "peak": footprint.peak,
    "idle": footprint.idle,
    "prepared": annotating.prepared,
    "click": annotating.click,
    "fitting": annotating.fitting,
    "lesson": annotating.lesson,
    "load": annotating.load,
    "recall": scale.recall,
    "large": first_pass.large,
    "batch": scale.batch,
    "tenfold": scale.tenfold,
}
_NAME_CARD = ("-c", "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else 'MPS')")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description="Time every interface.")
    parser.add_argument(
        "datasets", type=Path, help="holds a folder for each set: teach/, teach.json, test/, guidelines.md"
    )
    parser.add_argument(
        "peer", type=Path, nargs="?", default=PLAIN_PIPELINE, help="a script to use in place of plain.py"
    )
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--sets", nargs="+", help="all, if left out; rows that are not for each set use the first")
    parser.add_argument("--home", type=Path, help="keeps taught memories and converted models between runs")
    parser.add_argument("--count", type=int, default=8, help="timed images for each figure (default 8)")
    parser.add_argument("--batch", type=int, default=10_000, help="images in the batch row")
    parser.add_argument("--vectors", type=int, default=100_000, help="stored vectors in the recall row")
    parser.add_argument(
        "--command", type=shlex.split, default=[sys.executable, "-m", "insightseg"], help="what to time"
    )
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and scratch files are cleaned up

    with tempfile.TemporaryDirectory(prefix="insightseg-speed-") as scratch:
        names = given.sets or sorted(path.parent.name for path in given.datasets.glob("*/teach.json"))
        sets = [ImageSet(given.datasets.resolve() / name) for name in names]
        home = (given.home or Path(scratch, "home")).resolve()
        rig = Rig(
            sets, given.peer.resolve(), home, Path(scratch), given.count, given.batch, given.vectors, given.command
        )
        hardware = f"{table.processor()}, {_cores()} cores{f', {rig.python(_NAME_CARD)}' if rig.on_gpu else ''}"
        print(f"{hardware}. InsightSeg: {rig.runtime[1]}. Plain: transformers, float32.\n")
        table.print_head()
        for name in given.rows:
            for row in ROWS[name](rig):
                table.print_row(row)


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


if __name__ == "__main__":
    main()
