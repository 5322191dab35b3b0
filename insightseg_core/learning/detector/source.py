"""The detector as a source of regions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from insightseg_core.data.boxes import as_box
from insightseg_core.data.corrections import PART_KINDS, solid_parts
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.learning.detector.companions import companions_of, fit_companions
from insightseg_core.learning.detector.edges import fit_edges
from insightseg_core.learning.detector.fitting import LabelFit, fit_label, votes_without
from insightseg_core.learning.detector.judging import Choice, check, choose, vouching
from insightseg_core.learning.evidence import name_hash
from insightseg_core.learning.features import LEAST_SCORE
from insightseg_core.learning.risk import detector_risk
from insightseg_core.learning.sources import Findings, HeldOut, Query
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.training import TrainingSet
from insightseg_core.learning.vote import ExampleIndex
from insightseg_core.models.objects import NATURAL_CUT, Objects, is_asked
from insightseg_core.models.outlines import Outline, Outliner

_SPECK = 0.005  # a loose piece under this share of its mask is noise
_LEAST_PART = 0.01  # of the segmenter's mask: a smaller change is credited to no insight


@cacheable
@dataclass(frozen=True)
class DetectorSource:
    fits: Mapping[str, LabelFit]

    @classmethod
    def fit(cls, training: TrainingSet, rivals: Mapping[str, HeldOut]) -> tuple[DetectorSource, Mapping[str, HeldOut]]:
        index = ExampleIndex(training.episodes)
        fits, scores = zip(*(fit_label(training, index, label) for label in rivals), strict=True)
        return cls(dict(zip(rivals, fits, strict=True))), dict(zip(rivals, scores, strict=True))

    def finish(self, training: TrainingSet, labels: Sequence[str]) -> DetectorSource:
        """Fit how the team outlines the labels. Any other keeps only its vote, for `check`."""
        fits = {label: replace(fit, in_use=False) for label, fit in self.fits.items()}
        for label in labels:
            sample = training.pixel_sample([label], with_empty=False)
            edges = fit_edges(sample, label, parts=training.has_active(label, PART_KINDS))
            companions, without = fit_companions(training.recent(label), label), votes_without(training, label)
            fits[label] = replace(self.fits[label], edges=edges, companions=companions, without=without)
        return DetectorSource(fits)

    def find(self, query: Query, labels: Sequence[str], earlier: Findings) -> Findings:
        if not labels:
            return Findings()
        objects, trained = self._objects(query), query.perception.detector.classes
        choices, found = choose(query, {label: self.fits[label] for label in labels}, objects)
        boxes = objects.xyxy[[choice.index for choice in choices]]
        outliner = query.perception.outliner(query.picture, boxes)
        outlines = outliner.outlines(boxes, [query.adapters.redrawing(choice.label) for choice in choices])
        drawn = [self._draw(query, objects, outliner, *it) for it in zip(choices, outlines, strict=True)]
        classes = {label: self.fits[label].classes(trained) for label in labels}
        strong = objects.scores >= np.where(objects.asked, NATURAL_CUT, LEAST_SCORE)  # weak open boxes mean little
        judged = {label: objects.xyxy[strong & objects.among(names)] for label, names in classes.items()}
        sure = frozenset(label for label, names in classes.items() if not all(map(is_asked, names)))
        risk = detector_risk(found.expected_errors, outlines)
        return replace(found, regions=tuple(drawn), expected_errors=risk, judged=judged, sure_of_absence=sure)

    def check(self, query: Query, other: Prediction) -> Prediction:
        """Another Worker's prediction, less the regions that annotators' evidence rules out."""
        return check(query, self.fits, self._objects(query), other)

    def vouching(self, query: Query, regions: Sequence[Region]) -> list[str]:
        """For each region, the insight of a look-alike that an annotator added by hand, or ""."""
        return vouching(query, self.fits, self._objects(query), regions)

    def classes(self, trained: Sequence[str]) -> list[str]:
        """All that the detectors are run for."""
        return [name for fit in self.fits.values() for name in fit.classes(trained)]

    def _objects(self, query: Query) -> Objects:
        return query.perception.objects(query.picture, self.classes(query.perception.detector.classes))

    def _draw(self, query: Query, objects: Objects, outliner: Outliner, choice: Choice, outline: Outline) -> Region:
        """The region as this team would draw it. Without an adapter, parts change only if an insight is recalled."""
        fit, with_parts = self.fits[choice.label], bool(query.recalled(choice.label, PART_KINDS))
        mask = plain = outline.mask()
        if query.adapters.redrawing(choice.label):
            if with_parts or not mask:
                plain = outliner.mask(as_box(objects.xyxy[choice.index]))
            mask = mask or plain
        elif fit.edges:
            mask = fit.edges.redraw(outline, query.perception.grid(query.picture).patches if with_parts else None)
        mask = Mask.union(mask.shape, (piece for piece in mask.pieces() if piece.area >= _SPECK * mask.area))
        insights: list[str] = []
        for other in companions_of(objects, choice.index) if with_parts else ():
            for rule in (rule for rule in fit.companions if rule.class_hash == name_hash(objects.names[other])):
                piece = outliner.mask(as_box(objects.xyxy[other]))
                changed = mask | piece if rule.add else mask - piece
                if changed != mask and 2 * changed.area > mask.area:
                    mask = changed
                    insights += query.credit(choice.label, PART_KINDS, [rule.insight])
        if with_parts and not insights:
            for kind, change in zip(PART_KINDS, (mask - plain, plain - mask), strict=True):
                if solid_parts(change, _LEAST_PART * plain.area):
                    insights += query.credit(choice.label, [kind])
        named = tuple(dict.fromkeys((*choice.insights, *insights)))
        return Region(choice.label, mask, choice.chance, insights=named)
