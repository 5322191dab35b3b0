"""Whether insights are few, and whether retiring those that a prediction names undoes their work."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.accuracy.trial import Trial
from insightseg_core.data.boxes import areas, ious, overlaps, stack
from insightseg_core.data.insights import InsightState
from insightseg_core.data.regions import Prediction, Region, Suppression
from insightseg_core.learning.sources import ADDS
from insightseg_core.memory.memory import Memory

_MOST_IMAGES = 8  # that are predicted again for each set of insights
_SAME, _SAME_BOX = 0.5, 0.9  # IoU: of two masks of one object, and of one box with itself


def insights(trial: Trial) -> dict[str, str]:
    """Without adapters, which any retirement puts out of use."""
    return of_memory(trial, trial.learn(trial.new_memory(), trial.teach))


def of_memory(trial: Trial, memory: Memory) -> dict[str, str]:
    every, predictions = memory.snapshot().insights, trial.predict(memory)
    active = Counter(insight.label for insight in every if insight.state is InsightState.ACTIVE)
    checks: defaultdict[frozenset[str], list[tuple[int, Callable[[Prediction], bool]]]] = defaultdict(list)
    for number, prediction in enumerate(predictions):
        for gone in (it for it in prediction.suppressed if it.insights):
            checks[frozenset(gone.insights)].append((number, partial(_is_back, gone)))
        for region in prediction.regions:
            if any(it.id in region.insights and it.corrects(region.label, ADDS) for it in every):
                checks[frozenset(region.insights)].append((number, partial(_is_gone, region)))
    undone = []
    for named, own in checks.items():
        predict, pictures = trial.engine.predictor(memory, trial.policy, named), [it for it, _ in trial.test]
        after = {it: predict(pictures[it]).resized(pictures[it].shape) for it in list(dict(own))[:_MOST_IMAGES]}
        undone += [check(after[number]) for number, check in own if number in after]
    return {
        "gIoU without adapters": f"{trial.score([it.regions for it in predictions])['giou']:.1f}",
        "Active insights (most for a label)": f"{active.total()} ({max(active.values(), default=0)})",
        "Suppressions and finds that retiring their insights undoes": f"{sum(undone)} of {len(undone)}",
    }


def _is_back(gone: Suppression, after: Prediction) -> bool:
    """It is served, or else a region that lies on it is, to which it gives way as a duplicate."""
    box = stack([gone.xyxy])
    still, served = (
        stack(xyxy for label, xyxy in each if label == gone.label)
        for each in (
            [(it.label, it.xyxy) for it in after.suppressed],
            [(it.label, it.mask.xyxy) for it in after.regions],
        )
    )
    covered = overlaps(box, served)[0] >= _SAME * np.minimum(areas(box), areas(served))
    return bool(covered.any() and ious(box, still).max(initial=0) < _SAME_BOX)


def _is_gone(found: Region, after: Prediction) -> bool:
    return all(it.label != found.label or it.mask.iou(found.mask) < _SAME for it in after.regions)
