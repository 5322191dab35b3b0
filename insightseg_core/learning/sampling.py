"""Sampling pixels, each with the patch vector at its place, and applying a fit on such samples to an image."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.masks import Shape, Window

_LEVELS = 400  # no component of a unit patch vector is much over 0.3, so a byte holds it in steps of 1/400
_GAIN = 20 / _LEVELS  # brings the components to a spread of about 1


def draw(rng: np.random.Generator, strata: Sequence[tuple[NDArray[np.bool_], int]]) -> tuple[NDArray[np.intp], Floats]:
    """Flat indexes of up to `count` pixels from each disjoint area, and how many pixels each one stands for."""
    pools = [(np.flatnonzero(area), count) for area, count in strata]
    drawn = [rng.choice(pool, min(count, len(pool)), replace=False) for pool, count in pools]
    shares = [np.full(len(some), len(pool) / max(len(some), 1)) for some, (pool, _) in zip(drawn, pools, strict=True)]
    return np.concatenate(drawn), np.concatenate(shares).astype(np.float32)


def patches_at(patches: NDArray[Any], shape: Shape, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.int8]:
    """`blend_at`, one byte a component."""
    return np.asarray((blend_at(patches, shape, rows, columns) * _LEVELS).round().clip(-127, 127), np.int8)


def blend_at(patches: NDArray[Any], shape: Shape, rows: NDArray[Any], columns: NDArray[Any]) -> Floats:
    """The bilinear blend of patch vectors at pixels of an image of `shape`."""
    height, width = patches.shape[:2]
    y = ((rows + 0.5) * height / shape[0] - 0.5).clip(0, height - 1).astype(np.float32)
    x = ((columns + 0.5) * width / shape[1] - 0.5).clip(0, width - 1).astype(np.float32)
    blend = np.zeros((len(y), patches.shape[2]), np.float32)
    for row, down in ((np.floor(y), 1 - y % 1), (np.ceil(y), y % 1)):
        for column, across in ((np.floor(x), 1 - x % 1), (np.ceil(x), x % 1)):
            blend += (down * across)[:, None] * patches[row.astype(int), column.astype(int)]
    return blend


def design_matrix(cues: NDArray[Any], patches: NDArray[np.int8]) -> Floats:
    """The features of a fit: each sample's own cues, then its patch vector."""
    features = np.empty((len(cues), cues.shape[1] + patches.shape[1]), np.float32)
    features[:, : cues.shape[1]] = cues
    np.multiply(patches, np.float32(_GAIN), out=features[:, cues.shape[1] :])
    return features


def patch_logits(patches: NDArray[Any], weights: Floats, shape: Shape, part: Window) -> Floats:
    """The patch vectors' share of one fitted logit, at each pixel of `part` of an image of `shape`."""
    grid = patches.astype(np.float32) @ (weights * np.float32(_GAIN * _LEVELS))
    return np.asarray(cv2.resize(grid, shape[::-1])[part[1] : part[3], part[0] : part[2]], np.float32)


def blur(values: NDArray[Any], sigma: float) -> Floats:
    """A Gaussian blur. A wide one is approximated by two box filters, whose cost does not grow with the width."""
    values = values.astype(np.float32, copy=False)
    if sigma <= 2:
        return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma), np.float32)
    size = (2 * round(1.2 * sigma) + 1,) * 2
    return np.asarray(cv2.blur(cv2.blur(values, size), size), np.float32)
