"""Gaps: pieces of an image that the other images would give a label, and that no region covers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.masks import TOUCHING, Mask, Window
from insightseg_core.evaluation.audit.pixels import CERTAIN, PixelMaps, outline_of
from insightseg_core.evaluation.audit.scenes import Mark, Scene, crop
from insightseg_core.evaluation.audit.signals import log_odds, log_ratio, mean, union

_LEAST_CHANCE = 0.35 * CERTAIN
_BREAK = 3  # pixels between pieces that are still one gap, as thin parts break
_LEAST_AREA = 6  # pixels
_RIM = 0.04  # of the root of a region's area: what lies so near is a matter of its outline
_MOST_GAPS = 40  # the largest in a scene, of the labels that are looked for together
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
    """Labels that share no pixels are looked for together, so that doubt between two does not cut an object up."""

    def __init__(self, scene: Scene, maps: PixelMaps) -> None:
        self._scene, self._maps = scene, maps
        nested = (maps.lies_on | maps.lies_on.T).any(axis=1)
        groups = [np.flatnonzero(~nested).tolist(), *([label] for label in np.flatnonzero(nested).tolist())]
        self._groups = [group for group in groups if group]
        self._rimmed = {mark: _with_rim(scene, mark.mask) for mark in scene.marks}

    def gaps(self) -> Iterator[Gap]:
        whole = (0, 0, self._scene.shape[1], self._scene.shape[0])
        for labels in self._groups:
            pieces, taken = self._pieces(labels, whole, None)
            yield from (self._gap(labels, piece, taken) for piece in pieces[:_MOST_GAPS])

    def left_by(self, mark: Mark) -> Gap | None:
        """The gap that there would be without a region."""
        labels = next(group for group in self._groups if mark.label in group)
        window = self._scene.around(mark.mask, max(mark.mask.pixels.shape) // 2 + _BREAK)
        pieces, taken = self._pieces(labels, window, mark)
        piece = max(pieces, key=mark.mask.overlap, default=None)
        return self._gap(labels, piece, taken) if piece and 2 * piece.overlap(mark.mask) > piece.area else None

    def beside(self, gap: Gap) -> list[Mark]:
        """The regions that a gap touches."""
        near = self._scene.near(self._scene.around(gap.mask, _rim_of(math.prod(self._scene.shape)) + TOUCHING + 1))
        return [mark for mark in near if self._rimmed[mark].touches(gap.mask)]

    def _pieces(self, labels: Sequence[int], window: Window, absent: Mark | None) -> tuple[list[Mask], Mask]:
        """The gaps of some labels in a window, largest first; and the pixels there that regions account for."""
        scene, maps, (left, top, right, bottom) = self._scene, self._maps, window
        chance = np.zeros((bottom - top, right - left), np.float32)
        for label in labels:
            chance += crop(maps.labels[label], window) * ~scene.unknown[label].window(window)
        marks = (it for it in scene.near(window) if it is not absent and not maps.lies_on[labels[0], it.label])
        taken = union(window, (self._rimmed[mark] for mark in marks))
        solid = cv2.morphologyEx(((chance > _LEAST_CHANCE) & ~taken).view(np.uint8), cv2.MORPH_OPEN, _SQUARE)
        pieces = Mask.from_crop(scene.shape, top, left, solid).pieces(_BREAK)
        return [it for it in pieces if it.area >= _LEAST_AREA], Mask.from_crop(scene.shape, top, left, taken)

    def _gap(self, labels: Sequence[int], mask: Mask, taken: Mask) -> Gap:
        scene, maps = self._scene, self._maps
        window = scene.around(mask, 2)
        inside = mask.window(window)
        label = max(labels, key=lambda label: mean(crop(maps.labels[label], window), inside))
        own = crop(maps.labels[label], window) / CERTAIN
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


def _rim_of(area: int) -> int:
    return max(round(_RIM * math.sqrt(area)), 1)


def _with_rim(scene: Scene, mask: Mask) -> Mask:
    rim = _rim_of(mask.area)
    window = scene.around(mask, rim)
    grown: NDArray[np.generic] = cv2.dilate(mask.window(window).view(np.uint8), _SQUARE, iterations=rim)
    return Mask.from_crop(scene.shape, window[1], window[0], grown)
