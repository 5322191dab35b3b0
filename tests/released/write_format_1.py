"""Writes `format_1/` with the release at commit eeb43e9, on stand-in models.

In a checkout of that commit: `PYTHONPATH=.:backend python PATH/TO/write_format_1.py`.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.files.support import coco, write
from tests.support.fakes import BLUE, GREEN, PINK, RED, draw

OUT = Path(__file__).resolve().parent / "format_1"
BOXES = {RED: (5, 5, 35, 55), PINK: (45, 5, 75, 55), BLUE: (85, 5, 120, 40), GREEN: (20, 65, 70, 90)}
LABELS = "Person,Car,Weed"


def scene(seed):
    return draw(*BOXES.items(), seed=seed)


def run(*arguments):
    command = [sys.executable, "-m", "tests.support.fake_cli", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main():
    """The team leaves out the pink person and the car, and adds a weed. Then it retires the insight about the car."""
    names = [write(f"teach/{seed}.png", scene(seed)).name for seed in range(6)]
    labels = coco(names, [BOXES[RED], BOXES[GREEN]])
    labels["categories"] = [{"id": number, "name": name} for number, name in enumerate(LABELS.split(","), 1)]
    for weed in labels["annotations"][1::2]:
        weed["category_id"] = 3
    run("learn", "teach", write("teach.json", labels))
    ids = {insight["label"]: insight["id"] for insight in json.loads(run("insights", "list", "--json"))}
    run("insights", "edit", ids["Person"], "Leave out people in pink.")
    run("insights", "retire", ids["Car"])

    write(OUT / "new.png", scene(100))
    write("new/new.png", scene(100))
    run("label", "new", "--labels", LABELS, "--out", "new.json")
    write(OUT / "new.json", Path("new.json").read_bytes())
    write(OUT / "insights.json", run("insights", "list", "--json").encode())
    run("insights", "export", "export.zip")
    run("backup", "backup.db")
    for name in ("export.zip", "backup.db"):
        write(OUT / f"{name}.gz", gzip.compress(Path(name).read_bytes(), mtime=0))


if __name__ == "__main__":
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, (".", "backend")))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["INSIGHTSEG_HOME"] = str(Path(folder, "home"))
        main()
