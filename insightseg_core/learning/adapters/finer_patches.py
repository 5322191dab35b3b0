"""Estimating the finer patches from the ordinary grid, so that a first pass can do without its closer look.

The pixel classifier is fitted to the finer ones. The others differ from those systematically, and would mislead it.
"""

from collections.abc import Sequence

import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.images import Picture
from insightseg_core.learning.table import Halves
from insightseg_core.models.encoders import resample
from insightseg_core.models.perception import Perception

_RIDGE = 1.0  # as much as one patch weighs, towards leaving the patches as they are


def fit_finer(perception: Perception, pictures: Sequence[Picture]) -> Floats:
    """The least-squares map, with its offset in the last row."""
    depth = perception.grid(pictures[0]).patches.shape[2]
    gram, moments = _RIDGE * np.eye(depth + 1), _RIDGE * np.eye(depth + 1, depth)
    for picture in pictures:
        grid = perception.grid(picture).patches
        finer = resample(perception.fine_patches(picture), (grid.shape[0], grid.shape[1])).reshape(-1, depth)
        given = np.column_stack([grid.reshape(-1, depth), np.ones(len(finer), np.float32)])
        gram, moments = gram + given.T @ given, moments + given.T @ finer
    return np.linalg.solve(gram, moments).astype(np.float32)


def estimate_finer(grid: Halves, fitted: Floats) -> Floats:
    estimate: Floats = grid.reshape(-1, grid.shape[2]).astype(np.float32) @ fitted[:-1] + fitted[-1]
    return estimate.reshape(grid.shape)
