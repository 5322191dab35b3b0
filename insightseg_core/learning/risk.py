"""The edits that a prediction is expected to need, from how unsure the models were of it.

The weights are those of a Poisson regression on held-out images of six kinds, rounded; see docs/accept.md.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.data.scoring import count_blobs
from insightseg_core.learning.training import EpisodeEvidence
from insightseg_core.models.outlines import Outline

UNTAUGHT = 99.0
"""For a label that no detector knows and no annotator has been asked for: more than any usable prediction has."""

_UNSURE_LOGIT = 1.0  # of the segmenter, on either side of 0
_UNSURE_CHANCE = 0.35  # of the pixel classifier: from here to 1 minus this

# Edits for each unit of:
_CANDIDATE = 0.3  # the chance that a detector's candidate was misjudged
_INSTABILITY = 1.1  # the share of the segmenter's mask that is unsure
_UNSURE_BLOB = 0.16  # solid parts of it that are unsure
_UNSURE_SIDE = 14.0  # the root of the share of the image of which the pixel classifier is unsure
_SIDE = 0.9  # the root of the share of the image that a region covers


def detector_risk(misjudged: float, outlines: Iterable[Outline]) -> float:
    """`misjudged` is the number of candidates that are expected to be wrongly kept or dropped."""
    risk = _CANDIDATE * misjudged
    for outline in outlines:
        unsure = Mask.from_crop(outline.shape, *outline.xyxy[1::-1], np.abs(outline.logits) < _UNSURE_LOGIT)
        possible = max(int(np.count_nonzero(outline.logits > -_UNSURE_LOGIT)), 1)
        risk += _INSTABILITY * unsure.area / possible + _UNSURE_BLOB * count_blobs(unsure)
    return risk


def pixel_risk(target: NDArray[np.uint16], chance: NDArray[np.uint8]) -> float:
    """From the maps of `classifier.classify`."""
    unsure = np.where(target > 0, chance < 255 * (1 - _UNSURE_CHANCE), chance > 255 * _UNSURE_CHANCE)
    return _UNSURE_SIDE * math.sqrt(unsure.mean())


def size_risk(regions: Iterable[Region]) -> float:
    """A larger region has more room for a wrong part."""
    return _SIDE * sum(math.sqrt(region.mask.area / math.prod(region.mask.shape)) for region in regions)


def absence_risk(episodes: Sequence[EpisodeEvidence], label: str, iou: float) -> float:
    """The objects expected in an image where a source with this held-out IoU finds none of a label."""
    if not episodes:
        return UNTAUGHT
    # A large image may be predicted in tiles, of which its count of objects says little.
    counts = [1 if it.regions.extents else count for it in episodes if (count := len(it.truth(label)))]
    present = (len(counts) + 1) / (len(episodes) + 2)
    overlooked = present * (1 - min(iou, 1)) ** 2
    return overlooked / (overlooked + 1 - present) * float(np.mean(counts or [1]))
