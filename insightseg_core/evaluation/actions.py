"""An annotator's work in actions: deleting each predicted region that is not good enough, and clicking on the rest."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from insightseg_core.data.clicking import Point, next_click
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.data.work import GOOD_IOU, review

MOST_CLICKS = 8

_MOST_CLICKED = 3  # objects of an image, which stand for all that need clicks

Click = Callable[[str, Sequence[Point]], Mask]
"""The smart tool's answer to a label and some points."""


def ious_by_click(click: Click, true: Region) -> Iterator[float]:
    """After each click, which goes to the middle of the largest error, until the mask is good or the clicks run out."""
    points: list[Point] = []
    guess = Mask.empty(true.mask.shape)
    while guess.iou(true.mask) < GOOD_IOU and len(points) < MOST_CLICKS:
        points.append(next_click(true.mask, guess))
        guess = click(true.label, points)
        yield guess.iou(true.mask)


def clicks_for(click: Click, true: Region) -> int:
    return len(list(ious_by_click(click, true)))


def count_actions(
    clicks_needed: Callable[[Region], int],
    truth: Sequence[Region],
    predicted: Sequence[Region],
    ignored: Sequence[Region] = (),
) -> float:
    """An estimate for one image, from clicks on a few of its objects. A box is drawn in one action."""
    missed, deletions = review([it for it in truth if it.mask], predicted, ignored)
    sample = [missed[index] for index in islice(np.random.default_rng(0).permutation(len(missed)), _MOST_CLICKED)]
    clicks = [1 if region.box_only else clicks_needed(region) for region in sample]
    return deletions + (len(missed) * float(np.mean(clicks)) if clicks else 0)
