"""Fitting every source of regions, and choosing for each label those that do best on held-out episodes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from insightseg_core.data.regions import Prediction
from insightseg_core.learning.conventions import Conventions
from insightseg_core.learning.detector.source import DetectorSource
from insightseg_core.learning.pixels.source import PixelSource
from insightseg_core.learning.reach import Reach, fit_reach, within_reach
from insightseg_core.learning.risk import absence_risk, size_risk
from insightseg_core.learning.sources import ADDS, Findings, HeldOut, Query, RegionSource
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.tiling import Tiling
from insightseg_core.learning.training import TrainingSet

SOURCES: tuple[type[RegionSource], ...] = (PixelSource,)
"""Those that may replace the detector or fill in beside it, in the order in which they are tried."""

_S = TypeVar("_S", bound=RegionSource)

_GOOD_IOU, _GOOD_OPEN_IOU = 0.5, 0.85  # above it, no further source is tried: after the detector, and the open one
_EPISODES_TO_DOUBT = 5  # that show a label, before a detector which was trained on it can be found wanting
_EPISODES_TO_COMPARE = 3  # with fewer, a held-out IoU flatters
_MARGIN = 0.3  # of IoU, divided by the root of the episodes: by so much a source must win to replace another
_USELESS_IOU = 0.1  # an open detector below it gives way to anything above it
_LEAST_PRECISION = 0.6  # for a source to fill in beside another
_EARLY_IOU, _EARLY_RIVAL_IOU = 0.3, 0.15  # from the first episodes: to be used at all, and to replace a rival below


@cacheable
@dataclass(frozen=True)
class Fit:
    """All that a memory knows of how to predict some labels."""

    digest: str
    """Of the snapshot that it was fitted to."""
    sources: tuple[RegionSource, ...]
    """The detector comes first."""
    labels: tuple[tuple[str, ...], ...]
    """For each source, those that it was chosen for."""
    conventions: Conventions
    reaches: Mapping[str, Reach]
    tiling: Tiling
    absence_risks: Mapping[str, float]
    """For each label, the edits expected where none of it is found."""

    @property
    def detector(self) -> DetectorSource:
        assert isinstance(self.sources[0], DetectorSource)
        return self.sources[0]

    @property
    def uses_detectors(self) -> bool:
        return bool(self.labels[0])

    def source(self, kind: type[_S]) -> _S | None:
        """The source of a kind, if it was tried for any label, whether or not it was chosen."""
        return next((source for source in self.sources if isinstance(source, kind)), None)

    def chosen_for(self, label: str) -> list[RegionSource]:
        return [source for source, labels in zip(self.sources, self.labels, strict=True) if label in labels]

    def predict(self, query: Query, labels: Sequence[str]) -> Prediction:
        found, pixels = Findings(), self.source(PixelSource)
        by_head = {label for label in (pixels.shapes if pixels else ()) if query.adapters.use(label).head}
        for source, own in zip(self.sources, self.labels, strict=True):
            chosen = by_head.union(own) if source is pixels else set(own) - by_head
            found += source.find(query, [label for label in labels if label in chosen], found)
        found = within_reach(found, self.reaches)
        unseen = set(labels) - found.sure_of_absence - {region.label for region in found.regions}
        risk = found.expected_errors + size_risk(found.regions) + math.fsum(self.absence_risks[it] for it in unseen)
        return Prediction(query.picture.working_shape, found.regions, found.suppressed).with_risk(risk)


def fit_sources(training: TrainingSet, digest: str = "", others: Sequence[type[RegionSource]] = SOURCES) -> Fit:
    """With no episodes, the detector alone is left, unchanged."""
    detector, scores = DetectorSource.fit(training, dict.fromkeys(training.priors, HeldOut(0, 0)))
    sources: list[RegionSource] = [detector]
    best, chosen = dict(scores), {label: [0] for label in training.priors}
    for other in others:
        rivals = {label: score for label, score in best.items() if _is_wanting(training, label, score)}
        if not rivals or (fitted := other.fit(training, rivals)) is None:
            continue
        source, held_out = fitted
        for label in rivals.keys() & held_out.keys():
            score = held_out[label]
            if _replaces(score, rivals[label], unknown=training.priors[label].is_unknown):
                best[label], chosen[label] = score, [len(sources)]
            elif _fills_in(score):
                chosen[label].append(len(sources))
        sources.append(source)
    labels = tuple(tuple(label for label in chosen if index in chosen[label]) for index in range(len(sources)))
    finished = tuple(it.finish(training, own) for it, own in zip(sources, labels, strict=True))
    absence = {label: absence_risk(training.recent(label), label, score.iou) for label, score in best.items()}
    return Fit(digest, finished, labels, Conventions.fit(training), fit_reach(training), Tiling.fit(training), absence)


def _is_wanting(training: TrainingSet, label: str, score: HeldOut) -> bool:
    """Whether another source is worth fitting: the best does poorly, and annotators have added what it missed."""
    if score.iou >= (_GOOD_OPEN_IOU if training.priors[label].is_unknown else _GOOD_IOU) or not training.has_active(
        label, ADDS
    ):
        return False
    shown = sum(episode.shows(label) for episode in training.recent(label))
    return training.priors[label].is_unknown or shown >= _EPISODES_TO_DOUBT


def _replaces(score: HeldOut, rival: HeldOut, *, unknown: bool) -> bool:
    if score.episodes < _EPISODES_TO_COMPARE:
        return score.iou > _EARLY_IOU and rival.iou < _EARLY_RIVAL_IOU
    wins = score.iou > rival.iou + _MARGIN / math.sqrt(score.episodes)
    return wins or (unknown and score.iou > _USELESS_IOU > rival.iou)


def _fills_in(score: HeldOut) -> bool:
    if score.episodes < _EPISODES_TO_COMPARE:
        return score.iou > _EARLY_IOU
    return score.precision_elsewhere > _LEAST_PRECISION
