"""What a label's regions are like in the team's own work: objects or an area, how small, and whether they touch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.masks import Mask
from insightseg_core.learning.adapters.model import Head, Use
from insightseg_core.learning.contacts import fit_splitting, last_regrouped
from insightseg_core.learning.evidence import TrueRegions
from insightseg_core.learning.pixels.instances import clumps, split, split_at_cores
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.training import EpisodeEvidence

_SMALL_QUANTILE, _BELOW_SMALL = 0.1, 0.6  # a region under this share of that quantile of the true areas is dropped
_SMALLER_WITH_HEAD = 0.3  # of that least area, where the head leaves few specks
_MOST_CLUMPS = 300  # of one label
# A label is an area if this share of its images have one region of it, and that share of those have it in far pieces.
_SINGLE, _IN_PIECES = 0.8, 0.5


@cacheable
@dataclass(frozen=True)
class Shapes:
    """How a label's pixels are made into regions. Sizes are shares of the image's."""

    least_area: float
    typical_side: float
    splits: bool
    """The team keeps touching objects apart."""
    sharpen: bool
    """The segmenter draws its edges better than colour does."""
    split_by: tuple[str, ...] = ()
    """The insight without which clumps would not be split, if there is one."""
    is_area: bool = False
    """All its pixels in an image are one region."""
    regrouped: float = 0
    """When an annotator last split or merged its regions."""

    @classmethod
    def fit(cls, episodes: Sequence[EpisodeEvidence], label: str, edge_iou: float) -> Shapes:
        """`edge_iou` is what the pixel classifier reaches near the label's regions."""
        own = [episode.truth(label) for episode in episodes]
        if not any(own):
            return cls(0, 1, splits=False, sharpen=False)
        areas = np.concatenate([rows.area / it.regions.image_area for rows, it in zip(own, episodes, strict=True)])
        least, truth = float(_BELOW_SMALL * np.quantile(areas, _SMALL_QUANTILE)), TrueRegions.join(own)
        side = float(np.median(truth.side))
        scattered = [rows.crowding[0] < 1 for rows in own if len(rows) == 1]
        if len(scattered) >= _SINGLE * sum(map(bool, own)) and np.mean(scattered) >= _IN_PIECES:
            return cls(least, side, splits=False, sharpen=False, is_area=True)
        tried = truth.segmenter_iou[~np.isnan(truth.segmenter_iou)]
        splits, split_by = fit_splitting(episodes, label)
        sharpen = bool(tried.size and tried.mean() > edge_iou)
        return cls(least, side, splits, sharpen, split_by, regrouped=last_regrouped(episodes, label))

    def updated(self, use: Use, head: Head | None) -> Use:
        """A split or merge that is newer than the head overrules the division that was chosen with it."""
        if head is None or self.regrouped <= head.newest or (self.splits and use.division == "cores"):
            return use
        return replace(use, division="density")

    def cut(self, pixels: Mask, use: Use, cores: Floats | None) -> Iterator[tuple[Mask, tuple[str, ...]]]:
        """Each region, with the insight that split it off its clump. `cores` is the head's map, if that divides."""
        least = self.least_area * math.prod(pixels.shape) * (_SMALLER_WITH_HEAD if use.small else 1)
        side = self.typical_side * math.prod(pixels.shape) ** 0.5 if self.splits and use.division == "density" else 0
        for clump in [pixels] if self.is_area else clumps(pixels)[:_MOST_CLUMPS]:
            if clump and clump.area >= least:
                parts = split(clump, side) if cores is None or self.is_area else split_at_cores(clump, cores, least)
                yield from ((part, self.split_by if len(parts) > 1 else ()) for part in parts if part.area >= least)
