"""What changed between served and submitted regions, found by comparing pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import compress, pairwise
from typing import Any

import cv2
import numpy as np

from insightseg_core.data.masks import TOUCHING, Mask, Shape
from insightseg_core.data.regions import Layout, Region
from insightseg_core.data.touching import held_as_one

_PART_WIDTH = 0.008  # of the image's diagonal: anything thinner is a matter of where the edge runs
_PART_AREA = 0.001  # of the image; or `_PART_SHARE` of the region, for small ones
_PART_SHARE = 0.2
_SAME_BOX = 0.35  # IoU


class CorrectionKind(StrEnum):
    MISSED = "missed"
    FALSE = "false"
    RELABELLED = "relabelled"
    PART_ADDED = "part_added"
    PART_ERASED = "part_erased"
    BOUNDARY = "boundary"
    SPLIT = "split"
    MERGED = "merged"


PART_KINDS = (CorrectionKind.PART_ADDED, CorrectionKind.PART_ERASED)
REGROUPINGS = (CorrectionKind.SPLIT, CorrectionKind.MERGED)
"""The kinds that change no pixel's label, only where one object ends and the next begins."""


@dataclass(frozen=True)
class Correction:
    kind: CorrectionKind
    label: str
    """The label that is right, or for FALSE and PART_ERASED the one that was wrong."""
    mask: Mask
    """The region or part concerned. For BOUNDARY, the pixels that changed sides; for SPLIT and MERGED, the group."""
    previous_label: str | None = None
    """For RELABELLED, the label that was served."""
    note: str = ""
    insights: tuple[str, ...] = ()
    """The insights that had shaped the served region."""
    previous_mask: Mask | None = None
    """For RELABELLED, the pixels that `previous_label` lost."""

    def to_json(self) -> dict[str, Any]:
        masks = {
            "mask": self.mask.to_rle(),
            "previous_mask": self.previous_mask.to_rle() if self.previous_mask else None,
        }
        return {**vars(self), **masks, "insights": list(self.insights)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Correction:
        masks = {name: data[name] and Mask.from_rle(data[name]) for name in ("mask", "previous_mask")}
        return cls(**{**data, **masks, "kind": CorrectionKind(data["kind"]), "insights": tuple(data["insights"])})


def issue_count(kinds: Iterable[CorrectionKind]) -> float:
    """The paper's I: each correction counts 1, and a boundary edit 0.1."""
    return round(sum(0.1 if kind is CorrectionKind.BOUNDARY else 1.0 for kind in kinds), 6)


def passes_gate(issue_counts: Sequence[float]) -> bool:
    """The paper's gate: I fell by 1 or more, and no step raised it by over 0.5. An annotator's counts are (I, 0)."""
    rises = (round(after - before, 6) for before, after in pairwise(issue_counts))
    return round(issue_counts[0] - issue_counts[-1], 6) >= 1 and all(rise <= 0.5 for rise in rises)


def find_corrections(
    shape: Shape, served: Sequence[Region], submitted: Sequence[Region], ignored: Sequence[Region] = (), across: int = 1
) -> list[Correction]:
    """Compare each label's pixels as a whole, so that redrawing, merging or splitting an object is no miss.

    Inside an `ignored` region, its label is neither right nor wrong. In an image that is seen as `across` tiles, a
    part is measured against a tile.
    """
    labels = dict.fromkeys(region.label for region in (*served, *submitted))
    before, after, skip = (
        {label: Mask.union(shape, (r.mask for r in regions if r.label == label)) for label in labels}
        for regions in (served, submitted, ignored)
    )
    skip = {label: mask - after[label] for label, mask in skip.items()}
    judged = [r for r in served if 2 * r.mask.overlap(skip[r.label]) < r.mask.area]
    olds, news = Layout(served), Layout(submitted)
    allowed = {label: after[label] | skip[label] for label in labels}
    kept, gone = _partition(judged, lambda r: _survives(r, news.near(r.mask), allowed[r.label]))
    # A region that was mostly added is a miss even if a bit of it was served: it teaches as if drawn from nothing.
    found, added = _partition(
        [r for r in submitted if r.mask],
        lambda r: _survives(r, olds.near(r.mask) if r.box_only else (), before[r.label]),
    )

    corrections: list[Correction] = []
    relabelled: set[int] = set()
    vanished = Layout(gone)
    for new in added:
        rivals = (r for r in vanished.near(new.mask) if r.label != new.label)
        old = max(rivals, key=lambda r: r.mask.iou(new.mask), default=None)
        if old and old.mask.iou(new.mask) >= 0.5:
            relabelled.add(id(old))
            lost = old.mask - after[old.label]
            corrections.append(
                Correction(CorrectionKind.RELABELLED, new.label, new.mask, old.label, new.note, old.insights, lost)
            )
        else:
            corrections.append(Correction(CorrectionKind.MISSED, new.label, new.mask, note=new.note))
    for old in gone:
        if id(old) not in relabelled:
            lost = old.mask if old.box_only else old.mask - after[old.label]
            corrections.append(Correction(CorrectionKind.FALSE, old.label, lost, note=old.note, insights=old.insights))

    for label in labels:
        sides = [[r for r in regions if r.label == label] for regions in (kept, found)]
        corrections += _outline_edits(sides[0], sides[1], before[label], allowed[label], across)
        corrections += _regroupings(sides[0], sides[1], across)
    return corrections


def solid_parts(change: Mask, least_area: float, across: int = 1) -> list[Mask]:
    """The blobs in a difference between two masks that are too thick and too large to be edge noise."""
    if change.area < max(least_area, 1):
        return []
    width = 2 * max(1, round(_PART_WIDTH / 2 * math.hypot(*change.shape) / across)) + 1
    kernel = np.ones((width, width), np.uint8)
    core = cv2.morphologyEx(change.pixels.view(np.uint8), cv2.MORPH_OPEN, kernel, borderValue=0)
    pieces = Mask.from_crop(change.shape, change.top, change.left, core).pieces()
    return [piece for piece in pieces if piece.area >= least_area]


def _partition(regions: Sequence[Region], test: Callable[[Region], bool]) -> tuple[list[Region], list[Region]]:
    passed = [test(region) for region in regions]
    return list(compress(regions, passed)), list(compress(regions, (not one for one in passed)))


def _survives(region: Region, others: Sequence[Region], their_pixels: Mask) -> bool:
    """Whether the other side has this object too: it covers half of it, or has a region that lies on it."""
    if region.box_only:  # boxes of different objects overlap freely, so each must have a counterpart of its own
        return any(o.label == region.label and o.mask.iou(region.mask) >= _SAME_BOX for o in others)
    if 2 * region.mask.overlap(their_pixels) >= region.mask.area:
        return True
    for other in others:
        if other.label == region.label and (shared := region.mask.overlap(other.mask)):
            least = 0.05 if region.id and region.id == other.id else 0.3  # less than 5% left is a deletion
            if shared >= least * region.mask.area and 2 * shared >= other.mask.area:
                return True
    return False


def _regroupings(olds: list[Region], news: list[Region], across: int) -> list[Correction]:
    """Splits and merges among the regions of one label that exist on both sides."""
    if not (olds and news):
        return []
    diagonal = math.hypot(*olds[0].mask.shape) / across
    cut = max(TOUCHING, round(_PART_WIDTH * diagonal))  # a hand leaves a gap where it splits
    edits = []
    for old, group, mask in held_as_one(olds, news, cut):
        note = next((new.note for new in group if new.note), old.note)
        edits.append(Correction(CorrectionKind.SPLIT, old.label, mask, note=note, insights=old.insights))
    for new, group, mask in held_as_one(news, olds):
        edits.append(Correction(CorrectionKind.MERGED, new.label, mask, note=new.note, insights=group[0].insights))
    return edits


def _outline_edits(olds: list[Region], news: list[Region], before: Mask, after: Mask, across: int) -> list[Correction]:
    """Parts and boundary edits among the regions of one label that exist on both sides."""
    edits: list[Correction] = []
    rest: dict[int, tuple[Region, list[Mask]]] = {}
    seen, old_layout, new_layout = Mask.empty(before.shape), Layout(olds), Layout(news)
    sides = [(old, old.mask - after, CorrectionKind.PART_ERASED) for old in olds]
    sides += [(new, new.mask - before, CorrectionKind.PART_ADDED) for new in news]
    for region, change, kind in sides:
        if not (change := change - seen):
            continue
        seen |= change
        owner = new_layout.most_on(region.mask) or region
        note, insights = owner.note or region.note, (old_layout.most_on(region.mask) or region).insights
        least = min(_PART_AREA * math.prod(before.shape) / across**2, max(_PART_SHARE * region.mask.area, 64))
        parts = [] if region.box_only else solid_parts(change, least, across)
        edits += [Correction(kind, region.label, part, note=note, insights=insights) for part in parts]
        rest.setdefault(id(owner), (owner, []))[1].append(change - Mask.union(before.shape, parts))
    for owner, changes in rest.values():
        if change := Mask.union(before.shape, changes):
            edits.append(Correction(CorrectionKind.BOUNDARY, owner.label, change, note=owner.note))
    return edits
