"""The pixel classifier as a source of regions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.boxes import as_box
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.learning.contacts import fit_splitting
from insightseg_core.learning.evidence import TrueRegions
from insightseg_core.learning.overlaps import OverlapRule, fit_overlaps
from insightseg_core.learning.pixels.classifier import PixelExamples, classify, fit_classifier, pixel_examples
from insightseg_core.learning.pixels.instances import clumps, split
from insightseg_core.learning.sources import ADDS, Findings, HeldOut, Query
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.table import Flags, Ints
from insightseg_core.learning.training import EpisodeEvidence, TrainingSet

_SMALL_QUANTILE, _BELOW_SMALL = 0.1, 0.6  # a region under this share of that quantile of the true areas is dropped
_LEAST_CHANCE = 0.55
_MOST_CLUMPS = 100  # of one label
_SAME_REGION = 0.4  # IoU; below it the segmenter has outlined something else


@cacheable
@dataclass(frozen=True)
class Shapes:
    """How a label's pixels are made into regions. Sizes are shares of the image's."""

    least_area: float
    typical_side: float
    """Of an object, if the team keeps touching ones apart; otherwise 0, and clumps are not split."""
    sharpen: bool
    """The segmenter draws its edges better than colour does."""
    split_by: tuple[str, ...] = ()
    """The insight without which clumps would not be split, if there is one."""

    def cut(self, pixels: Mask) -> Iterator[tuple[Mask, tuple[str, ...]]]:
        """Each object, with the insight that split it off its clump."""
        least, side = self.least_area * math.prod(pixels.shape), self.typical_side * math.prod(pixels.shape) ** 0.5
        for clump in clumps(pixels)[:_MOST_CLUMPS]:
            parts = split(clump, side) if clump.area >= least else []
            yield from ((part, self.split_by if len(parts) > 1 else ()) for part in parts if part.area >= least)


@cacheable
@dataclass(frozen=True, eq=False)
class PixelSource:
    coef: Floats
    shapes: Mapping[str, Shapes]
    """For each label, in the order of the columns of `coef`."""
    overlaps: tuple[OverlapRule, ...]

    @classmethod
    def fit(cls, training: TrainingSet, rivals: Mapping[str, HeldOut]) -> tuple[PixelSource, dict[str, HeldOut]] | None:
        if not (sample := training.pixel_sample(list(rivals), with_empty=True)):
            return None
        examples, episodes = pixel_examples(sample, list(rivals)), [episode for episode, _ in sample]
        coef, predicted = fit_classifier(examples, len(sample))
        shapes, scores = {}, {}
        for target, (label, rival) in enumerate(rivals.items(), 1):
            judged = _in_boxes(examples, [rival.judged(episode) for episode in episodes])
            scores[label] = _score(examples, examples.target == target, predicted == target, judged)
            shapes[label] = _fit_shapes(training.recent(label), label, _edge_iou(examples, predicted, target))
        return cls(coef, shapes, fit_overlaps(training)), scores

    def finish(self, training: TrainingSet, labels: Sequence[str]) -> PixelSource:
        return self

    def find(self, query: Query, labels: Sequence[str], earlier: Findings) -> Findings:
        credits = {label: insights for label in labels if (insights := query.credit(label, ADDS))}
        if not credits:
            return Findings()
        maps, shape = self._maps(query), query.picture.working_shape
        regions, expected_errors = [], 0.0
        for label in (label for label in self.shapes if label in credits):
            judged = Mask.union(shape, (Mask.from_box(shape, as_box(box)) for box in earlier.judged.get(label, ())))
            for mask, split_by in self.shapes[label].cut(self._pixels(maps, label)):
                if 2 * mask.overlap(judged) < mask.area:
                    left, top, right, bottom = mask.xyxy
                    chance = float(np.mean(maps["chance"][top:bottom, left:right][mask.pixels])) / 255
                    expected_errors += min(chance, 1 - chance)
                    if chance >= _LEAST_CHANCE:
                        regions.append(Region(label, mask, chance, insights=credits[label] + split_by))
        return Findings(self._sharpened(query, regions), expected_errors=expected_errors)

    def _pixels(self, maps: Arrays, label: str) -> Mask:
        """A pixel has one target, so a whole takes back those of its parts that touch it before it is cut up."""
        targets = {name: target for target, name in enumerate(self.shapes, 1)}
        own = Mask.from_dense(maps["column"] == targets[label])
        parts = [targets[rule.part] for rule in self.overlaps if rule.whole == label and rule.part in targets]
        pieces = Mask.from_dense(np.isin(maps["column"], parts)).pieces() if parts else ()
        return Mask.union(own.shape, (own, *(piece for piece in pieces if piece.touches(own))))

    def _maps(self, query: Query) -> Arrays:
        perception, picture = query.perception, query.picture

        def compute() -> Arrays:
            target, chance = classify(picture, perception.fine_patches(picture), self.coef)
            return {"column": target, "chance": chance}

        return perception.cache.fetch(
            perception.key(picture, perception.names.patch_encoder, self.coef.tobytes()), compute
        )

    def _sharpened(self, query: Query, regions: list[Region]) -> tuple[Region, ...]:
        rough = [index for index, region in enumerate(regions) if self.shapes[region.label].sharpen]
        masks = query.perception.masks(query.picture, [regions[index].mask.xyxy for index in rough])
        for index, mask in zip(rough, masks, strict=True):
            if mask.iou(regions[index].mask) >= _SAME_REGION:
                regions[index] = replace(regions[index], mask=mask)
        return tuple(regions)


def _score(examples: PixelExamples, true: Flags, predicted: Flags, judged: Flags) -> HeldOut:
    share = examples.samples.share
    shared, either = (np.bincount(examples.episode, share * pixels) for pixels in (true & predicted, true | predicted))
    shown = np.bincount(examples.episode, true) > 0
    elsewhere = predicted & ~judged
    precision = float(share[elsewhere & true].sum() / max(share[elsewhere].sum(), 1e-9))
    return HeldOut(float(np.mean(shared[shown] / either[shown])) if shown.any() else 0.0, int(shown.sum()), precision)


def _edge_iou(examples: PixelExamples, predicted: Ints, target: int) -> float:
    """Near true regions, and leaving out pixels that were only given the wrong label."""
    true, found, share = examples.target == target, predicted == target, examples.samples.share
    confused = (predicted > 0) & (examples.target > 0) & (true != found)
    counted = examples.samples.near & (true | found) & ~confused
    return float(share[counted & true & found].sum() / max(share[counted].sum(), 1e-9))


def _fit_shapes(episodes: Sequence[EpisodeEvidence], label: str, edge_iou: float) -> Shapes:
    own = [episode.truth(label) for episode in episodes]
    if not any(own):
        return Shapes(0, 0, False)
    areas = np.concatenate([rows.area / it.regions.image_area for rows, it in zip(own, episodes, strict=True)])
    truth = TrueRegions.join(own)
    tried = truth.segmenter_iou[~np.isnan(truth.segmenter_iou)]
    splits, split_by = fit_splitting(episodes, label)
    return Shapes(
        least_area=float(_BELOW_SMALL * np.quantile(areas, _SMALL_QUANTILE)),
        typical_side=float(np.median(truth.side)) if splits else 0,
        sharpen=bool(tried.size and tried.mean() > edge_iou),
        split_by=split_by,
    )


def _in_boxes(examples: PixelExamples, boxes_by_episode: Sequence[Floats]) -> Flags:
    inside = np.zeros(len(examples), bool)
    for number, boxes in enumerate(boxes_by_episode):
        xy = examples.samples.xy[examples.episode == number, None]
        inside[examples.episode == number] = np.any(np.all((xy >= boxes[:, :2]) & (xy < boxes[:, 2:]), axis=2), axis=1)
    return inside
