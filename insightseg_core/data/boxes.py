"""Geometry of many boxes at once. Arrays are n x 4, in xyxy order."""

from collections.abc import Iterable

import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.masks import Box


def stack(boxes: Iterable[Box]) -> Floats:
    return np.array(list(boxes), np.float32).reshape(-1, 4)


def as_box(xyxy: Floats) -> Box:
    left, top, right, bottom = xyxy.tolist()
    return left, top, right, bottom


def areas(boxes: Floats) -> Floats:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).clip(1e-3).prod(axis=1), np.float32)


def overlaps(a: Floats, b: Floats) -> Floats:
    """The area shared by each box of `a` (rows) and each of `b` (columns)."""
    sides = np.minimum(a[:, None, 2:], b[None, :, 2:]) - np.maximum(a[:, None, :2], b[None, :, :2])
    return np.asarray(sides.clip(0).prod(axis=2), np.float32)


def ious(a: Floats, b: Floats) -> Floats:
    shared = overlaps(a, b)
    return np.asarray(shared / (areas(a)[:, None] + areas(b)[None] - shared), np.float32)
