"""The pixel classifier as a source of regions, with the head where memory has one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.boxes import as_box, stack
from insightseg_core.data.clicking import middle
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Region
from insightseg_core.learning.adapters.examples import from_canvas
from insightseg_core.learning.adapters.finer_patches import estimate_finer
from insightseg_core.learning.adapters.model import Head
from insightseg_core.learning.overlaps import OverlapRule, fit_overlaps
from insightseg_core.learning.pixels.classifier import (
    SURE,
    PixelExamples,
    classify,
    fit_classifier,
    from_log_odds,
    log_odds,
    patch_side,
    pixel_examples,
    pixel_logits,
)
from insightseg_core.learning.pixels.shapes import Shapes
from insightseg_core.learning.risk import pixel_risk
from insightseg_core.learning.sources import ADDS, Findings, HeldOut, Query
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.table import Flags, Ints
from insightseg_core.learning.training import TrainingSet

_LEAST_CHANCE = 0.55
_SAME_REGION = 0.4  # IoU; below it the segmenter has outlined something else
_SEGMENTER_SHARE = 0.6  # of the log-odds of an outline that is redrawn from its box; the rest are the pixels' own
_POOLING, _AREA_POOLING, _POOLING_OF_SIDE = 1.2, 0.3, 0.15  # in patches, twice; and in sides of an object
_GAPLESS = 0.85  # the share of an image that a team's areas cover, from which it means to leave nothing out


@cacheable
@dataclass(frozen=True, eq=False)
class PixelSource:
    coef: Floats
    shapes: Mapping[str, Shapes]
    """For each label, in the order of the columns of `coef`."""
    overlaps: tuple[OverlapRule, ...]
    gapless: bool
    """The labels are areas that together cover the team's images."""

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
            shapes[label] = Shapes.fit(training.recent(label), label, _edge_iou(examples, predicted, target))
        covered = np.average(examples.target > 0, weights=examples.samples.share) if len(examples) else 0
        gapless = bool(covered >= _GAPLESS) and any(it.is_area for it in shapes.values())
        return cls(coef, shapes, fit_overlaps(training), gapless), scores

    def finish(self, training: TrainingSet, labels: Sequence[str]) -> PixelSource:
        return self

    def find(self, query: Query, labels: Sequence[str], earlier: Findings) -> Findings:
        credits = {label: insights for label in labels if (insights := query.credit(label, ADDS))}
        if not credits:
            return Findings()
        maps, shape = self._maps(query), query.picture.working_shape
        regions, expected_errors = [], pixel_risk(maps["column"], maps["chance"])
        for label in (label for label in self.shapes if label in credits):
            judged = Mask.union(shape, (Mask.from_box(shape, as_box(box)) for box in earlier.judged.get(label, ())))
            shapes = self.shapes[label]
            use = shapes.updated(query.adapters.use(label), query.adapters.head)
            cores = None
            if use.division == "cores" and (head := query.adapters.head):
                cores = from_canvas(_head_maps(query, head)["cores"][head.index_of(label)], shape)
            for mask, split_by in shapes.cut(self._pixels(maps, label), use, cores):
                if 2 * mask.overlap(judged) < mask.area:
                    left, top, right, bottom = mask.xyxy
                    chance = float(np.mean(maps["chance"][top:bottom, left:right][mask.pixels])) / 255
                    expected_errors += min(chance, 1 - chance)
                    if chance >= _LEAST_CHANCE or shapes.is_area:
                        regions.append(Region(label, mask, chance, insights=credits[label] + split_by))
        return Findings(self._outlined(query, regions, maps), expected_errors=expected_errors)

    def _pixels(self, maps: Arrays, label: str) -> Mask:
        """A pixel has one target, so a whole takes back those of its parts that touch it before it is cut up."""
        targets = {name: target for target, name in enumerate(self.shapes, 1)}
        own = Mask.from_dense(maps["column"] == targets[label])
        parts = [targets[rule.part] for rule in self.overlaps if rule.whole == label and rule.part in targets]
        pieces = Mask.from_dense(np.isin(maps["column"], parts)).pieces() if parts else ()
        return Mask.union(own.shape, (own, *(piece for piece in pieces if piece.touches(own))))

    def _maps(self, query: Query) -> Arrays:
        perception, picture, head = query.perception, query.picture, query.adapters.head
        uses = [query.adapters.use(label) for label in self.shapes]
        shares = [use.head for use in uses]
        closer = any(use.closer_look for use in uses)

        def compute() -> Arrays:
            if head and not closer:
                patches = estimate_finer(perception.grid(picture).patches, head.to_finer)
            else:
                patches = perception.fine_patches(picture)
            logits = pixel_logits(picture, patches, self.coef)
            if head and any(shares):
                logits = self._with_head(query, head, patches, logits)
            target, chance = classify(logits, self._reach(picture, patches), gapless=self.gapless)
            return {"column": target, "chance": chance}

        fitted = self.coef.tobytes(), self.gapless, self._least_side, head.digest if head and any(shares) else ""
        key = perception.key(picture, perception.names.patch_encoder, *fitted, shares, closer)
        return perception.cache.fetch(key, compute)

    @property
    def _least_side(self) -> float:
        return min(shapes.typical_side for shapes in self.shapes.values())

    def _reach(self, picture: Picture, patches: Floats) -> float:
        """Pixels over which the choice between labels is averaged: too few to swallow the smallest objects."""
        most = (_AREA_POOLING if self.gapless else _POOLING) * patch_side(picture, patches)
        return min(most, _POOLING_OF_SIDE * self._least_side * math.sqrt(math.prod(picture.working_shape)))

    def _with_head(self, query: Query, head: Head, patches: Floats, logits: Floats) -> Floats:
        """The logits, moved by a share of how the head differed from the classifier of its time."""
        picture, values, masks = query.picture, log_odds(logits), _head_maps(query, head)["masks"]
        same = np.array_equal(head.linear_coef, self.coef)
        then = values.copy() if same else log_odds(pixel_logits(picture, patches, head.linear_coef))
        earlier = dict(zip(map(label_key, head.linear_labels), then, strict=True))
        for own, label in zip(values, self.shapes, strict=True):
            if share := query.adapters.use(label).head:
                seen = from_canvas(masks[head.index_of(label)], picture.working_shape).clip(-SURE, SURE)
                own += share * (seen - earlier.get(label_key(label), own))
        return from_log_odds(values)

    def _outlined(self, query: Query, regions: list[Region], maps: Arrays) -> tuple[Region, ...]:
        """The regions, as the segmenter draws them where it does that better."""
        perception, picture, adapters = query.perception, query.picture, query.adapters
        learned = {index: it for index, region in enumerate(regions) if (it := adapters.redrawing(region.label))}
        plain = [
            index
            for index, region in enumerate(regions)
            if self.shapes[region.label].sharpen and not adapters.use(region.label).head and index not in learned
        ]
        boxes = stack(region.mask.xyxy for region in regions)
        outliner = perception.outliner(picture, boxes[[*plain, *learned]])
        masks = {index: it.mask() for index, it in zip(plain, outliner.outlines(boxes[plain]), strict=True)}
        boxed = [index for index in learned if not adapters.use(regions[index].label).from_middle]
        outlines = dict(zip(boxed, outliner.outlines(boxes[boxed], [learned[it] for it in boxed]), strict=True))
        for index, prompt in learned.items():
            mask = regions[index].mask
            if index in outlines:
                share, outline = _SEGMENTER_SHARE, outlines[index]
            else:
                share, outline = 1.0, outliner.prompted_outline(None, [middle(mask)], prompt, near=mask.xyxy)
            left, top, right, bottom = outline.xyxy
            sureness = np.abs(logit((maps["chance"][top:bottom, left:right] + 0.5) / 256))
            own = np.where(mask.window(outline.xyxy), sureness, -sureness)
            mixed = own + share * (outline.logits.clip(-SURE, SURE) - own)
            masks[index] = replace(outline, logits=mixed).mask()
        return tuple(
            replace(region, mask=masks[i]) if i in masks and masks[i].iou(region.mask) >= _SAME_REGION else region
            for i, region in enumerate(regions)
        )


def _head_maps(query: Query, head: Head) -> Arrays:
    return query.perception.head_maps(query.picture, head.weights, head.digest)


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


def _in_boxes(examples: PixelExamples, boxes_by_episode: Sequence[Floats]) -> Flags:
    inside = np.zeros(len(examples), bool)
    for number, boxes in enumerate(boxes_by_episode):
        xy = examples.samples.xy[examples.episode == number, None]
        inside[examples.episode == number] = np.any(np.all((xy >= boxes[:, :2]) & (xy < boxes[:, 2:]), axis=2), axis=1)
    return inside
