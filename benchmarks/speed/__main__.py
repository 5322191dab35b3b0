import argparse
import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import annotating, first_pass, scale, table
from benchmarks.speed.rig import PLAIN_PIPELINE, ImageSet, Rig

ROWS = {
    "label": first_pass.label,
    "predict": first_pass.predict,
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
_CHECK = "from insightseg.settings import Settings; print(Settings.load().perception().check())"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description="Time every interface.")
    parser.add_argument(
        "datasets", type=Path, help="holds a folder for each set: teach/, teach.json, test/, guidelines.md"
    )
    parser.add_argument(
        "peer", type=Path, nargs="?", default=PLAIN_PIPELINE, help="a script to use in place of plain.py"
    )
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument(
        "--sets",
        nargs="+",
        default=["streets", "outfits", "everyday", "field"],
        help="all are used for first passes, and the first for the other rows",
    )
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
        sets = [ImageSet(given.datasets.resolve() / name) for name in given.sets]
        home = (given.home or Path(scratch, "home")).resolve()
        rig = Rig(
            sets, given.peer.resolve(), home, Path(scratch), given.count, given.batch, given.vectors, given.command
        )
        runtime = rig.python(["-c", _CHECK])
        rig.database_url(sets[0])
        for images in sets[1:] if {"label", "predict"} & set(given.rows) else ():
            rig.database_url(images)

        print(f"{table.processor()}, {_cores()} cores. InsightSeg: {runtime}. Plain: transformers, float32.\n")
        table.print_head()
        for name in given.rows:
            for row in ROWS[name](rig):
                table.print_row(row)


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


if __name__ == "__main__":
    main()
