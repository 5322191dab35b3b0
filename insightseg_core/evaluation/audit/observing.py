"""Everything that is measured in one scene: its regions, its gaps, and decoys of both."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from insightseg_core.data.arrays import Floats, unit
from insightseg_core.data.masks import Mask
from insightseg_core.evaluation.audit.decoys import ADDED, Flaw, decoys_of
from insightseg_core.evaluation.audit.findings import Place
from insightseg_core.evaluation.audit.gaps import GapFinder, GapSignals
from insightseg_core.evaluation.audit.pixels import PixelMaps
from insightseg_core.evaluation.audit.scenes import Mark, Scene
from insightseg_core.evaluation.audit.signals import Signals, measure

FORM = 3
"""An embedding ends with so many numbers on size and shape."""


@dataclass(frozen=True, eq=False)
class Observation:
    image: int
    fold: int
    teaches: bool
    label: int
    place: Place | None
    """None for a decoy."""


@dataclass(frozen=True, eq=False)
class RegionObservation(Observation):
    flaw: Flaw
    signals: Signals
    chances: Floats
    """The mean of each label inside it; 0 for those that its own commonly lies on."""
    embedding: Floats


@dataclass(frozen=True, eq=False)
class GapObservation(Observation):
    signals: GapSignals
    beside: tuple[Place, ...] = ()
    """The regions that it touches."""


@dataclass(frozen=True, eq=False)
class Observer:
    scene: Scene
    maps: PixelMaps
    patches: Floats
    image: int
    fold: int
    teaches: bool

    def observe(
        self, place: Callable[[Mark], Place], decoy_rate: float, rng: np.random.Generator
    ) -> Iterator[Observation]:
        """`decoy_rate` is how many times, on average, each region is the source of decoys."""
        finder = GapFinder(self.scene, self.maps)
        places = {mark: place(mark) for mark in self.scene.marks if mark.index is not None}
        for gap in (gap for gap in finder.gaps() if self.scene.owns(gap.mask)):
            own, beside = place(Mark(gap.label, gap.mask)), tuple(filter(None, map(places.get, finder.beside(gap))))
            yield GapObservation(self.image, self.fold, self.teaches, gap.label, own, gap.signals, beside)
        for mark, own in places.items():
            yield self._region(mark, Flaw.NONE, own, None)
            rounds = int(decoy_rate + rng.random()) if self.teaches else 0
            if rounds and (left := finder.left_by(mark)):
                yield GapObservation(self.image, self.fold, True, left.label, None, left.signals)
            for _ in range(rounds):
                for flaw, decoy in decoys_of(self.scene, mark, rng):
                    yield self._region(decoy, flaw, None, None if flaw in ADDED else mark)

    def _region(self, mark: Mark, flaw: Flaw, place: Place | None, instead_of: Mark | None) -> RegionObservation:
        signals, chances = measure(self.scene, self.maps, mark, instead_of)
        chances[self.maps.lies_on[mark.label]] = 0
        embedding = self._embedding(mark.mask)
        return RegionObservation(
            self.image, self.fold, self.teaches, mark.label, place, flaw, signals, chances, embedding
        )

    def _embedding(self, mask: Mask) -> Floats:
        """The mean of the patches under a mask; then its size, its aspect, and how much of its box it fills."""
        cells = mask.resized((self.patches.shape[0], self.patches.shape[1]))
        left, top, right, bottom = cells.xyxy
        pooled = unit(self.patches[top:bottom, left:right][cells.pixels].mean(axis=0))
        height, width = mask.pixels.shape
        form = math.log(mask.area / math.prod(mask.shape)), math.log(height / width), mask.area / (height * width)
        return np.append(pooled, form).astype(np.float32)
