"""Cutting a label's proposed pixels into objects."""

import math

import cv2
import numpy as np
import scipy
import skimage

from insightseg_core.data.arrays import Floats
from insightseg_core.data.masks import Mask

_GAP = 0.012  # of the image's diagonal: pieces closer than this belong together
_SMOOTHING = 0.22  # of a typical object's side
_LEAST_PEAK = 0.02  # how far a centre's density must rise above the way to the next one
_CELLS = 6  # to one step of smoothing
_CORE = 2.0  # log-odds: well above even, so that the cores of two objects seldom touch
_LEAST_CORE = 0.1  # of the least area of an object


def clumps(mask: Mask) -> list[Mask]:
    return mask.pieces(round(_GAP * math.hypot(*mask.shape)))


def split(clump: Mask, typical_side: float) -> list[Mask]:
    """Divide touching objects between the centres of density, at the scale of a typical one."""
    height, width = clump.pixels.shape
    if not typical_side or max(height, width) < typical_side:
        return [clump]
    scale = min(_CELLS / (_SMOOTHING * typical_side), 1)
    size = max(round(width * scale), 2), max(round(height * scale), 2)
    small = cv2.resize(clump.pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    density = cv2.GaussianBlur(small, (0, 0), _SMOOTHING * typical_side * scale, borderType=cv2.BORDER_CONSTANT)
    count, centres = cv2.connectedComponents(skimage.morphology.h_maxima(density, _LEAST_PEAK))
    if count <= 2:
        return [clump]
    owner = cv2.resize(
        skimage.segmentation.watershed(-density, centres), (width, height), interpolation=cv2.INTER_NEAREST
    )
    parts = (Mask.from_crop(clump.shape, clump.top, clump.left, clump.pixels & (owner == i)) for i in range(1, count))
    return [part for part in parts if part]


def split_at_cores(pixels: Mask, cores: Floats, least_area: float) -> list[Mask]:
    """Divide pixels between the peaks of a map of log-odds, of the image's size, that a pixel is an object's core."""
    left, top, right, bottom = pixels.xyxy
    height = cores[top:bottom, left:right]
    peaks = ((height > _CORE) & pixels.pixels).view(np.uint8)
    _, seeds, stats, _ = cv2.connectedComponentsWithStats(peaks, connectivity=4)
    kept = np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= _LEAST_CORE * least_area) + 1
    owner = skimage.segmentation.watershed(-height, seeds * np.isin(seeds, kept), mask=pixels.pixels, connectivity=2)
    coreless = Mask.from_crop(pixels.shape, top, left, pixels.pixels & (owner == 0)).pieces()
    spots = (spot for spot in enumerate(scipy.ndimage.find_objects(owner), 1) if spot[1])
    return [
        *(Mask.from_crop(pixels.shape, top + y.start, left + x.start, owner[y, x] == i) for i, (y, x) in spots),
        *coreless,
    ]
