"""Spoil 5% of each set's regions, audit it, and print the share of them in the first tenth of the list.

python -m benchmarks.audit ../shared/datasets/carparts ../shared/datasets/field --halves teach,test --trials 5
"""

import argparse
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.audit.trial import KINDS, outcomes, read_halves, regions_of, run_audit, spoil


def share(results):
    return f"{sum(it.found for it in results)}/{len(results)}" if results else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path, help="folders, each with HALF/ and HALF.json")
    parser.add_argument("--halves", default="test", help="audited together: teach, test or teach,test")
    parser.add_argument("--trials", type=int, default=5, help="each spoils other regions")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    headings = ["Set", "Images", "Regions", "Found", *(kind.capitalize() for kind in KINDS), "Kind right", "Seconds"]
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for folder in arguments.sets:
        original, results, times = read_halves(folder, arguments.halves.split(",")), [], []
        for trial in range(arguments.trials):
            document, spoils = spoil(original, np.random.default_rng([arguments.seed, trial]))
            rows, seconds = run_audit(folder, document)
            results += outcomes(rows, spoils)
            times.append(seconds)
        found = sum(it.found for it in results)
        cells = [
            f"`{folder.name}`",
            len(original["images"]),
            len(regions_of(original)),
            f"{found / max(len(results), 1):.0%} ({share(results)})",
            *(share([it for it in results if it.kind == kind]) for kind in KINDS),
            f"{sum(it.named for it in results) / max(found, 1):.0%}",
            round(median(times)),
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
