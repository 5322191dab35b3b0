"""The pixel values of a mask file, whether it is grey, has a palette or is in colour.

A value is a grey level or a palette's index, or `COLOUR` plus 0xRRGGBB for any colour that is no grey.
"""

from __future__ import annotations

import io
from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image, ImageOps

from insightseg_core.data.images import open_image, read_image_bytes
from insightseg_core.data.masks import Shape
from insightseg_core.errors import InputError

COLOUR = 1 << 24
_NOISE = 32  # levels by which JPEG may move a pixel off its colour, away from the middle of an edge
_BLENDS = 3  # the fewest values that anti-aliasing adds; fewer are classes of their own
_ROUGH = 0.4  # of neighbouring pixels differ in a photo, and far fewer in a mask
_FAR = 64  # levels added to the distance from a class that has no solid area near the pixel
_NEVER = 1024  # the same, for a class whose colour an edge between two others can have
_LEAST_THIN = 16  # pixels of a class that has no solid area

Values = NDArray[np.integer[Any]]
"""Height x width."""


@dataclass(frozen=True)
class MaskPixels:
    shown: Values
    """The greys and colours that a viewer shows."""
    indices: Values | None
    """Into the palette, if there is one."""
    lossy: bool
    numbered_palette: bool = False
    """Its indices are class numbers. PNG optimisers make other palettes, of grey masks or in any order."""

    @property
    def numbers(self) -> Values:
        return self.shown if self.indices is None else self.indices

    @property
    def levels(self) -> Values:
        """The numbers, but what is shown where a palette's indices mean nothing."""
        return self.numbers if self.numbered_palette else self.shown


def read_mask_pixels(path: Path) -> MaskPixels:
    """Upright by the file's own EXIF. What is transparent is 0."""
    content = read_image_bytes(path)
    with open_image(content, str(path)):  # for its limits and errors; the image that it gives is scaled to 8 bits
        image: Image.Image = Image.open(io.BytesIO(content))
        lossy = image.format in ("JPEG", "MPO")
        image = ImageOps.exif_transpose(image)
        if image.mode == "P":
            return _with_palette(image)
        if image.mode == "1":
            image = image.convert("L")
        if len(image.getbands()) == 1:
            return MaskPixels(_whole(np.asarray(image), path), None, lossy)
        pixels = np.asarray(image.convert("RGBA"))
    values, alpha = encode(pixels[..., :3]), pixels[..., 3]
    if alpha.min() < alpha.max():
        values = np.where(alpha > alpha.max() // 2, values if values.any() else 255, 0)
    return MaskPixels(values if alpha.any() else np.zeros_like(values), None, lossy)


def _with_palette(image: Image.Image) -> MaskPixels:
    """The first colour is no background if it is visible beside a transparent one, or is coloured beside black."""
    indices, entries = np.asarray(image), image.getpalette() or []
    palette = np.zeros((256, 3), np.uint8)
    palette.flat[: len(entries)] = entries
    colours = encode(palette)
    shown, first = colours[indices], indices == 0
    if colours[0] and first.any():
        clear = np.asarray(image.convert("RGBA").getchannel("A")) < 128
        blank = (clear | ((shown == 0) & (colours[0] >= COLOUR))) & (indices != 255)  # 255 is void in any colour
        if blank.any() and not blank[first].any():
            return MaskPixels(np.where(blank, 0, shown), indices, lossy=False)
    return MaskPixels(shown, indices, lossy=False, numbered_palette=bool(colours.max() >= COLOUR))


def fitted_to(values: Values, shape: Shape, image: Path) -> Values:
    """A mask of a photo's stored pixels is turned as EXIF turns the photo, where its sides show that."""
    if values.shape == shape:
        return values
    if values.shape == shape[::-1]:
        with open_image(read_image_bytes(image), str(image)) as opened:
            orientation = opened.getexif().get(ExifTags.Base.Orientation)
        if orientation in (5, 6, 7, 8):
            turned = {5: values.T, 6: values.T[:, ::-1], 7: values.T[::-1, ::-1], 8: values.T[::-1]}[orientation]
            return np.ascontiguousarray(turned)
    raise InputError(f"the mask is {values.shape[1]}x{values.shape[0]} pixels, but the image is {shape[1]}x{shape[0]}")


def encode(colours: ArrayLike) -> Values:
    """... x RGB to values."""
    red, green, blue = np.moveaxis(np.asarray(colours), -1, 0).astype(np.int32)
    values = np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)
    return np.asarray(values, np.int32)


def describe(values: Collection[int]) -> str:
    first = [f"#{value - COLOUR:06x}" if value >= COLOUR else str(value) for value in sorted(values)[:12]]
    return ", ".join(first) + (f" and {len(values) - len(first):,} more" if len(values) > len(first) else "")


