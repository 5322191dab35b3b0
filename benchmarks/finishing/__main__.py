import argparse
from contextlib import closing
from pathlib import Path

from benchmarks.accuracy.trial import Trial
from benchmarks.finishing import checking, ordering
from benchmarks.speed.rig import ImageSet, say
from benchmarks.speed.table import print_by_set
from insightseg.assembly import build_engine
from insightseg.settings import Settings
from insightseg_core.memory.memory import Memory

ROWS = {"score": checking.score_and_bound, "live": checking.live, "order": ordering.gains}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.finishing", description="Measure the score and `accept`.")
    parser.add_argument("datasets", type=Path, help="holds a folder for each set, with teach and test parts")
    parser.add_argument("homes", type=Path, help="gets a home for each set, whose memory `default` is taught once")
    parser.add_argument("--rows", nargs="+", choices=list(ROWS), default=["score"])
    parser.add_argument("--sets", nargs="+", help="all, if left out")
    given = parser.parse_args()
    given.sets = given.sets or sorted(path.parent.name for path in given.datasets.glob("*/teach.json"))

    table: dict[str, dict[str, str]] = {}
    for name in given.sets:
        settings = Settings.load(home=given.homes / name, vlm="")
        with closing(settings.open_database()) as database:
            trial = Trial(ImageSet(given.datasets / name), build_engine(settings, database), database)
            taught = Memory(database)
            if not taught.origins():
                trial.adapted(trial.learn(taught, trial.teach))
            for row in given.rows:
                for title, cell in ROWS[row](trial, taught).items():
                    say(f"{name}: {title}: {cell}")
                    table.setdefault(title, {})[name] = cell
    print_by_set(table, given.sets)


if __name__ == "__main__":
    main()
