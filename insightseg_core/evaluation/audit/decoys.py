"""Decoys: copies of a region with a mistake made on purpose. They show what mistakes look like in this data set."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum

import cv2
import numpy as np

from insightseg_core.data.masks import Mask
from insightseg_core.evaluation.audit.scenes import Mark, Scene
from insightseg_core.evaluation.audit.signals import distance_to_outline, union

_REACH = (0.04, 0.35)  # how far an outline is moved, by the root of the region's area
_IOU = (0.25, 0.85)  # with the region, of an outline that is wrong and still meant for it
_TRIES = 4
_STRAY_OVERLAP = 0.3  # the most of a stray that lies on regions of its label
_AVOIDS_NEIGHBOURS = 0.5  # the chance that a decoy is drawn around other regions, as with a brush


class Flaw(IntEnum):
    NONE = 0
    RELABELLED = 1
    STRAY = 2
    GROWN = 3
    SHRUNK = 4
    SHIFTED = 5
    FILLED = 6
    CUT = 7
    COPIED = 8


ADDED = (Flaw.STRAY, Flaw.COPIED)
"""Decoys with these flaws come beside their region, and the others in its place."""


def decoys_of(scene: Scene, mark: Mark, rng: np.random.Generator) -> Iterator[tuple[Flaw, Mark]]:
    """One with each flaw that the region allows."""
    if (labels := len(scene.unknown)) > 1:
        yield Flaw.RELABELLED, replace(mark, label=(mark.label + int(rng.integers(1, labels))) % labels)
    if stray := _stray(scene, mark, rng):
        yield Flaw.STRAY, replace(mark, mask=stray)
    yield Flaw.COPIED, replace(mark)
    for flaw in (Flaw.GROWN, Flaw.SHRUNK, Flaw.SHIFTED, Flaw.FILLED, Flaw.CUT):
        for _ in range(1 if flaw is Flaw.FILLED else _TRIES):
            mask = _loosened(scene, mark.mask, flaw, rng)
            if mask and mark.box_only:
                mask = Mask.from_box(scene.shape, mask.xyxy)
            elif mask and rng.random() < _AVOIDS_NEIGHBOURS:
                mask -= Mask.union(scene.shape, (it.mask for it in scene.near(mask.xyxy))) - mark.mask
            if _IOU[0] < mask.iou(mark.mask) < _IOU[1]:
                yield flaw, replace(mark, mask=mask)
                break


def _stray(scene: Scene, mark: Mark, rng: np.random.Generator) -> Mask | None:
    pixels = mark.mask.pixels[::-1, ::-1]
    for _ in range(_TRIES):
        top, left = rng.integers(np.subtract(scene.shape, pixels.shape) + 1).tolist()
        mask = Mask.from_crop(scene.shape, top, left, pixels)
        taken = union(mask.xyxy, (it.mask for it in scene.near(mask.xyxy) if it.label == mark.label))
        if taken[mask.pixels].mean() <= _STRAY_OVERLAP:
            return mask
    return None


def _loosened(scene: Scene, mask: Mask, flaw: Flaw, rng: np.random.Generator) -> Mask:
    reach = max(math.sqrt(mask.area) * math.exp(rng.uniform(*np.log(_REACH))), 1)
    angle = rng.uniform(0, 2 * math.pi)
    left, top, right, bottom = window = scene.around(mask, math.ceil(reach))
    pixels = mask.window(window)
    if flaw is Flaw.GROWN:
        pixels = pixels | (distance_to_outline(pixels) <= reach)
    elif flaw is Flaw.SHRUNK:
        pixels = pixels & (distance_to_outline(pixels) > max(reach / 2, 1))
    elif flaw is Flaw.SHIFTED:
        across, down = round(reach * math.cos(angle)), round(reach * math.sin(angle))
        pixels = mask.window((left - across, top - down, right - across, bottom - down))
    elif flaw is Flaw.CUT:
        rows, columns = np.ogrid[top:bottom, left:right]
        along = rows * math.sin(angle) + columns * math.cos(angle)
        pixels = pixels & (along < np.quantile(along[pixels], rng.uniform(*_IOU)))
    elif rng.random() < 0.5:
        return Mask.from_box(scene.shape, mask.xyxy)
    else:
        hull = cv2.convexHull(cv2.findNonZero(pixels.view(np.uint8)))
        pixels = cv2.fillConvexPoly(pixels.astype(np.uint8), hull, 1) > 0
    return Mask.from_crop(scene.shape, top, left, pixels)