def present(values: Values) -> set[int]:
    flat = values.ravel()
    return {int(flat[0]), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()}


def without_legend(pixels: MaskPixels) -> Values:
    """The numbers of a mask whose classes are not known. One with soft edges is taken for black and white."""
    values = pixels.levels
    found = present(values)
    if not any(255 < value < COLOUR for value in found) and (pixels.lossy or len(found) > _BLENDS):
        level = _decode(values).max(axis=-1) if max(found) >= COLOUR else values
        between = (level >= _NOISE) & (level <= 255 - _NOISE)
        blended = pixels.lossy or sum(_NOISE <= value < 255 for value in present(level)) >= _BLENDS
        if blended and level.max() > 255 - _NOISE and between.mean() < _ROUGH and not (_flat(level, 3) & between).any():
            return np.where(level > 127, 255, 0).astype(np.uint8)
    if (values[:, 1:] != values[:, :-1]).sum() > _ROUGH * values.size and len(found) > _NOISE:
        raise InputError("it looks like a photo, not a mask; give the images first, and then the masks")
    slivers = found - {*np.unique(values[_flat(values, 2)]).tolist()}
    if (pixels.lossy and found != {0}) or len(slivers) > max(len(found) / 2, 2 * _BLENDS):
        raise InputError("its edges are blurred, as by JPEG or resizing; name its colours in labels.json")
    return values


def sharpened(values: Values, known: Collection[int], *, lossy: bool) -> Values | None:
    """With each pixel that JPEG or anti-aliasing changed as the nearest `known` value. None for other causes."""
    found = present(values)
    keys = sorted(value for value in known if 0 <= value < 256 or value >= COLOUR)
    class_numbers = max(keys) < COLOUR and np.diff(keys).min(initial=255) < _NOISE  # 2 is no blend of 1 and 3
    if class_numbers or any(255 < value < COLOUR for value in found):
        return None
    if not lossy and len(found - {*known}) < _BLENDS:
        return None
    distinct, inverse = np.unique(values, return_inverse=True)
    distances = np.abs(_decode(distinct)[:, None] - _decode(np.array(keys))).max(axis=-1)
    nearest = np.where(distances.min(axis=1) < (_NOISE if lossy else _NOISE // 4), distances.argmin(axis=1), -1)[
        inverse
    ]
    solid = _flat(nearest, 3)
    if (_flat(nearest, 7) & (nearest < 0)).any():
        return None
    colours, in_areas = _decode(np.array(keys)), {*np.unique(nearest[solid]).tolist()} - {-1}
    thin = {*np.flatnonzero(np.bincount(nearest.ravel() + 1)[1:] >= _LEAST_THIN).tolist()}
    best, sharp = np.full(values.shape, _NEVER, np.int16), np.zeros(values.shape, np.int32)
    for index in in_areas | thin:
        near = cv2.dilate((solid & (nearest == index)).view(np.uint8), np.ones((7, 7), np.uint8))
        far = _NEVER if _is_blend(colours[index], colours[[*in_areas - {index}]]) else _FAR
        cost = distances[:, index][inverse] + np.where(near, 0, far).astype(np.int16)
        sharp[cost < best] = keys[index]
        np.minimum(best, cost, out=best)
    return sharp


def _is_blend(colour: NDArray[np.int16], others: NDArray[np.int16]) -> bool:
    """Whether an edge between two of the others can have this colour."""
    shares = np.linspace(0, 1, 17)[:, None]
    blends = (shares * one + (1 - shares) * other for one, other in combinations(others, 2))
    return any(np.abs(blend - colour).max(axis=1).min() < _NOISE for blend in blends)


def _decode(values: Values) -> NDArray[np.int16]:
    """Values to ... x RGB."""
    wide = values.astype(np.int32)
    channels = [np.where(wide >= COLOUR, wide >> shift & 255, wide).astype(np.int16) for shift in (16, 8, 0)]
    return np.stack(channels, axis=-1)


def _flat(values: Values, side: int) -> NDArray[np.bool_]:
    """The pixels in the middle of a square of one value."""
    corner, same = values[:-1, :-1], np.zeros(values.shape, np.uint8)
    same[:-1, :-1] = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    return np.asarray(cv2.erode(same, np.ones((side - 1, side - 1), np.uint8)), bool)


def _whole(values: NDArray[Any], path: Path) -> Values:
    if values.dtype.kind == "u":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if not ((values >= 0) & (values < COLOUR) & (values % 1 == 0)).all():
        raise InputError(f"{path} is no mask: its values must be whole numbers from 0 to {COLOUR - 1:,}")
    return values.astype(np.int32)
