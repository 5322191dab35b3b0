"""Finding the other objects in an image that look like a few examples, with no memory.

Pixels are scored by their patch features and colour, from 0 for the examples' surroundings to 1 for the examples. The
pixels that score high are cut into candidates of about the examples' size, and the segmenter outlines each.
"""

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.feature import peak_local_max
from skimage.segmentation import watershed

from insightseg_core.data.arrays import Floats, unit
from insightseg_core.data.clicking import Segment, depth, middle
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region

_SURROUNDINGS = 1.5  # times an example's radius: how far around it the background is sampled
_ALIKE = 0.5  # the score halfway between the surroundings and the examples
_COLOUR_WEIGHT = 0.8  # at most, where colour alone tells the examples from their surroundings
_SIZE_RATIO = 6.0  # by which an object's area may differ from the nearest example's
_SPACING = 1.0  # times an example's radius: two objects' middles are no closer
_LEAST_DEPTH = 0.6  # of an example's radius: a blob is cut in two only between parts this thick
_TAKEN = 0.3  # of an object under other regions, past which it is one of them
_MOST_PROMPTS = 150  # each takes a tenth of a second on a CPU; asking again finds more
_LEAST_COSINE = 0.7  # of an object's patches with the examples', so that colour alone finds nothing


def find_alike(
    picture: Picture,
    patches: Floats,
    examples: Sequence[Region],
    present: Sequence[Region],
    within: Mask,
    segment: Segment,
) -> Iterator[Region]:
    """Objects that are mostly `within` an area and not among the `present` regions, likeliest first.

    `patches` is rows x columns x depth, covering the picture. The examples have one label.
    """
    shape, label = picture.working_shape, examples[0].label
    # A much larger region of another label is what the objects lie on.
    largest = _SIZE_RATIO * max(example.mask.area for example in examples)
    taken = Mask.union(picture.shape, (r.mask for r in present if r.label == label or r.mask.area <= largest))
    masks = [example.mask.resized(shape) for example in examples]
    radius = math.sqrt(float(np.median([mask.area for mask in masks])) / math.pi)
    inside, known = Mask.union(shape, masks).dense(), taken.resized(shape).dense()
    outside = np.asarray(cv2.distanceTransform((~inside).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5))
    around = (outside > 1) & (outside < 2 + _SURROUNDINGS * radius) & ~known
    if not around.any():
        return
    cosines = _cosines(patches, inside)
    colours, weight = _colour_scores(picture.pixels, inside, around)
    scores = (1 - weight) * _rescaled(cosines, inside, around) + weight * colours

    def mean(values: Floats, mask: Mask) -> float:
        left, top, right, bottom = mask.xyxy
        return float(values[top:bottom, left:right][mask.pixels].mean())

    def is_alike(mask: Mask) -> bool:
        sized = any(1 / _SIZE_RATIO <= mask.area / example.area <= _SIZE_RATIO for example in masks)
        return sized and mean(scores, mask) >= _ALIKE and mean(cosines, mask) >= _LEAST_COSINE

    area = within.resized(shape)
    blobs = _cut((scores > _ALIKE) & ~known, radius)
    candidates = [blob for blob in blobs if 2 * blob.overlap(area) > blob.area and is_alike(blob)]
    for candidate in sorted(candidates, key=lambda blob: -mean(scores, blob))[:_MOST_PROMPTS]:
        rough = candidate.resized(picture.shape)
        if 2 * rough.overlap(taken) > rough.area:
            continue
        found = segment(label, rough.xyxy, (middle(rough),))
        if found and found.overlap(taken) <= _TAKEN * found.area and is_alike(small := found.resized(shape)):
            yield Region(label, found - taken, min(mean(scores, small), 1.0))
            taken |= found


def _cosines(patches: Floats, inside: NDArray[np.bool_]) -> Floats:
    """At each pixel, the cosine of its patch with the examples' mean patch."""
    cover = cv2.resize(inside.astype(np.float32), patches.shape[1::-1], interpolation=cv2.INTER_AREA)
    vectors = unit(patches)
    cosines = vectors @ unit(np.tensordot(cover**2, vectors, 2))
    return np.asarray(cv2.resize(cosines, inside.shape[::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def _colour_scores(
    pixels: NDArray[np.uint8], inside: NDArray[np.bool_], around: NDArray[np.bool_]
) -> tuple[Floats, float]:
    """From how much nearer each colour is to the examples' than to their surroundings'; and the weight of that."""
    lab = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB).astype(np.float32), (0, 0), 1)
    near, far = (np.linalg.norm(lab - np.median(lab[part], axis=0), axis=2) for part in (inside, around))
    scores = _rescaled(far / np.maximum(near + far, 1), inside, around)
    separation = float((scores[inside] > _ALIKE).mean() - (scores[around] > _ALIKE).mean())
    return scores, _COLOUR_WEIGHT * max(separation, 0)


def _rescaled(values: Floats, inside: NDArray[np.bool_], around: NDArray[np.bool_]) -> Floats:
    """So that the median is 0 around the examples and 1 in them. All 0 if the examples do not stand out."""
    low, high = np.median(values[around]), np.median(values[inside])
    return np.asarray((values - low) / (high - low), np.float32) if high > low else np.zeros_like(values)


def _cut(pixels: NDArray[np.bool_], radius: float) -> Iterator[Mask]:
    """Connected pieces, with those that hold several objects of this radius cut at their waists."""
    spacing = max(round(_SPACING * radius), 1)
    for piece in Mask.from_dense(pixels).pieces():
        depths = depth(piece)
        peaks = peak_local_max(depths, spacing, threshold_abs=_LEAST_DEPTH * radius, exclude_border=False)
        if len(peaks) < 2:
            yield piece
            continue
        markers = np.zeros(depths.shape, np.int32)
        markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
        basins = watershed(-depths, markers, mask=piece.pixels)
        for index in range(1, len(peaks) + 1):
            yield Mask.from_crop(piece.shape, piece.top, piece.left, basins == index)
