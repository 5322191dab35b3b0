"""How often each label's predictions needed no edit."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy.special import betaincinv

from insightseg_core.data.policy import label_key
from insightseg_core.data.work import LabelWork

LATELY = 100
"""The images that count for a label: the latest in which it was predicted or submitted."""

_TAIL = 0.025  # on each side of a 95% interval


@dataclass(frozen=True)
class Readiness:
    label: str
    images: int
    untouched: int
    """The images in which the label needed no edit."""
    low: float
    high: float
    """With `low`, the exact (Clopper-Pearson) 95% interval of their share."""
    objects: int
    found: int
    """Those of the submitted `objects` that a predicted region matched."""


def readiness(images: Iterable[Sequence[LabelWork]]) -> list[Readiness]:
    """From the work on each image, oldest first. The label that is least surely ready comes first."""
    by_label: defaultdict[str, list[LabelWork]] = defaultdict(list)
    for image in images:
        for work in image:
            by_label[label_key(work.label)].append(work)
    return sorted((_of_label(own[-LATELY:]) for own in by_label.values()), key=lambda it: (it.low, it.label))


def upper_bound(count: int, total: int, tail: float) -> float:
    """The share above which so low a count has a chance of less than `tail`."""
    return 1.0 if count == total else float(betaincinv(count + 1, total - count, 1 - tail))


def _of_label(work: Sequence[LabelWork]) -> Readiness:
    images, untouched = len(work), sum(not it.edits for it in work)
    low, high = 1 - upper_bound(images - untouched, images, _TAIL), upper_bound(untouched, images, _TAIL)
    objects = sum(it.objects for it in work)
    return Readiness(work[-1].label, images, untouched, low, high, objects, objects - sum(it.drawn for it in work))
