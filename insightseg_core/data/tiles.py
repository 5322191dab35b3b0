"""Cutting a large image into overlapping tiles, each of which the models see as an ordinary picture."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from insightseg_core.data.images import WORKING_SIDE, Picture, reduced_shape, resize
from insightseg_core.data.masks import Box, Mask, Window
from insightseg_core.data.regions import Region

MOST_ACROSS = 4
"""Tiles along an image's longer side. Each tile costs as much as an image, and a square one has 16."""

# Sizes are the longer side of an object's box, as a share of the longer side of what it is seen in.
_SMALL = 0.025  # under one and a half of the finest patches
_WANTED = 0.05  # in a tile: nearly three patches
_OVERLAP = 0.12  # of a tile's side: an object of twice the wanted size is whole in some tile
_SEAM = 2  # pixels from a tile's edge, within which a mask is taken to be cut by it


@dataclass(frozen=True, eq=False)
class Tile:
    """A `window` of a picture's working pixels. Its `core` is the part that lies deeper in it than in any other."""

    whole: Picture
    window: Window
    core: Window

    @cached_property
    def picture(self) -> Picture:
        """It has the whole's digest, so the cache forgets both together, and tells them apart by their checksums."""
        crop = self.whole.crop(self.window)
        shape = crop.shape[0], crop.shape[1]
        if shape == self.whole.working_shape and max(shape) <= WORKING_SIDE:
            return self.whole
        return Picture(self.whole.name, self.whole.digest, shape, resize(crop, reduced_shape(shape)))

    def take(self, mask: Mask) -> Mask:
        """A mask of the whole, in the tile's working pixels."""
        inside = mask.window(self.window) if self.meets(mask.xyxy) else np.zeros((0, 0), bool)
        left, top, right, bottom = self.window
        return Mask.from_crop((bottom - top, right - left), 0, 0, inside).resized(self.picture.working_shape)

    def place(self, mask: Mask) -> Mask:
        """A mask of the tile, in the whole's working pixels."""
        left, top, right, bottom = self.window
        own = mask.resized((bottom - top, right - left))
        shape = self.whole.working_shape
        return Mask(shape, own.top + top, own.left + left, own.pixels) if own else Mask.empty(shape)

    def take_point(self, x: float, y: float) -> tuple[float, float]:
        return (x - self.window[0]) * self._scale[0], (y - self.window[1]) * self._scale[1]

    def take_box(self, xyxy: Box) -> Box:
        return *self.take_point(*xyxy[:2]), *self.take_point(*xyxy[2:])

    def place_box(self, xyxy: Box) -> Box:
        (sx, sy), (left, top) = self._scale, self.window[:2]
        return xyxy[0] / sx + left, xyxy[1] / sy + top, xyxy[2] / sx + left, xyxy[3] / sy + top

    def meets(self, xyxy: Box) -> bool:
        left, top, right, bottom = self.window
        return xyxy[0] < right and xyxy[2] > left and xyxy[1] < bottom and xyxy[3] > top

    def owns(self, xyxy: Box) -> bool:
        """Whether a box of the whole has its centre in the core. One tile does, for any box in the image."""
        left, top, right, bottom = self.core
        return left <= (xyxy[0] + xyxy[2]) / 2 < right and top <= (xyxy[1] + xyxy[3]) / 2 < bottom

    def cuts(self, xyxy: Box) -> bool:
        """Whether a box of the whole reaches an edge of the tile that is not the image's own."""
        (rows, columns), (left, top, right, bottom) = self.whole.working_shape, self.window
        gaps = xyxy[0] - left, xyxy[1] - top, right - xyxy[2], bottom - xyxy[3]
        edges = zip(gaps, self.window, (0, 0, columns, rows), strict=True)
        return any(gap <= _SEAM and edge != end for gap, edge, end in edges)

    @property
    def _scale(self) -> tuple[float, float]:
        (rows, columns), (left, top, right, bottom) = self.picture.working_shape, self.window
        return columns / (right - left), rows / (bottom - top)


def tiles_of(picture: Picture, across: int) -> list[Tile]:
    """Tiles of one size, row by row, with `across` of them along the longer side. One tile is the whole picture."""
    side = math.ceil(max(picture.working_shape) / _zoom(across))
    rows, columns = (list(_spans(length, side)) for length in picture.working_shape)
    return [Tile(picture, (x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3])) for y, x in product(rows, columns)]


def tiles_across(picture: Picture, extent: float) -> int:
    """How many tiles an image needs along its longer side, for objects of an `extent_of`. 1 is no tiling."""
    if max(picture.shape) <= WORKING_SIDE or extent >= _SMALL:
        return 1
    return next((across for across in range(2, MOST_ACROSS) if extent * _zoom(across) >= _WANTED), MOST_ACROSS)


def extent_of(mask: Mask) -> float:
    """The longer side of a mask's box, as a share of the image's. A long thin thing is large."""
    return int(max(mask.pixels.shape)) / max(mask.shape)


def typical_extent(extents: Iterable[tuple[object, float]]) -> float:
    """From each region's label and extent, the median of the label that has the largest; 1 if there are none.

    So one label of large objects or areas keeps an image whole, since a tile would not hold them.
    """
    by_label = defaultdict(list)
    for label, extent in extents:
        by_label[label].append(extent)
    return max((float(np.median(own)) for own in by_label.values()), default=1.0)


def tiles_for(picture: Picture, regions: Iterable[Region]) -> int:
    """`tiles_across` for an image that holds these regions."""
    return tiles_across(picture, typical_extent((it.label, extent_of(it.mask)) for it in regions if it.mask))


def _zoom(across: int) -> float:
    """The image's longer side in tiles."""
    return across - (across - 1) * _OVERLAP


def _spans(length: int, side: int) -> Iterator[tuple[int, int, int, int]]:
    """Along one axis: where each tile starts and ends, and where its core does."""
    side = min(side, length)
    count = 1 + math.ceil((length - side) / (side * (1 - _OVERLAP)))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    seams = [0, *((start + side + following) // 2 for start, following in pairwise(starts)), length]
    for start, core in zip(starts, pairwise(seams), strict=True):
        yield start, start + side, *core
