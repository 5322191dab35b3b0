"""Ties each pixel of an episode to what the annotator did there, which sets the weight of the evidence from it."""

from __future__ import annotations

import copy

import cv2
import numpy as np

from insightseg_core.data.corrections import REGROUPINGS, CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.masks import Mask
from insightseg_core.data.tiles import Tile
from insightseg_core.learning.evidence import GUIDELINE, Causes, name_hash

_MOST_INSIGHTS = 3  # that are noted for one served region


class CauseMap:
    """`pixels`, height x width, holds a row of `table`. Corrections lie over what was served, the smallest on top.

    A split or merge has a row but no pixels, so retiring it leaves what those pixels teach about the label.
    """

    def __init__(self, episode: Episode) -> None:
        shape, served = episode.picture.working_shape, episode.served
        causes = [(Mask.empty(shape), -1, tuple[str, ...]())]
        causes += [(Mask.from_box(shape, it.xyxy), -1, it.insights or (GUIDELINE,)) for it in served.suppressed]
        causes += [(region.mask, -1, region.insights) for region in served.regions]
        edits = sorted(enumerate(episode.corrections), key=lambda edit: -edit[1].mask.area)
        causes += [
            (Mask.empty(shape) if edit.kind in REGROUPINGS else edit.mask, index, ())
            for index, edit in edits
            if edit.kind is not CorrectionKind.BOUNDARY
        ]
        self.pixels, served_under = np.zeros(shape, np.int32), np.zeros((len(causes), _MOST_INSIGHTS), np.int64)
        for row, (mask, _, insights) in enumerate(causes):
            left, top, right, bottom = mask.xyxy
            self.pixels[top:bottom, left:right][mask.pixels] = row
            served_under[row, : len(insights)] = [name_hash(insight) for insight in insights[:_MOST_INSIGHTS]]
        self.table = Causes(np.array([correction for _, correction, _ in causes], np.int32), served_under)

    def within(self, tile: Tile) -> CauseMap:
        """The same causes, over a tile's working pixels."""
        (left, top, right, bottom), part = tile.window, copy.copy(self)
        crop, size = self.pixels[top:bottom, left:right], tile.picture.working_shape[::-1]
        part.pixels = np.asarray(cv2.resize(crop, size, interpolation=cv2.INTER_NEAREST_EXACT), np.int32)
        return part

    def of(self, correction: int) -> int:
        """The cause that is a correction, by its index in the episode."""
        return int(np.flatnonzero(self.table.correction == correction)[0])

    def behind(self, mask: Mask, background_discount: int = 1) -> int:
        """The cause of most of a mask's pixels."""
        left, top, right, bottom = mask.xyxy
        counts = np.bincount(self.pixels[top:bottom, left:right][mask.pixels], minlength=1)
        counts[0] //= background_discount
        return int(counts.argmax())
