"""Which images are judged together, and which ones the judges learn from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

FOLDS = 5
MOST_TEACHERS = 100
"""Images whose pixels are learned. Their samples take 1.4 MB each."""


def deal_folds(labels_of: Mapping[str, Collection[str]], rng: np.random.Generator) -> dict[str, int]:
    """A fold for each image, by digest. Those with a rare label are dealt in a row, so that they fall apart."""
    counts = Counter(label for labels in labels_of.values() for label in labels)

    def rarest(digest: str) -> tuple[int, str]:
        return min(((counts[label], label) for label in labels_of[digest]), default=(0, ""))

    return {digest: number % FOLDS for number, digest in enumerate(sorted(_shuffled(labels_of, rng), key=rarest))}


def choose_teachers(labels_of: Mapping[str, Collection[str]], rng: np.random.Generator) -> set[str]:
    """Labels take turns, and so does having none."""
    seen: Counter[str] = Counter()
    turns = {}
    for digest in _shuffled(labels_of, rng):
        labels = labels_of[digest] or ("",)
        turns[digest] = min(seen[label] for label in labels)
        seen.update(labels)
    return set(sorted(turns, key=turns.__getitem__)[:MOST_TEACHERS])


def _shuffled(digests: Collection[str], rng: np.random.Generator) -> list[str]:
    """Whatever order they came in."""
    ordered = sorted(digests)
    return [ordered[index] for index in rng.permutation(len(ordered))]
