"""Drawing regions over an image, for people and for the Supervisor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from insightseg_core.data.regions import Region

Colour = tuple[int, int, int]

_PALETTE: tuple[Colour, ...] = (
    (255, 64, 129),
    (0, 200, 255),
    (255, 214, 0),
    (118, 255, 3),
    (179, 136, 255),
    (255, 145, 0),
    (29, 233, 182),
    (255, 138, 128),
    (130, 177, 255),
    (238, 255, 140),
)
_OPACITY = 0.4  # low enough to see whether the object under a mask is what its label says


def label_colour(index: int) -> Colour:
    return _PALETTE[index % len(_PALETTE)]


def draw_overlay(
    pixels: NDArray[np.uint8],
    regions: Sequence[Region],
    captions: Sequence[str] | None = None,
    *,
    labels: Sequence[str] = (),
) -> NDArray[np.uint8]:
    """A copy of `pixels` (height x width x RGB) with each region tinted and outlined. Masks may be of any size.

    With `captions`, one for each region, its box and caption are drawn too. Colours follow the order of `labels`;
    give the same ones to keep a label's colour from image to image.
    """
    shape = pixels.shape[0], pixels.shape[1]
    order = list(dict.fromkeys((*labels, *sorted(region.label for region in regions))))
    drawn = [(region.mask.resized(shape), label_colour(order.index(region.label))) for region in regions]
    canvas = pixels.copy()
    line = max(1, round(max(shape) / 700))
    for mask, colour in drawn:
        if mask:
            left, top, right, bottom = mask.xyxy
            view = canvas[top:bottom, left:right]
            view[mask.pixels] = view[mask.pixels] * (1 - _OPACITY) + np.multiply(colour, _OPACITY)
            outlines, _ = cv2.findContours(mask.pixels.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(canvas, outlines, -1, colour, line, offset=(left, top))
    if captions is None:
        return canvas

    image = Image.fromarray(canvas)
    pen, font = ImageDraw.Draw(image), _font(max(11, max(shape) // 60))
    for (mask, colour), caption in zip(drawn, captions, strict=True):
        if mask:
            left, top, right, bottom = mask.xyxy
            pen.rectangle((left, top, right - 1, bottom - 1), outline=colour)
            *_, text_width, text_height = pen.textbbox((0, 0), caption, font)
            x, y = max(min(left, shape[1] - text_width - 4), 0), max(top - text_height - 3, 0)
            pen.rectangle((x, y, x + text_width + 3, y + text_height + 2), colour)
            pen.text((x + 2, y), caption, "black", font)
    return np.array(image)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu, because Pillow's own font has no accented letters."""
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
