"""What is checked of an image's shapes, whichever format they came in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.polygons import Vertices
from insightseg_core.errors import InputError, LimitError

MAX_OUTLINE = 5_000_000  # pixels along the polygons of one region; rasterising costs about 100 bytes for each
MAX_BOX_PIXELS = 2 * 10**9  # in the boxes of one image's regions together, each of which costs a byte


def check_shape(what: str, claimed: Shape, shape: Shape) -> None:
    if claimed != shape:
        turned = (
            "; labels must be drawn on the image as its EXIF orientation shows it" if claimed == shape[::-1] else ""
        )
        raise InputError(f"{what} for {claimed[1]}x{claimed[0]} pixels, but the image is {shape[1]}x{shape[0]}{turned}")


def check_outline(polygons: Iterable[Vertices]) -> None:
    if sum(np.abs(points - np.roll(points, 1, axis=0)).max(axis=1).sum() for points in polygons) > MAX_OUTLINE:
        raise LimitError(f"its outline is longer than {MAX_OUTLINE:,} pixels")


def check_placed(xyxy: Sequence[float], shape: Shape, format_name: str) -> None:
    """Such a region would vanish, and its object be learned as background."""
    left, top, right, bottom = xyxy
    if left > shape[1] or top > shape[0] or right < 0 or bottom < 0:
        raise InputError(f"it lies outside the image of {shape[1]}x{shape[0]} pixels")
    if min(left, top) >= 0 and 0 < max(right, bottom) <= 1 and right > left and bottom > top:
        raise InputError(f"its coordinates are fractions of the image; {format_name}'s are pixels")


def check_box_pixels(pixels: int) -> None:
    if pixels > MAX_BOX_PIXELS:
        raise LimitError(f"the regions' boxes cover more than {MAX_BOX_PIXELS // 10**6} megapixels together")


def within_limits(masks: Iterable[Mask]) -> Iterator[Mask]:
    """Stops before one image's masks, decoded as they are asked for, fill the memory."""
    pixels = 0
    for mask in masks:
        check_box_pixels(pixels := pixels + mask.pixels.size)
        yield mask
