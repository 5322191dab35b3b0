"""Clicks on masks: where they lie, and where an annotator would put the next one."""

from collections.abc import Callable

import cv2
import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.masks import Box, Mask

Point = tuple[float, float, bool]
"""x and y in pixels, and whether the object is there."""

ANY_LABEL = ""
"""For an object of one of the project's labels, where the annotator has yet to say which."""

Segment = Callable[[str | None, Box | None, tuple[Point, ...]], Mask]
"""The object of a label, or with None anything at all, in a box and at points, in the full-size picture."""


def lies_on(point: Point, mask: Mask) -> bool:
    x, y = min(max(int(point[0]), 0), mask.shape[1] - 1), min(max(int(point[1]), 0), mask.shape[0] - 1)
    return bool(mask.window((x, y, x + 1, y + 1)).any())


def depth(mask: Mask) -> Floats:
    """For each of `mask.pixels`, the distance in pixels to the nearest one outside the mask."""
    padded = np.pad(mask.pixels, 1).view(np.uint8)
    return np.asarray(cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[1:-1, 1:-1], np.float32)


def middle(mask: Mask) -> Point:
    """The point that lies deepest in a mask."""
    row, column = np.unravel_index(depth(mask).argmax(), mask.pixels.shape)
    return mask.left + int(column) + 0.5, mask.top + int(row) + 0.5, True


def next_click(true: Mask, guess: Mask) -> Point:
    """The point that lies deepest in an error. The masks must differ."""
    missing, extra = true - guess, guess - true
    inside = bool(depth(missing).max(initial=0) >= depth(extra).max(initial=0))
    return *middle(missing if inside else extra)[:2], inside
