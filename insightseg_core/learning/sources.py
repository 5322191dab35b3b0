"""A source of regions: one way of finding a label's objects, fitted to a training set.

To add one, write a frozen dataclass with these methods, mark it `@storage.cacheable`, and list it in
`selection.SOURCES`. If it needs evidence that is not gathered yet, see docs/code.md.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

from insightseg_core.data.arrays import Floats
from insightseg_core.data.boxes import stack
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.images import Picture
from insightseg_core.data.regions import Region, Suppression
from insightseg_core.learning.adapters.model import Adapters
from insightseg_core.learning.training import EpisodeEvidence, TrainingSet
from insightseg_core.models.perception import Perception

ADDS = (CorrectionKind.MISSED, CorrectionKind.RELABELLED)
REMOVES = (CorrectionKind.FALSE, CorrectionKind.RELABELLED)


@dataclass(frozen=True)
class HeldOut:
    """How a source did for one label, on episodes that were left out of its fit."""

    iou: float
    """The mean over the episodes that show the label, from 0 to 1."""
    episodes: int
    """How many those are. With under three, parts of the fitted images stand in, and `iou` flatters."""
    precision_elsewhere: float = 0.0
    """The share that was right of the pixels that it found outside the boxes which the best source before it judged.

    A source that leaves it at 0 can replace another, but not fill in beside it.
    """
    judged: Callable[[EpisodeEvidence], Floats] = lambda _: stack(())
    """The boxes of an episode on which this source has the last word."""


@dataclass(frozen=True)
class Query:
    """An image to be labelled, with the models and what memory recalls for it."""

    picture: Picture
    perception: Perception
    recalled: Callable[[str, Collection[CorrectionKind]], Sequence[str]]
    """The ids of the active insights of some kinds about a label that the image recalls, best first."""
    adapters: Adapters = field(default_factory=Adapters)

    def credit(self, label: str, kinds: Collection[CorrectionKind], needed: Collection[str] = ()) -> tuple[str, ...]:
        """The insights to name for a change. If there are none, change nothing.

        These are the recalled ones among `needed`; or else all that are recalled, since any may do for the others.
        """
        recalled = self.recalled(label, kinds)
        return tuple(insight for insight in recalled if insight in needed) or tuple(recalled)


@dataclass(frozen=True)
class Findings:
    """What sources found in an image, at its working resolution. Regions may overlap."""

    regions: tuple[Region, ...] = ()
    suppressed: tuple[Suppression, ...] = ()
    expected_errors: float = 0.0
    """How many edits they are expected to need; see `risk.py`."""
    judged: Mapping[str, Floats] = field(default_factory=dict)
    """For each label, the boxes that were kept or turned down, and which later sources leave alone."""
    sure_of_absence: frozenset[str] = frozenset()
    """The labels for which finding nothing is good evidence that there is nothing."""

    def __add__(self, other: Findings) -> Findings:
        judged = {
            label: stack((*self.judged.get(label, ()), *other.judged.get(label, ())))
            for label in {*self.judged, *other.judged}
        }
        return Findings(
            self.regions + other.regions,
            self.suppressed + other.suppressed,
            self.expected_errors + other.expected_errors,
            judged,
            self.sure_of_absence | other.sure_of_absence,
        )


class RegionSource(Protocol):
    @classmethod
    def fit(cls, training: TrainingSet, rivals: Mapping[str, HeldOut]) -> tuple[Self, Mapping[str, HeldOut]] | None:
        """Fit to the labels in `rivals`, which says how the best source so far did, and measure each on held-out data.

        None if the evidence is too little.
        """

    def finish(self, training: TrainingSet, labels: Sequence[str]) -> Self:
        """The source, once it is chosen for these labels. Fitting that the choice did not need belongs here."""

    def find(self, query: Query, labels: Sequence[str], earlier: Findings) -> Findings:
        """Regions of the labels that it was chosen for. It must itself avoid `earlier.judged` and `earlier.regions`."""
