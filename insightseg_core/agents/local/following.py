"""Following written rules: each changes the predicted regions that are within its limits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.boxes import as_box, ious, stack
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.images import Picture
from insightseg_core.data.insights import Insight
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.regions import Prediction, Region, Suppression
from insightseg_core.data.rules import WrittenRule
from insightseg_core.data.tiles import tiles_of
from insightseg_core.data.traits import Flags, as_shares, measure
from insightseg_core.learning.inventory import detected
from insightseg_core.learning.matching import names_meant, within
from insightseg_core.models.objects import NATURAL_CUT, Objects
from insightseg_core.models.perception import Perception

_SAME_BOX = 0.5  # IoU
_ORDER = (CorrectionKind.MISSED, CorrectionKind.RELABELLED, CorrectionKind.FALSE)  # and then the parts


@dataclass(frozen=True)
class Instruction:
    """A rule, with what to name as the cause of a change: an insight's id, or else a guideline."""

    rule: WrittenRule
    insight: str = ""
    guideline: str = ""


@dataclass(frozen=True)
class Follower:
    perception: Perception
    picture: Picture
    policy: Policy
    across: int
    """The tiles along the longer side in which the image is seen."""
    vouching: Callable[[Sequence[Region]], Sequence[str]]
    """For each region, the insight of a correction that outranks the guidelines, or ""."""

    def follow(self, prediction: Prediction, instructions: Sequence[Instruction]) -> Prediction:
        """The prediction's regions may overlap, but none may be another's duplicate."""
        for instruction in sorted(filter(None, map(self._in_policy, instructions)), key=_turn):
            act = {
                CorrectionKind.MISSED: self._find if instruction.rule.thing else self._limit,
                CorrectionKind.RELABELLED: self._relabel,
                CorrectionKind.FALSE: self._leave_out,
            }.get(instruction.rule.kind, self._change_parts)
            prediction = act(prediction, instruction)
        return prediction

    def _in_policy(self, instruction: Instruction) -> Instruction | None:
        rule = instruction.rule.renamed(lambda name: self.policy.find(name) or name)
        if not {rule.label, rule.subject} <= {*self.policy.labels}:
            return None
        other = rule.limits.other  # a label that is not predicted now is not known to be absent
        seen = not other or other in self.policy.labels or names_meant(other, self.perception.detector.classes)
        return replace(instruction, rule=rule) if seen else None

    def _find(self, prediction: Prediction, instruction: Instruction) -> Prediction:
        rule, shape = instruction.rule, prediction.shape
        objects = self._objects_meant(rule.thing or "", NATURAL_CUT)
        boxes, there = as_shares(objects.xyxy, self.picture.working_shape), _boxes(_own(prediction, rule.label), shape)
        new = ious(boxes, there).max(axis=1, initial=0) < _SAME_BOX
        new &= self._within(prediction, rule, boxes, np.vstack([there, boxes[new]]))
        masks = self.perception.masks(self.picture, [as_box(box) for box in objects.xyxy[new]])
        found = (
            Region(rule.label, mask.resized(shape), score, insights=(instruction.insight,))
            for mask, score in zip(masks, objects.scores[new].tolist(), strict=True)
            if mask
        )
        return replace(prediction, regions=(*prediction.regions, *found))

    def _limit(self, prediction: Prediction, instruction: Instruction) -> Prediction:
        """A learned insight keeps only those of its finds that are within its limits."""
        inside = set(map(id, self._chosen(prediction, instruction.rule)))
        kept = (it for it in prediction.regions if instruction.insight not in it.insights or id(it) in inside)
        return replace(prediction, regions=tuple(kept))

    def _relabel(self, prediction: Prediction, instruction: Instruction) -> Prediction:
        chosen, label = self._chosen(prediction, instruction.rule), instruction.rule.label
        return _with(prediction, {id(it): replace(_naming(it, instruction.insight), label=label) for it in chosen})

    def _leave_out(self, prediction: Prediction, instruction: Instruction) -> Prediction:
        """What is left out already names the rule as well, since retiring its own causes would not bring it back."""
        rule, shape = instruction.rule, prediction.shape
        names = tuple(filter(None, [instruction.insight]))
        rivals, suppressed = _boxes(_own(prediction, rule.label), shape), list(prediction.suppressed)
        for number, gone in enumerate(suppressed):
            box = as_shares(stack([gone.xyxy]), shape)
            if (
                gone.label == rule.label
                and not gone.rule
                and self._within(prediction, rule, box, np.vstack([rivals, box]))
            ):
                suppressed[number] = replace(gone, insights=names and gone.insights + names, rule=instruction.guideline)
        chosen = self._chosen(prediction, rule)
        vouched = self.vouching(chosen) if chosen and instruction.guideline else [""] * len(chosen)
        changes = {
            id(it): _naming(it, insight) if insight else None for it, insight in zip(chosen, vouched, strict=True)
        }
        dropped = (it for it in chosen if not changes[id(it)])
        suppressed += (Suppression(it.label, it.mask.xyxy, names, instruction.guideline) for it in dropped)
        return replace(_with(prediction, changes), suppressed=tuple(suppressed))

    def _change_parts(self, prediction: Prediction, instruction: Instruction) -> Prediction:
        """A part is smaller than its region, and touches it."""
        rule, changes = instruction.rule, dict[int, Region | None]()
        chosen = [region for region in self._chosen(prediction, rule) if not region.box_only]
        if label := self.policy.find(rule.thing or ""):
            parts = [region.mask for region in _own(prediction, label)]
        else:
            boxes = [as_box(box) for box in self._objects_meant(rule.thing or "").xyxy] if chosen else []
            parts = [mask.resized(prediction.shape) for mask in self.perception.masks(self.picture, boxes)]
        for region in chosen:
            own = (part for part in parts if 2 * part.area < region.mask.area and part.touches(region.mask))
            part = Mask.union(prediction.shape, own)
            mask = region.mask | part if rule.kind is CorrectionKind.PART_ADDED else region.mask - part
            if mask and mask != region.mask:
                changes[id(region)] = replace(_naming(region, instruction.insight), mask=mask)
        return _with(prediction, changes)

    def _chosen(self, prediction: Prediction, rule: WrittenRule) -> list[Region]:
        regions = _own(prediction, rule.subject)
        boxes = _boxes(regions, prediction.shape)
        return [regions[row] for row in np.flatnonzero(self._within(prediction, rule, boxes, boxes))]

    def _within(self, prediction: Prediction, rule: WrittenRule, boxes: Floats, rivals: Floats) -> Flags:
        others = {}
        if (other := rule.limits.other) and len(boxes):
            if label := self.policy.find(other):
                others[label_key(other)] = _boxes(_own(prediction, label), prediction.shape)
            else:
                others[label_key(other)] = as_shares(self._objects_meant(other).xyxy, self.picture.working_shape)
        return within(rule.limits, measure(boxes, rivals, others))

    def _objects_meant(self, word: str, least_score: float = 0) -> Objects:
        found = self._detected
        rows = np.flatnonzero(found.among(names_meant(word, self.perception.detector.classes)))
        return found.take(rows[found.scores[rows] >= least_score])

    @cached_property
    def _detected(self) -> Objects:
        """In the picture's working pixels."""
        if self.across == 1:
            return detected(self.perception, self.picture)
        whole, objects = self.picture.in_detail(), Objects.none()
        for tile in tiles_of(whole, self.across):
            found = detected(self.perception, tile.picture)
            boxes = stack(tile.place_box(as_box(box)) for box in found.xyxy)
            own = np.flatnonzero([tile.owns(as_box(box)) for box in boxes])
            xyxy = as_shares(boxes[own], whole.working_shape) * np.tile(self.picture.working_shape[::-1], 2)
            objects += replace(found.take(own), xyxy=xyxy.astype(np.float32))
        return objects


