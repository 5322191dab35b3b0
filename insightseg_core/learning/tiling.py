"""What memory knows of tiles: the evidence of an episode's tiles as one, and how finely to cut a new image."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from insightseg_core.data.episodes import Episode
from insightseg_core.data.images import WORKING_SIDE, Picture
from insightseg_core.data.masks import Shape
from insightseg_core.data.tiles import MOST_ACROSS, extent_of, tiles_across, typical_extent
from insightseg_core.learning.causes import CauseMap
from insightseg_core.learning.evidence import Extents, PixelEvidence, PixelSamples, RegionEvidence
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.table import Table
from insightseg_core.learning.training import TrainingSet

_T = TypeVar("_T", bound=Table)
_S = TypeVar("_S", bound=PixelSamples)

_MOST_SAMPLES = 4500  # of each kind from one episode: three images' worth
_LATEST = 20  # large images, whose objects decide
_ALIKE = 1.5  # the ratio of two images' sides within which they are taken to be of one kind


@cacheable
@dataclass(frozen=True)
class Tiling:
    """Only large images count: a small one does not say whether a large one shows more, or the same more sharply."""

    seen: tuple[tuple[int, float], ...]
    """For each of the latest, its longer side in pixels and the typical extent of its objects."""

    @classmethod
    def fit(cls, training: TrainingSet) -> Tiling:
        seen = []
        for episode in reversed(training.episodes):
            if rows := episode.regions.extents:
                asked = [index for label in training.priors if (index := episode.index_of(label)) is not None]
                if rows := rows[np.isin(rows.label, asked) & (episode.weight[rows.cause] > 0)]:
                    seen.append((int(rows.image_side[0]), typical_extent(zip(rows.label, rows.extent, strict=True))))
            if len(seen) == _LATEST:
                break
        return cls(tuple(seen))

    def across(self, picture: Picture) -> int:
        """Tiles along the picture's longer side, going by images of about its size if there were any."""
        alike = [it for it in self.seen if 1 / _ALIKE <= it[0] / max(picture.shape) <= _ALIKE] or self.seen
        return tiles_across(picture, float(np.median([extent for _, extent in alike]))) if alike else 1


def observe_extents(episode: Episode, causes: CauseMap) -> Extents | None:
    """None for an image that the models see in full anyway."""
    regions, side = episode.submitted, max(episode.picture.shape)
    if side <= WORKING_SIDE or not regions:
        return None
    return Extents(
        label=np.array([episode.policy.labels.index(region.label) for region in regions], np.int32),
        extent=np.array([extent_of(region.mask) for region in regions], np.float32),
        image_side=np.full(len(regions), side, np.int32),
        cause=np.array([causes.behind(region.mask) for region in regions], np.int32),
    )


def join_evidence(
    tiles: Sequence[tuple[RegionEvidence, PixelEvidence]], shape: Shape
) -> tuple[RegionEvidence, PixelEvidence]:
    """The evidence of tiles of one `shape` that share their causes, as if they lay side by side without overlap.

    Sizes stay shares of one tile, as a source is asked about one tile at a time.
    """
    if len(tiles) == 1:
        return tiles[0]
    regions, pixels = zip(*tiles, strict=True)
    corners = [np.array(divmod(number, MOST_ACROSS)[::-1]) * shape[::-1] for number in range(len(tiles))]
    candidates = (
        replace(rows, xyxy=rows.xyxy + np.tile(corner, 2).astype(np.float32))
        for part, corner in zip(regions, corners, strict=True)
        if (rows := part.candidates)
    )
    scenes = [
        replace(part.scene, xy=(part.scene.xy + corner).astype(np.int16))
        for part, corner in zip(pixels, corners, strict=True)
    ]
    edges = [part.edges for part in pixels if part.edges]
    joined = replace(
        regions[0],
        truth=regions[0].truth.join([part.truth for part in regions]),
        candidates=_joined(candidates),
        companions=_joined(part.companions for part in regions),
    )
    return joined, PixelEvidence(_thinned(scenes), _thinned(edges) if edges else None)


def _joined(tables: Iterable[_T | None]) -> _T | None:
    filled = [table for table in tables if table]
    return filled[0].join(filled) if filled else None


def _thinned(tiles: Sequence[_S]) -> _S:
    """A bounded sample, in which the tiles together weigh as one image does."""
    samples = tiles[0].join(tiles)
    stride = max(math.ceil(len(samples) / _MOST_SAMPLES), 1)
    samples = samples[np.arange(0, len(samples), stride)]
    return replace(samples, share=samples.share * np.float32(stride / len(tiles)))
