"""A labelled image as the audit sees it: whole or in tiles, at a resolution that suits its objects."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.images import Picture, resize
from insightseg_core.data.masks import Mask, Shape, Window
from insightseg_core.data.policy import label_key
from insightseg_core.data.tiles import Tile, tiles_for, tiles_of
from insightseg_core.formats.labelled import Truth

_PIXELS = 300_000  # a scene is reduced to so many, unless its objects would get too small
_LEAST_SIDE = 24  # pixels: the root of the median region's area, after reducing
_POINT_REACH = 0.05  # of the image's longer side, around a click on an object that nobody outlined
_SCALES = (1.5, 4, 12)  # pixels, of the blurs that colours are compared with
_LAB_CENTRE, _LAB_SPREAD = 128, np.array([64, 16, 16], np.float32)
_LEAST_CONTRAST = 0.05  # keeps the noise of a blank image from being stretched


@dataclass(frozen=True, eq=False)
class Mark:
    """A region in a scene's pixels."""

    label: int
    mask: Mask
    index: int | None = None
    """Among the image's regions, if this is the scene that judges it."""
    box_only: bool = False


@dataclass(frozen=True, eq=False)
class Scene:
    tile: Tile
    pixels: NDArray[np.uint8]
    marks: tuple[Mark, ...]
    unknown: tuple[Mask, ...]
    """For each label, where the annotations say nothing about it."""

    @property
    def shape(self) -> Shape:
        return self.pixels.shape[0], self.pixels.shape[1]

    @cached_property
    def colours(self) -> Floats:
        """Height x width x Lab, each with a spread of about 1."""
        return (cv2.cvtColor(self.pixels, cv2.COLOR_RGB2Lab).astype(np.float32) - _LAB_CENTRE) / _LAB_SPREAD

    @cached_property
    def gradient(self) -> Floats:
        """Height x width: how fast the colour changes."""
        return _gradient(self.colours, 1)

    def cues(self) -> Floats:
        """Height x width x cues: colour, its contrast with its surroundings at several scales, and its gradient."""
        colours, light = self.colours, self.colours[..., 0]
        contrast = light.std() + _LEAST_CONTRAST
        around = [(colours - cv2.GaussianBlur(colours, (0, 0), sigma)) / contrast for sigma in _SCALES]
        slopes = [np.sqrt(slope / contrast) for slope in (self.gradient, _gradient(colours, 2))]
        return np.dstack([colours, (light - np.median(light)) / contrast, *around, *slopes]).astype(np.float32)

    def near(self, window: Window) -> list[Mark]:
        """The marks whose boxes meet a window."""
        left, top, right, bottom = self._boxes.T
        meets = (left < window[2]) & (right > window[0]) & (top < window[3]) & (bottom > window[1])
        return [self.marks[index] for index in np.flatnonzero(meets)]

    def around(self, mask: Mask, margin: int) -> Window:
        """A mask's box with a margin, within the scene."""
        left, top, right, bottom = mask.xyxy
        rows, columns = self.shape
        return max(left - margin, 0), max(top - margin, 0), min(right + margin, columns), min(bottom + margin, rows)

    def owns(self, mask: Mask) -> bool:
        """Whether this tile, of all that see a mask, is the one to report it."""
        return self.tile.owns(self.tile.place(mask).xyxy)

    @cached_property
    def _boxes(self) -> NDArray[np.int64]:
        return np.array([mark.mask.xyxy for mark in self.marks], np.int64).reshape(-1, 4)


def scenes_of(picture: Picture, truth: Truth, labels: Sequence[str]) -> Iterator[Scene]:
    """Each region is judged in exactly one of them."""
    across = tiles_for(picture, truth.regions)
    seen = picture.in_detail() if across > 1 else picture
    masks = [region.mask.resized(seen.working_shape) for region in truth.regions]
    unknown = [mask.resized(seen.working_shape) for mask in _unknown(picture.shape, truth, labels)]
    tiles = tiles_of(seen, across)
    judges = [_judging_tile(tiles, mask) for mask in masks]
    for tile in tiles:
        taken = {index: own for index, mask in enumerate(masks) if (own := tile.take(mask))}
        shape = _reduced(tile.picture.working_shape, [mask.area for mask in taken.values()])
        marks = tuple(
            Mark(
                labels.index(truth.regions[index].label),
                mask.resized(shape),
                index if judges[index] is tile else None,
                truth.regions[index].box_only,
            )
            for index, mask in taken.items()
        )
        silent = tuple(tile.take(mask).resized(shape) for mask in unknown)
        yield Scene(tile, resize(tile.picture.pixels, shape), marks, silent)


def crop(values: NDArray[np.generic], window: Window) -> NDArray[np.float32]:
    """The part of one map, or of a stack of maps, in a window."""
    return values[..., window[1] : window[3], window[0] : window[2]].astype(np.float32)


def _judging_tile(tiles: Sequence[Tile], mask: Mask) -> Tile:
    """The tile that holds most of a mask; of several, the one in which it lies deepest."""
    if len(tiles) == 1:
        return tiles[0]
    near = (tile for tile in tiles if tile.meets(mask.xyxy))
    return max(near, key=lambda tile: (np.count_nonzero(mask.window(tile.window)), tile.owns(mask.xyxy)))


def _unknown(shape: Shape, truth: Truth, labels: Sequence[str]) -> Iterator[Mask]:
    reach = _POINT_REACH * max(shape)
    loose = [point for point in truth.points if not any(point.lies_on(region.mask) for region in truth.regions)]
    clicked = [Mask.from_box(shape, (it.x - reach, it.y - reach, it.x + reach, it.y + reach)) for it in loose]
    for label in labels:
        if label_key(label) in truth.unasked:
            yield Mask.from_box(shape, (0, 0, shape[1], shape[0]))
        else:
            yield Mask.union(shape, [*clicked, *(area.mask for area in truth.ignored if area.label == label)])


def _reduced(shape: Shape, areas: Sequence[int]) -> Shape:
    least = _LEAST_SIDE / math.sqrt(np.median(areas)) if areas else 0
    scale = min(max(math.sqrt(_PIXELS / math.prod(shape)), least), 1)
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)


def _gradient(colours: Floats, sigma: float) -> Floats:
    smooth = cv2.GaussianBlur(colours, (0, 0), sigma)
    across, down = cv2.Sobel(smooth, cv2.CV_32F, 1, 0), cv2.Sobel(smooth, cv2.CV_32F, 0, 1)
    return np.asarray(np.sqrt((across**2 + down**2) @ np.ones(3, np.float32)), np.float32)