def overlapping(rules: Iterable[Insight], policy: Policy) -> set[tuple[str, str]]:
    """The pairs of labels of which rules have one include the other."""
    including = (it.written for it in rules if it.written and it.kind is CorrectionKind.PART_ADDED)
    pairs = ((policy.find(rule.thing or ""), policy.find(rule.label)) for rule in including)
    return {(part, whole) for part, whole in pairs if part and whole}


def _turn(instruction: Instruction) -> tuple[int, bool]:
    """Rules that rank or count regions come after the others of their kind, and so see only what those have left."""
    kind, limits = instruction.rule.kind, instruction.rule.limits
    counts = any((limits.beyond_largest, limits.among_largest, limits.min_count, limits.max_count))
    return _ORDER.index(kind) if kind in _ORDER else len(_ORDER), counts


def _own(prediction: Prediction, label: str) -> list[Region]:
    return [region for region in prediction.regions if region.label == label]


def _boxes(regions: Sequence[Region], shape: Shape) -> Floats:
    return as_shares(stack(region.mask.xyxy for region in regions), shape)


def _naming(region: Region, insight: str) -> Region:
    return replace(region, insights=tuple(dict.fromkeys((*region.insights, insight))))


def _with(prediction: Prediction, changes: dict[int, Region | None]) -> Prediction:
    """`changes` has what takes a region's place, by its `id`."""
    return replace(prediction, regions=tuple(filter(None, (changes.get(id(it), it) for it in prediction.regions))))
