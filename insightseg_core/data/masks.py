"""A binary mask, stored cropped to its box."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco_rle

from insightseg_core.data.limits import check_pixels
from insightseg_core.errors import InputError

Shape = tuple[int, int]
"""Height and width in pixels."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom (xyxy) in pixels. Right and bottom are exclusive."""

Window = tuple[int, int, int, int]
"""A `Box` on whole pixels."""

TOUCHING = 2
"""The widest gap in pixels between masks that touch: a polygon strays about a pixel from the mask that it outlines."""


@dataclass(frozen=True, eq=False)
class Mask:
    """Pixels of an image of `shape`. `pixels` is the tight crop whose corner is at `top`, `left`."""

    shape: Shape
    top: int
    left: int
    pixels: NDArray[np.bool_]

    @classmethod
    def empty(cls, shape: Shape) -> Mask:
        return cls(shape, 0, 0, np.zeros((0, 0), bool))

    @classmethod
    def from_crop(cls, shape: Shape, top: int, left: int, crop: NDArray[Any]) -> Mask:
        """Build from a window that lies inside the image; non-zero is set."""
        rows = np.flatnonzero(crop.any(axis=1))
        if not rows.size:
            return cls.empty(shape)
        band = crop[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(axis=0))
        tight = band[:, columns[0] : columns[-1] + 1].astype(bool, order="C")
        return cls(shape, top + int(rows[0]), left + int(columns[0]), tight)

    @classmethod
    def from_dense(cls, dense: NDArray[Any]) -> Mask:
        return cls.from_crop((dense.shape[0], dense.shape[1]), 0, 0, dense)

    @classmethod
    def from_box(cls, shape: Shape, xyxy: Box) -> Mask:
        """The filled box, clipped to the image."""
        left, top, right, bottom = (min(max(round(v), 0), shape[1 - i % 2]) for i, v in enumerate(xyxy))
        return cls.from_crop(shape, top, left, np.ones((max(bottom - top, 0), max(right - left, 0)), bool))

    @classmethod
    def from_rle(cls, rle: Mapping[str, Any]) -> Mask:
        """Read COCO run lengths, as a string or as a list of counts."""
        try:
            height, width = (int(side) for side in rle["size"])
            check_pixels(height, width, "a mask")
            runs = _parse_runs(rle["counts"])
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"a mask is not valid COCO RLE: {error}") from error
        if min(height, width) < 1 or ((runs < 0) | (runs > height * width)).any() or runs.sum() != height * width:
            raise InputError(f"a mask's run lengths do not add up to its size of {width}x{height}")
        ends: NDArray[np.int64] = np.cumsum(runs)
        if len(runs) < 2:
            return cls.empty((height, width))
        left, right = int(ends[0]) // height, -(-int(ends[1::2][-1]) // height)
        clipped = np.diff(np.clip(ends, left * height, right * height), prepend=left * height).astype(np.int64)
        columns = np.repeat(np.arange(len(runs)) % 2 == 1, clipped).reshape(right - left, height)
        return cls.from_crop((height, width), 0, left, columns.T)

    @classmethod
    def union(cls, shape: Shape, masks: Iterable[Mask]) -> Mask:
        filled = [mask for mask in masks if mask]
        if not filled:
            return cls.empty(shape)
        corners = np.array([mask.xyxy for mask in filled])
        (left, top), (right, bottom) = corners[:, :2].min(axis=0).tolist(), corners[:, 2:].max(axis=0).tolist()
        canvas = np.zeros((bottom - top, right - left), bool)
        for mask in filled:
            x0, y0, x1, y1 = mask.xyxy
            canvas[y0 - top : y1 - top, x0 - left : x1 - left] |= mask.pixels
        return cls(shape, top, left, canvas)

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels))

    @property
    def xyxy(self) -> Window:
        return self.left, self.top, self.left + self.pixels.shape[1], self.top + self.pixels.shape[0]

    def window(self, xyxy: Window) -> NDArray[np.bool_]:
        """The pixels inside any window, which may reach past the image."""
        left, top, right, bottom = xyxy
        out = np.zeros((bottom - top, right - left), bool)
        if shared := _shared_window(self.xyxy, xyxy):
            x0, y0, x1, y1 = shared
            out[y0 - top : y1 - top, x0 - left : x1 - left] = self._view(shared)
        return out

    def dense(self) -> NDArray[np.bool_]:
        return self.window((0, 0, self.shape[1], self.shape[0]))

    def overlap(self, other: Mask) -> int:
        """The number of pixels set in both."""
        shared = _shared_window(self.xyxy, other.xyxy)
        return int(np.count_nonzero(self._view(shared) & other._view(shared))) if shared else 0

    def iou(self, other: Mask) -> float:
        shared = self.overlap(other)
        return shared / (self.area + other.area - shared) if shared else 0.0

    def touches(self, other: Mask, gap: int = TOUCHING) -> bool:
        """Whether at most `gap` pixels lie between the two."""
        reach, (left, top, right, bottom) = gap + 1, self.xyxy
        around = left - reach, top - reach, right + reach, bottom + reach
        if not (self and _shared_window(around, other.xyxy)):
            return False
        grown = cv2.dilate(self.window(around).view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8))
        return bool(grown[other.window(around)].any())

    def pieces(self, gap: int = 0) -> list[Mask]:
        """Connected pieces, largest first. Pieces up to `gap` pixels apart stay together."""
        if not self:
            return []
        grown = cv2.dilate(self.pixels.view(np.uint8), np.ones((gap + 1, gap + 1), np.uint8))
        count, ids, stats, _ = cv2.connectedComponentsWithStats(grown)
        found = []
        for index in range(1, count):
            x, y, width, height = stats[index, :4].tolist()
            inside = np.s_[y : y + height, x : x + width]
            crop = (ids[inside] == index) & self.pixels[inside]
            found.append(Mask.from_crop(self.shape, self.top + y, self.left + x, crop))
        return sorted(found, key=lambda piece: -piece.area)

    def resized(self, shape: Shape) -> Mask:
        """The same region in a resized image. A region never vanishes."""
        if shape == self.shape:
            return self
        if not self:
            return Mask.empty(shape)
        scale = shape[1] / self.shape[1], shape[0] / self.shape[0]
        left, top, right, bottom = (v * scale[i % 2] for i, v in enumerate(self.xyxy))
        x0, y0, x1, y1 = int(left), int(top), min(math.ceil(right), shape[1]), min(math.ceil(bottom), shape[0])
        source = x0 / scale[0], y0 / scale[1], x1 / scale[0], y1 / scale[1]
        sx, sy = max(int(source[0]) - 2, 0), max(int(source[1]) - 2, 0)
        ex, ey = min(int(source[2]) + 3, self.shape[1]), min(int(source[3]) + 3, self.shape[0])
        crop = Image.fromarray(self.window((sx, sy, ex, ey)).view(np.uint8) * np.uint8(255))
        box = source[0] - sx, source[1] - sy, min(source[2], ex) - sx, min(source[3], ey) - sy
        cover = np.asarray(crop.resize((x1 - x0, y1 - y0), Image.Resampling.BILINEAR, box))
        level = 128 if cover.max() == 255 else cover.max() // 2  # lower for a region too thin to fill any pixel
        return Mask.from_crop(shape, y0, x0, cover > level if cover.any() else np.ones_like(cover))

    def to_rle(self) -> dict[str, Any]:
        """Compressed COCO run lengths, ready for JSON."""
        height, width = self.shape
        padded = np.pad(self.pixels, ((1, 1), (0, 0)))
        rows, columns = np.divmod(np.flatnonzero(padded[1:] != padded[:-1]), max(padded.shape[1], 1))
        edges, repeats = np.unique((columns + self.left) * height + rows + self.top, return_counts=True)
        edges = edges[(repeats == 1) & (edges < height * width)]  # a run that wraps a column has no edge there
        runs = np.diff(edges, prepend=0, append=height * width).tolist()
        packed = coco_rle.frPyObjects({"size": [height, width], "counts": runs}, height, width)
        return {"size": [height, width], "counts": packed["counts"].decode()}

    def _view(self, xyxy: Window) -> NDArray[np.bool_]:
        return self.pixels[xyxy[1] - self.top : xyxy[3] - self.top, xyxy[0] - self.left : xyxy[2] - self.left]

    def __and__(self, other: Mask) -> Mask:
        return Mask.from_crop(self.shape, self.top, self.left, self.pixels & other.window(self.xyxy))

    def __or__(self, other: Mask) -> Mask:
        return Mask.union(self.shape, (self, other))

    def __sub__(self, other: Mask) -> Mask:
        return Mask.from_crop(self.shape, self.top, self.left, self.pixels & ~other.window(self.xyxy))

    def __bool__(self) -> bool:
        return self.pixels.size > 0

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Mask)
            and (self.shape, self.xyxy) == (other.shape, other.xyxy)
            and np.array_equal(self.pixels, other.pixels)
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.xyxy, self.area))


def _shared_window(a: Window, b: Window) -> Window | None:
    left, top, right, bottom = max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])
    return (left, top, right, bottom) if left < right and top < bottom else None


def _parse_runs(counts: str | list[int]) -> NDArray[np.int64]:
    """Run lengths, unpacked here because pycocotools can only expand them to the whole image, unchecked.

    The string holds signed numbers in groups of five bits, each (from the fourth) relative to the last but one.
    """
    if not isinstance(counts, str):
        return np.array(counts, np.int64).ravel()
    codes = np.frombuffer(counts.encode("ascii"), np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(codes & 32 == 0)
    if not last.size or last[-1] != len(codes) - 1:
        raise ValueError("the counts are cut short")
    lengths = np.diff(last, prepend=-1)
    first = last - lengths + 1
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - np.repeat(first, lengths)), first)
    runs -= (codes[last] & 16 != 0).astype(np.int64) << 5 * lengths
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])
    return np.asarray(runs, np.int64)
