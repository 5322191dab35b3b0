"""The strokes of the brush and the eraser. A draft lists them as `touches`, and its RLE is the mask before them."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insightseg.label_studio.shapes import to_pixels
from insightseg_core.data.masks import Mask


def with_strokes(mask: Mask, touches: Iterable[Mapping[str, Any]]) -> Mask:
    """A stroke is a line with round ends, through points in percent. Its width is in percent of the image's."""
    pixels = mask.dense()
    for touch in touches:
        points = to_pixels(np.reshape(touch["relativePoints"], (-1, 2)), mask.shape)
        radius = float(to_pixels([(touch["relativeStrokeWidth"], 0)], mask.shape)[0, 0]) / 2
        for start, end in pairwise(points):
            _paint(pixels, start, end, radius, touch.get("type") != "eraser")
    return Mask.from_dense(pixels)


def _paint(
    pixels: NDArray[np.bool_], start: NDArray[np.float64], end: NDArray[np.float64], radius: float, value: bool
) -> None:
    """Set the pixels whose centres are within `radius` of a segment. OpenCV would round the width to whole pixels."""
    left, top = np.floor(np.minimum(start, end) - radius).clip(0, pixels.shape[::-1]).astype(int)
    right, bottom = np.ceil(np.maximum(start, end) + radius).clip(0, pixels.shape[::-1]).astype(int)
    x, y = np.arange(left, right) + 0.5 - start[0], np.arange(top, bottom)[:, None] + 0.5 - start[1]
    dx, dy = end - start
    along = ((x * dx + y * dy) / (dx**2 + dy**2 or 1)).clip(0, 1)
    pixels[top:bottom, left:right][np.hypot(x - along * dx, y - along * dy) <= radius] = value
