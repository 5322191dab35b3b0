"""Whether choosing the next images by doubt or by variety teaches more than choosing them at random."""

import random
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from benchmarks.accuracy.trial import Trial
from insightseg_core.data.arrays import Floats
from insightseg_core.memory.memory import Memory

_FIRST, _CHOSEN = 3, 4  # images that are learned before the choice, and that are chosen
_STARTS, _DRAWS = 2, 2  # random first images, and random choices after each
_SCORED = 15  # test images


def gains(trial: Trial, taught: Memory) -> dict[str, str]:
    """In gIoU, without adapters."""
    rng, scored = random.Random(0), random.Random(0).sample(trial.test, _SCORED)
    vectors = np.stack([trial.engine.perception.grid(picture).cls for picture, _ in trial.teach])
    likeness, everything = vectors @ vectors.T, range(len(trial.teach))
    gious: dict[str, list[float]] = {}

    def learned(images: Sequence[int]) -> Memory:
        return trial.learn(trial.new_memory(), [trial.teach[index] for index in images])

    for _ in range(_STARTS):
        first = rng.sample(everything, _FIRST)
        pool = [index for index in everything if index not in first]
        risks = np.zeros(len(everything), np.float32)
        risks[pool] = [it.risk for it in trial.predict(learned(first), [trial.teach[index] for index in pool])]
        choices = [
            *(("Random", rng.sample(pool, _CHOSEN)) for _ in range(_DRAWS)),
            ("Doubt", sorted(pool, key=lambda index: -risks[index])[:_CHOSEN]),
            ("Variety", _covering(likeness, np.ones_like(risks), first)),
            ("Both", _covering(likeness, risks, first)),
        ]
        for name, chosen in choices:
            gious.setdefault(name, []).append(trial.figures(learned([*first, *chosen]), scored)["giou"])
    base = fmean(gious.pop("Random"))
    return {"Random: gIoU": f"{base:.1f}", **{name: f"{fmean(own) - base:+.1f}" for name, own in gious.items()}}


def _covering(likeness: Floats, weights: Floats, first: Sequence[int]) -> list[int]:
    """Greedily, the images that most raise every image's weighted likeness to its nearest learned one."""
    chosen = list(first)
    for _ in range(_CHOSEN):
        covered = np.maximum(likeness, likeness[chosen].max(axis=0)) @ weights
        covered[chosen] = -np.inf
        chosen.append(int(covered.argmax()))
    return chosen[len(first) :]
