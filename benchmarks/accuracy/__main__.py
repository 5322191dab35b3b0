import argparse
import tempfile
from pathlib import Path

from benchmarks.accuracy import conditions
from benchmarks.accuracy.insights import insights
from benchmarks.accuracy.trial import Trial
from benchmarks.speed.rig import PLAIN_PIPELINE, ImageSet, say
from benchmarks.speed.table import print_by_set
from insightseg.assembly import build_engine
from insightseg.settings import Settings
from insightseg_core.memory.database import Database

ROWS = {
    "actions": conditions.actions,
    "early": conditions.early,
    "insights": insights,
    "taught": conditions.taught,
    "flip": conditions.flipped,
    "bounded": conditions.bounded,
    "ceiling": conditions.ceiling,
    "cross-validation": conditions.cross_validated,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.accuracy", description="Score memory and the plain pipeline."
    )
    parser.add_argument("datasets", type=Path, help="holds a folder for each set, with teach and test parts")
    parser.add_argument(
        "peer", type=Path, nargs="?", default=PLAIN_PIPELINE, help="a script to use in place of plain.py"
    )
    parser.add_argument("--rows", nargs="+", choices=["peer", *ROWS], default=["actions"])
    parser.add_argument("--sets", nargs="+", help="all, if left out")
    parser.add_argument("--home", type=Path, help="keeps converted models, cached features and the peer's answers")
    given = parser.parse_args()
    given.sets = given.sets or sorted(path.parent.name for path in given.datasets.glob("*/teach.json"))

    table: dict[str, dict[str, str]] = {}
    for name in given.sets:
        with tempfile.TemporaryDirectory(prefix="insightseg-accuracy-") as scratch:
            home = given.home or Path(scratch)
            database = Database.in_folder(Path(scratch))
            engine = build_engine(Settings.load(home=home, vlm=""), database)
            trial = Trial(ImageSet(given.datasets / name), engine, database)
            for row in given.rows:
                if row == "peer":
                    figures = trial.peer(given.peer, home / f"peer-{name}.json")
                    cells = {"Plain pipeline: gIoU / edits": conditions.cell(figures)}
                else:
                    cells = ROWS[row](trial)
                for title, cell in cells.items():
                    say(f"{name}: {title}: {cell}")
                    table.setdefault(title, {})[name] = cell
    print_by_set(table, given.sets)


if __name__ == "__main__":
    main()
