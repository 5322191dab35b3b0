"""Labels that a team lets overlap: a part on a whole, such as a wheel on a car whose mask includes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Layout, Region
from insightseg_core.learning.causes import CauseMap
from insightseg_core.learning.evidence import Overlaps
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.training import TrainingSet

_INCLUDED = 0.5  # of a part in the whole's mask; less is two outlines that were drawn loosely
_IN_HULL = 0.25  # of a part in the convex hull of the whole, for it to lie there: a wheel sticks out by over half
_LATEST = 16  # observations that decide, so that a changed habit wins


@cacheable
@dataclass(frozen=True)
class OverlapRule:
    """Regions of `whole` include the regions of `part` that lie on them."""

    part: str
    whole: str
    insights: tuple[str, ...]
    """The one that says to include the part, if an annotator added it to a served whole."""


def observe_overlaps(episode: Episode, causes: CauseMap) -> Overlaps | None:
    """A row for each submitted region that lies on a larger one of another label."""
    regions, labels = [region for region in episode.submitted if not region.box_only], episode.policy.labels
    layout, rows = Layout(regions), []
    for part in regions:
        near = layout.near(part.mask)
        for label in sorted({region.label for region in near} - {part.label}):
            if whole := _carrier(part.mask, [region for region in near if region.label == label]):
                included = part.mask.overlap(whole.mask) >= _INCLUDED * part.mask.area
                rows.append((labels.index(part.label), labels.index(label), included, causes.behind(part.mask)))
    if not rows:
        return None
    parts, wholes, flags, behind = np.array(rows, np.int32).T.copy()
    return Overlaps(parts, wholes, flags > 0, behind)


def fit_overlaps(training: TrainingSet) -> tuple[OverlapRule, ...]:
    """A rule for each pair of labels whose whole mostly included the part, if an annotator's edit showed that."""
    names = {label_key(label): label for label in training.priors}
    observed: dict[tuple[str, ...], list[tuple[bool, float, str]]] = {}
    for episode in training.episodes:
        if (rows := episode.regions.overlaps) and (rows := rows[episode.weight[rows.cause] > 0]):
            columns = rows.part, rows.whole, rows.included, episode.weight[rows.cause], episode.insight[rows.cause]
            for part, whole, included, weight, insight in zip(*(column.tolist() for column in columns), strict=True):
                pair = tuple(names.get(label_key(episode.episode.labels[index]), "") for index in (part, whole))
                observed.setdefault(pair, []).append((included, weight, insight))
    rules = []
    for (part, whole), seen in sorted(observed.items()):
        edits = [insight for included, _, insight in seen if included and insight]
        mostly = sum(weight if included else -weight for included, weight, _ in seen[-_LATEST:]) > 0
        if part and whole and part != whole and edits and mostly:
            adding = training.active(whole, [CorrectionKind.PART_ADDED])
            named = tuple(insight for insight in edits if insight in adding)
            rules.append(OverlapRule(part, whole, named[-1:]))
    return tuple(rules)


def with_parts(regions: Sequence[Region], rules: Sequence[OverlapRule]) -> tuple[Region, ...]:
    """The regions, with each part added to the whole that it lies on."""
    done = {id(region): region for region in regions}
    for rule in rules:
        wholes = Layout(region for region in regions if region.label == rule.whole and not region.box_only)
        for part in (region for region in regions if region.label == rule.part and not region.box_only):
            if carrier := _carrier(part.mask, wholes.near(part.mask)):
                whole = done[id(carrier)]
                insights = tuple(dict.fromkeys((*whole.insights, *rule.insights)))
                done[id(carrier)] = replace(whole, mask=whole.mask | part.mask, insights=insights)
    return tuple(done.values())


def _carrier(part: Mask, regions: Sequence[Region]) -> Region | None:
    """The larger region that a part lies on, whether or not its mask includes the part."""
    touched = [region for region in regions if region.mask.area > part.area and part.touches(region.mask)]
    ranked = [(part.overlap(region.mask), part.overlap(_hull(region.mask)), region) for region in touched]
    lying = [each for each in ranked if each[1] >= _IN_HULL * part.area]
    return max(lying, key=lambda each: each[:2])[2] if lying else None


def _hull(mask: Mask) -> Mask:
    contours, _ = cv2.findContours(mask.pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(mask.pixels.shape, np.uint8)
    cv2.fillConvexPoly(filled, cv2.convexHull(np.concatenate(contours)), 1)
    return Mask.from_crop(mask.shape, mask.top, mask.left, filled)
