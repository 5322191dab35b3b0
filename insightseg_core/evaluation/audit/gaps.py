"""Gaps: pieces of an image that the other images would give a label, and that no region covers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.masks import Mask, Window
from insightseg_core.evaluation.audit.pixels import CERTAIN, PixelMaps, outline_of
from insightseg_core.evaluation.audit.scenes import Mark, Scene, crop
from insightseg_core.evaluation.audit.signals import log_odds, log_ratio, mean, union
from insightseg_core.learning.sampling import blur

_LEAST_CHANCE = 0.35 * CERTAIN
_LABEL_REACH = 6  # pixels over which the choice between labels is averaged, so that an object is not cut into several
_LEAST_AREA = 6  # pixels
_RIM = 0.04  # of the root of a region's area: what lies so near is a matter of its outline
_MOST_GAPS = 40  # of a label in a scene, the largest
_SQUARE = np.ones((3, 3), np.uint8)


class GapSignals(NamedTuple):
    """Shares and chances are log-odds, and sizes and ratios are logarithms."""

    size: float
    thickness: float
    support: float
    """The mean chance of its label inside it."""
    peak: float
    """The highest."""
    presence: float
    """The mean chance of any label."""
    contact: float
    """How much of its outline touches regions."""
    cut_off: float
    """How much of its outline is the image's border."""
    outline: float
    """The mean chance of an outline along its own."""
    gradient_peak: float
    """The image's gradient along its outline, over that in its box."""


@dataclass(frozen=True, eq=False)
class Gap:
    label: int
    mask: Mask
    signals: GapSignals


class GapFinder:
    def __init__(self, scene: Scene, maps: PixelMaps) -> None:
        self._scene, self._maps = scene, maps
        self._likeliest = np.zeros(scene.shape, np.uint16)
        best = np.zeros(scene.shape, np.float32)
        for label, chances in enumerate(maps.labels if len(maps.labels) > 1 else ()):
            pooled = blur(chances, _LABEL_REACH)
            self._likeliest[pooled > best], best = label, np.maximum(best, pooled)
        self._rimmed = {mark: _with_rim(scene, mark.mask) for mark in scene.marks}

    def gaps(self) -> Iterator[Gap]:
        whole = (0, 0, self._scene.shape[1], self._scene.shape[0])
        for label in range(len(self._maps.labels)):
            pieces, taken = self._pieces(label, whole, None)
            yield from (self._gap(label, piece, taken) for piece in pieces[:_MOST_GAPS])

    def left_by(self, mark: Mark) -> Gap | None:
        """The gap that there would be without a region."""
        window = self._scene.around(mark.mask, max(mark.mask.pixels.shape) // 2 + _LABEL_REACH)
        pieces, taken = self._pieces(mark.label, window, mark)
        piece = max(pieces, key=mark.mask.overlap, default=None)
        return self._gap(mark.label, piece, taken) if piece and 2 * piece.overlap(mark.mask) > piece.area else None

    def _pieces(self, label: int, window: Window, absent: Mark | None) -> tuple[list[Mask], Mask]:
        """A label's gaps in a window, largest first; and the pixels there that regions account for."""
        scene, maps, (left, top, right, bottom) = self._scene, self._maps, window
        part = np.s_[top:bottom, left:right]
        chance = np.maximum(maps.labels[label][part], maps.anything[part])
        wanted = (self._likeliest[part] == label) & (chance > _LEAST_CHANCE)
        if maps.lies_on[label].any() or maps.lies_on[:, label].any():
            wanted = maps.labels[label][part] > _LEAST_CHANCE
        marks = (it for it in scene.near(window) if it is not absent and not maps.lies_on[label, it.label])
        taken = union(window, [scene.unknown[label], *(self._rimmed[mark] for mark in marks)])
        solid = cv2.morphologyEx((wanted & ~taken).view(np.uint8), cv2.MORPH_OPEN, _SQUARE)
        pieces = Mask.from_crop(scene.shape, top, left, solid).pieces()
        return [it for it in pieces if it.area >= _LEAST_AREA], Mask.from_crop(scene.shape, top, left, taken)

    def _gap(self, label: int, mask: Mask, taken: Mask) -> Gap:
        scene, maps = self._scene, self._maps
        window = scene.around(mask, 2)
        inside, own = mask.window(window), crop(maps.labels[label], window) / CERTAIN
        line, gradient = outline_of(inside), crop(scene.gradient, window)
        padded = np.pad(inside, 1)
        outer = outline_of(padded) & ~padded
        beside_regions = cv2.dilate(np.pad(taken.window(window), 1).view(np.uint8), _SQUARE) > 0
        depth = cv2.distanceTransform(padded.view(np.uint8), cv2.DIST_L2, 5).max()
        signals = GapSignals(
            size=math.log(mask.area / math.prod(scene.shape)),
            thickness=math.log(depth**2 / math.prod(scene.shape)),
            support=log_odds(mean(own, inside)),
            peak=log_odds(float(own[inside].max())),
            presence=log_odds(mean(crop(maps.anything, window), inside) / CERTAIN),
            contact=log_odds(mean(beside_regions, outer)),
            cut_off=log_odds(1 - mean(np.pad(np.ones_like(inside), 1), outer)),
            outline=log_odds(mean(crop(maps.outline, window), line) / CERTAIN),
            gradient_peak=log_ratio(mean(gradient, line), float(gradient.mean())),
        )
        return Gap(label, mask, signals)


def _with_rim(scene: Scene, mask: Mask) -> Mask:
    rim = max(round(_RIM * math.sqrt(mask.area)), 1)
    window = scene.around(mask, rim)
    grown: NDArray[np.generic] = cv2.dilate(mask.window(window).view(np.uint8), _SQUARE, iterations=rim)
    return Mask.from_crop(scene.shape, window[1], window[0], grown)
