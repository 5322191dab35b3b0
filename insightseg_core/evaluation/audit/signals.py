"""Measuring how a region agrees with the maps that other images predict, and with its own image's edges."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import takewhile
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.masks import Mask, Window
from insightseg_core.evaluation.audit.pixels import CERTAIN, PixelMaps, outline_of
from insightseg_core.evaluation.audit.scenes import Mark, Scene, crop

_REACH, _LEAST_REACH = 0.2, 3  # of the band on either side of an outline: by the root of the area, and in pixels
_FLOOR = 0.02  # added to a share before its logarithm is taken, so that near-certainty does not count without limit


class Signals(NamedTuple):
    """Shares and chances are log-odds, and ratios are logarithms."""

    size: float
    support: float
    """The mean chance of its label inside it."""
    presence: float
    """The same for any label."""
    core: float
    """`presence` away from its outline."""
    inner: float
    """`presence` just inside its outline."""
    outer: float
    """The mean chance of its label just outside it, where no other region explains that."""
    agreement: float
    """IoU with what is predicted around it."""
    outline: float
    """The mean chance of an outline along its own."""
    outline_peak: float
    """That, over the mean in the band around it."""
    gradient_peak: float
    """The same ratio for the image's gradient."""
    gradient_offset: float
    """The gradient along its outline, over the most along any line parallel to it."""
    overlap: float
    """How much of it lies on regions that its label does not commonly share pixels with."""
    twin: float
    """Its highest IoU with an earlier region of its label."""


def measure(scene: Scene, maps: PixelMaps, mark: Mark, instead_of: Mark | None = None) -> tuple[Signals, Floats]:
    """Also gives the mean chance of each label inside it. The scene's mark `instead_of` is taken to be absent."""
    reach = max(round(_REACH * math.sqrt(mark.mask.area)), _LEAST_REACH)
    window = scene.around(mark.mask, reach)
    inside = mark.mask.window(window)
    near = [other for other in scene.near(window) if other is not instead_of]
    others, earlier = [it for it in near if it is not mark], takewhile(lambda it: it is not mark, near)
    shares = maps.lies_on[mark.label] | maps.lies_on[:, mark.label]
    taken = union(window, (other.mask for other in others if not shares[other.label]))
    free = ~inside & ~taken & ~scene.unknown[mark.label].window(window)
    own, anything = crop(maps.labels[mark.label], window) / CERTAIN, crop(maps.anything, window) / CERTAIN
    distance, line = distance_to_outline(inside), outline_of(inside)
    band = distance <= reach
    depth = distance[inside].max()
    wanted = own if shares.any() else np.where(inside, (own + anything) / 2, own)
    outline, gradient = crop(maps.outline, window) / CERTAIN, crop(scene.gradient, window)

    rings = np.where(inside, reach - distance, reach - 1 + distance).round().astype(np.intp)[band]
    counts = np.bincount(rings, minlength=1)
    profile = np.bincount(rings, gradient[band], minlength=1) / (counts + 0.1 * counts.max() + 1)
    signals = Signals(
        size=math.log(mark.mask.area / math.prod(scene.shape)),
        support=log_odds(mean(own, inside)),
        presence=log_odds(mean(anything, inside)),
        core=log_odds(mean(anything, inside & (distance >= depth / 2))),
        inner=log_odds(mean(wanted, inside & (distance <= max(min(reach, depth) / 2, 1)))),
        outer=log_odds(float(own[free & band].sum()) / max(int(np.count_nonzero(band & ~inside)), 1)),
        agreement=log_odds(float(wanted[inside].sum() / (mark.mask.area + own[free & band].sum()))),
        outline=log_odds(mean(outline, line)),
        outline_peak=log_ratio(mean(outline, line), mean(outline, band)),
        gradient_peak=log_ratio(mean(gradient, line), mean(gradient, band)),
        gradient_offset=log_ratio(mean(gradient, line), float(profile.max())),
        overlap=log_odds(mean(taken, inside)),
        twin=log_odds(max((mark.mask.iou(it.mask) for it in earlier if it.label == mark.label), default=0)),
    )
    left, top, right, bottom = mark.mask.xyxy
    chances = maps.labels[:, top:bottom, left:right][:, mark.mask.pixels].mean(axis=1, dtype=np.float32) / CERTAIN
    return signals, chances


def union(window: Window, masks: Iterable[Mask]) -> NDArray[np.bool_]:
    pixels = np.zeros((window[3] - window[1], window[2] - window[0]), bool)
    for mask in filter(None, masks):
        pixels |= mask.window(window)
    return pixels


def distance_to_outline(pixels: NDArray[np.bool_]) -> Floats:
    """From 1, on both sides of a mask's edge; at most the array's longer side."""
    within, without = (cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, 5) for side in (pixels, ~pixels))
    return np.asarray(np.minimum(np.maximum(within, without), max(pixels.shape)), np.float32)


def mean(values: NDArray[Any], where: NDArray[np.bool_]) -> float:
    return float(values[where].mean()) if where.any() else 0.0


def log_odds(share: float) -> float:
    return log_ratio(share, 1 - share)


def log_ratio(above: float, below: float) -> float:
    return math.log((above + _FLOOR) / (below + _FLOOR))
