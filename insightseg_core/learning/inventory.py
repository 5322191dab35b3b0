"""Listing the boxes of an episode, so that what annotators did to which regions can be counted without the image."""

from collections.abc import Sequence

import numpy as np

from insightseg_core.data.boxes import stack
from insightseg_core.data.corrections import PART_KINDS, Correction, CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.images import WORKING_SIDE, Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.regions import Layout, Region
from insightseg_core.data.traits import as_shares
from insightseg_core.learning.evidence import Boxes, Inventory, Role, name_hash
from insightseg_core.models.objects import Objects, is_asked
from insightseg_core.models.perception import Perception

LEAST_SCORE = 0.2
"""From which a detected object counts in a relation."""

_TO_SUBMITTED = (CorrectionKind.MISSED, CorrectionKind.PART_ADDED, CorrectionKind.MERGED)


def side_of(kind: CorrectionKind) -> Role:
    """The regions among which those of a kind of correction are counted."""
    return Role.SUBMITTED if kind in _TO_SUBMITTED else Role.SERVED


def detected(perception: Perception, picture: Picture) -> Objects:
    """What the trained detector sees, in working pixels."""
    found = perception.objects(picture, perception.detector.classes[:1])
    return found.take(np.flatnonzero(found.scores >= LEAST_SCORE))


def take_inventory(perception: Perception, episode: Episode) -> Inventory:
    """A detector that knows none of the labels is out of its depth, and so is one that sees only tiles."""
    labels, shape = episode.policy.labels, episode.picture.working_shape
    meanings = [perception.classes_for(label) for label in labels]
    trained = [not all(map(is_asked, names)) for names in meanings]
    objects = detected(perception, episode.picture) if any(trained) and max(shape) <= WORKING_SIDE else Objects.none()
    classes = sorted(set(objects.names).difference(*meanings))

    regions = {Role.SERVED: episode.served.regions, Role.SUBMITTED: episode.submitted}
    layouts, kept = {role: Layout(own) for role, own in regions.items()}, Layout(episode.submitted)
    ignored = {it: Mask.union(shape, (r.mask for r in episode.ignored if r.label == it)) for it in labels}
    rows, row_of = list[tuple[Role, int, Box]](), {}
    for role, own in regions.items():
        for region in own:
            unjudged = role is Role.SERVED and _is_ignored(region, ignored[region.label], kept)
            row_of[role, id(region)] = len(rows)
            rows.append((Role.UNJUDGED if unjudged else role, labels.index(region.label), region.mask.xyxy))
    corrected = np.full((len(episode.corrections), 2), -1, np.int32)
    for index, edit in enumerate(episode.corrections):
        role = side_of(edit.kind)
        if edit.kind is not CorrectionKind.BOUNDARY and (owner := _owner(edit, layouts[role].near(edit.mask))):
            corrected[index, 0] = row_of[role, id(owner)]
        if edit.kind in PART_KINDS:
            corrected[index, 1] = len(rows)
            rows.append((Role.PART, labels.index(edit.label), edit.mask.xyxy))
    rows += [(Role.UNJUDGED, labels.index(it.label), it.xyxy) for it in episode.served.suppressed if it.label in labels]
    seen = zip(objects.names, objects.xyxy.tolist(), strict=True)
    rows += [(Role.DETECTED, classes.index(name), tuple(box)) for name, box in seen if name in classes]
    roles, names = (np.array([row[column] for row in rows], np.int32) for column in (0, 1))
    under = np.zeros(len(rows), np.int64)
    for region in episode.submitted:
        served = (it for it in layouts[Role.SERVED].near(region.mask) if it.label == region.label and it.insights)
        if found := next((it for it in served if 2 * it.mask.overlap(region.mask) >= region.mask.area), None):
            under[row_of[Role.SUBMITTED, id(region)]] = name_hash(found.insights[0])
    boxes = Boxes(roles, names, as_shares(stack(row[2] for row in rows), shape), under)
    return Inventory(boxes, corrected, np.array(trained), np.frombuffer("\n".join([*classes, ""]).encode(), np.uint8))


def _is_ignored(region: Region, ignored: Mask, submitted: Layout) -> bool:
    if 2 * region.mask.overlap(ignored) < region.mask.area:
        return False
    drawn = (other.mask for other in submitted.near(region.mask) if other.label == region.label)
    return 2 * region.mask.overlap(ignored - Mask.union(ignored.shape, drawn)) >= region.mask.area


def _owner(edit: Correction, near: Sequence[Region]) -> Region | None:
    own = (region for region in near if region.label == (edit.previous_label or edit.label))
    return max(own, key=lambda region: region.mask.iou(edit.mask), default=None)
