"""The score against the edits that were needed, and `accept` against the truth."""

import random
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from scipy.stats import spearmanr

from benchmarks.accuracy.trial import Trial
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.scoring import count_edits
from insightseg_core.evaluation.acceptance import Checked, find_limit
from insightseg_core.memory.memory import Memory

_BOUNDS = (0.05, 0.2, 0.4)
_RECORD, _PROJECTS = 500, 1000
_LIVE_BOUNDS = (0.05, 0.3, 0.5)


def score_and_bound(trial: Trial, taught: Memory) -> dict[str, str]:
    predictions = trial.predict(taught)
    pairs = zip(predictions, trial.test, strict=True)
    edits = [count_edits(it.shape, it.regions, truth.regions, truth.ignored) for it, (_, truth) in pairs]
    risks = [it.risk or 0 for it in predictions]
    population = [Checked(risk, count > 0) for risk, count in zip(risks, edits, strict=True)]
    return {
        "Spearman of score and edits": f"{spearmanr([it.score for it in predictions], edits)[0]:.2f}",
        "Edits expected, and needed": f"{fmean(risks):.1f}, {fmean(edits):.1f}",
        "Images that need an edit": f"{fmean(it.wrong for it in population):.0%}",
        **{f"At {bound:.0%}: accepted, wrong, bound broken": _projects(population, bound) for bound in _BOUNDS},
    }


def live(trial: Trial, taught: Memory) -> dict[str, str]:
    """A project that starts empty and meets every image once. Each is judged by the record of those before it."""
    memory, images = trial.new_memory(), [*trial.teach, *trial.test]
    record, expected, made = list[Checked](), list[float](), list[float]()
    for position, (picture, truth) in enumerate(random.Random(0).sample(images, len(images))):
        served = trial.engine.predict(picture, trial.policy, memory)
        made.append(count_edits(served.shape, served.regions, truth.regions, truth.ignored))
        expected.append(1 / served.score - 1)
        record.append(Checked(served.risk or 0, made[-1] > 0))
        origin = Origin(str(position), position)
        trial.engine.learn(Submission(origin, picture, trial.policy, truth.regions, served, truth.ignored), memory)
    half = len(images) // 2
    rows = {"Second half: edits expected, and needed": f"{fmean(expected[half:]):.1f}, {fmean(made[half:]):.1f}"}
    for bound in _LIVE_BOUNDS:
        limits = (find_limit(record[:position], bound) for position in range(len(record)))
        wrong = [it.wrong for it, limit in zip(record, limits, strict=True) if limit and it.risk <= limit.risk]
        rows[f"At {bound:.0%}: wrong of accepted"] = f"{sum(wrong)} of {len(wrong)}" if wrong else "none"
    return rows


def _projects(population: Sequence[Checked], bound: float) -> str:
    """Each project's record is drawn from the population, so the true share of wrong images in a limit is known."""
    rng, accepted = random.Random(0), []
    for _ in range(_PROJECTS):
        limit = find_limit(rng.choices(population, k=_RECORD), bound)
        accepted.append([it.wrong for it in population if limit and it.risk <= limit.risk])
    if not any(accepted):
        return "none"
    broken = fmean(bool(wrong) and fmean(wrong) > bound for wrong in accepted)
    share, wrong = fmean(map(len, accepted)) / len(population), np.concatenate(accepted).mean()
    return f"{share:.1%}, {wrong:.0%}, {broken:.1%}"
