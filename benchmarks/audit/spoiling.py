"""Mistakes of the four kinds, made on whole masks. It shares no code with the audit's own decoys."""

import math

import numpy as np
from scipy import ndimage
from skimage.draw import ellipse, polygon2mask
from skimage.measure import approximate_polygon, find_contours

LOOSE_IOU = (0.5, 0.75)
"""A loose outline is the mildest of its style whose IoU with the true one is below a number drawn from this range."""

STRAY_TRIES = 30
STRAY_OVERLAP = 0.1


def grown(mask, rng):
    distance = ndimage.distance_transform_edt(~mask)
    return (distance <= reach for reach in _reaches(mask))


def shrunk(mask, rng):
    depth = ndimage.distance_transform_edt(mask)
    return (depth > reach for reach in _reaches(mask))


def shifted(mask, rng):
    angle = rng.uniform(0, 2 * math.pi)
    return (_moved(mask, round(reach * math.sin(angle)), round(reach * math.cos(angle))) for reach in _reaches(mask))


def coarse(mask, rng):
    """A polygon of a few careless clicks."""
    contour = max(find_contours(np.pad(mask, 1)), key=len) - 1
    for reach in _reaches(mask):
        corners = approximate_polygon(contour, reach / 2)
        yield polygon2mask(mask.shape, corners + rng.normal(0, reach / 2, corners.shape))


def boxed(mask, rng):
    box = np.zeros_like(mask)
    box[ndimage.find_objects(mask.astype(np.uint8))[0]] = True
    yield box


LOOSE_STYLES = (grown, shrunk, shifted, coarse, boxed)


def loosened(mask, style, rng):
    """None if this style cannot make the mask wrong enough, as a box cannot for a square."""
    most = rng.uniform(*LOOSE_IOU)
    for loose in style(mask, rng):
        if (loose & mask).sum() < most * (loose | mask).sum():
            return loose if (loose & mask).any() else None
    return None


def stray(mask, taken, rng):
    """The mask's shape, or an ellipse of its area, where it lies least on what is `taken`."""
    rows, columns = ndimage.find_objects(mask.astype(np.uint8))[0]
    if rng.random() < 0.5:
        radius, stretch = math.sqrt(mask.sum() / math.pi) + 0.5, rng.uniform(0.7, 1.4)
        centre = (rows.start + rows.stop) // 2, (columns.start + columns.stop) // 2
        mask = np.zeros_like(mask)
        mask[ellipse(*centre, radius * stretch, radius / stretch, mask.shape)] = True
    tried = []
    for _ in range(STRAY_TRIES):
        down, across = (
            rng.integers(-span.start, side - span.stop + 1)
            for span, side in zip((rows, columns), mask.shape, strict=True)
        )
        if (moved := _moved(mask, down, across)).any():
            tried.append((taken[moved].mean(), moved))
            if tried[-1][0] <= STRAY_OVERLAP:
                break
    return min(tried, key=lambda pair: pair[0])[1]


def _reaches(mask):
    return np.unique(np.geomspace(1, math.sqrt(mask.sum()) + 1, 24).round())


def _moved(mask, down, across):
    moved, (rows, columns) = np.zeros_like(mask), np.nonzero(mask)
    rows, columns = rows + down, columns + across
    inside = (rows >= 0) & (rows < mask.shape[0]) & (columns >= 0) & (columns < mask.shape[1])
    moved[rows[inside], columns[inside]] = True
    return moved
