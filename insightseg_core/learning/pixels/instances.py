"""Cutting a label's proposed pixels into objects."""

import math

import cv2
import numpy as np
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

from insightseg_core.data.masks import Mask

_GAP = 0.012  # of the image's diagonal: pieces closer than this belong together
_SMOOTHING = 0.22  # of a typical object's side
_LEAST_PEAK = 0.02  # how far a centre's density must rise above the way to the next one
_CELLS = 6  # to one step of smoothing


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
    count, centres = cv2.connectedComponents(h_maxima(density, _LEAST_PEAK))
    if count <= 2:
        return [clump]
    owner = cv2.resize(watershed(-density, centres), (width, height), interpolation=cv2.INTER_NEAREST)
    parts = (Mask.from_crop(clump.shape, clump.top, clump.left, clump.pixels & (owner == i)) for i in range(1, count))
    return [part for part in parts if part]
