"""Changing existing regions by clicks. Each click adds or removes one connected part, and no other pixel."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from skimage.morphology import h_maxima
from skimage.segmentation import watershed

from insightseg_core.data.clicking import Point, Segment, depth, lies_on, middle
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region

_SAME_OBJECT = 0.4  # of the object at a click that lies in a region; for a neighbour it is seldom more
_SLIVER = 0.1  # of an object: less is a matter of where the edge runs
_MOST_ADDED = 2.0  # times a region's area; a larger part is the scene around it
_MOST_REMOVED = 0.8  # of a region; a larger part is the object itself
_WAIST = 0.2  # of a region's greatest depth: by how much it must narrow between two lobes
_LOBE_SIDE = 256  # pixels to which a region is shrunk to find its lobes, which is slow
_RIM = 0.15  # of a part's depth: what is thinner runs along the edge, and is not what was clicked


def repair(regions: Sequence[Region], points: Sequence[Point], label: str | None, segment: Segment) -> list[Region]:
    """The regions that the clicks are about, as changed by them. Empty if they ask for a new object.

    `label` is the one that was chosen for the clicks, if any. A negative click is about the region under it, and a
    positive one about the region of the click before.
    """
    target = _first_target(regions, points, label, segment)
    if target is None:
        return []
    present, changed = {region.id: region for region in regions}, {}
    for point in points:
        if not point[2] and not lies_on(point, target.mask):
            target = _under(point, list(present.values()), label) or target
        if point[2]:
            others = [r.mask for r in present.values() if r.id != target.id and not lies_on(point, r.mask)]
            mask = target.mask | _missing_part(target, point, Mask.union(target.mask.shape, others), segment)
        else:
            mask = target.mask - _excess_part(target, point, segment)
        target = present[target.id] = changed[target.id] = replace(target, mask=mask)
    return list(changed.values())


def _first_target(
    regions: Sequence[Region], points: Sequence[Point], label: str | None, segment: Segment
) -> Region | None:
    first = points[0]
    if not first[2]:
        return next(filter(None, (_under(point, regions, label) for point in points if not point[2])), None)
    candidates = [region for region in regions if label in (None, region.label)]
    if not candidates:
        return None
    found = segment(label, None, (first,))
    if under := _under(first, candidates, label):
        if found.iou(under.mask) >= _SAME_OBJECT or _continuation(under.mask, found):
            return under
        # The click is on something within the region, unless a later one can only be meant for the region.
        for index, point in enumerate(points[1:], 1):
            inside = lies_on(point, under.mask)
            if point[2] and not inside:
                return under
            if not point[2] and inside and not lies_on(point, segment(label, None, tuple(points[:index]))):
                return under
        return None
    nearest = max(candidates, key=lambda region: region.mask.overlap(found))
    return nearest if _is_one_object(nearest.mask, found, first) else None


def _under(point: Point, regions: Sequence[Region], label: str | None) -> Region | None:
    """Of several, one with the chosen label, and then the smallest."""
    under = (region for region in regions if lies_on(point, region.mask))
    return min(under, key=lambda region: (region.label != label, region.mask.area), default=None)


def _is_one_object(mask: Mask, found: Mask, point: Point) -> bool:
    """Whether what was found at a click continues a mask. The segmenter also joins objects that only touch."""
    if not found or found.overlap(mask) < _SAME_OBJECT * found.area:
        return False
    lobe = _lobe_at(mask | found, point)
    return 2 * lobe.area < mask.area or lobe.overlap(mask) > _SLIVER * lobe.area


def _continuation(mask: Mask, found: Mask) -> Mask:
    """The largest part of an object that a mask lacks, if the mask is of that object."""
    if beyond := found - mask:
        point = middle(beyond)
        part = _part_at(beyond, point)
        if part.area > _SLIVER * found.area and _is_one_object(mask, found, point):
            return part
    return Mask.empty(mask.shape)


def _missing_part(region: Region, point: Point, others: Mask, segment: Segment) -> Mask:
    mask, found = region.mask, segment(region.label, None, (point,))
    if lies_on(point, mask):
        return _continuation(mask, found - others)
    if found.area - found.overlap(mask) > _MOST_ADDED * mask.area:
        x, y, _ = point
        box = (mask | Mask.from_box(mask.shape, (x - 1, y - 1, x + 1, y + 1))).xyxy
        found = segment(region.label, box, (middle(mask), point))
    return _part_at(found - mask - others, point)


def _excess_part(region: Region, point: Point, segment: Segment) -> Mask:
    """The thing at the click; or what the object loses by a negative point there; or else the lobe there."""
    mask, spot = region.mask, (point[0], point[1], True)
    if not lies_on(point, mask):
        return Mask.empty(mask.shape)

    def is_part(part: Mask) -> bool:
        return 0 < part.area <= _MOST_REMOVED * mask.area

    if is_part(part := _part_at(mask & segment(None, None, (spot,)), point)):
        return part
    lobe = _lobe_at(mask, point)
    kept = segment(region.label, None, (middle(mask - lobe or mask), point))
    if is_part(part := _part_at(mask - kept, point)):
        return part
    return lobe if lobe.area < mask.area else Mask.empty(mask.shape)


def _part_at(difference: Mask, point: Point) -> Mask:
    """The piece at a point, without the thin rim by which two outlines of one object differ."""
    piece = _piece_at(difference, point)
    if not piece:
        return piece
    reach = max(round(_RIM * float(depth(piece).max())), 1)
    kernel = np.ones((2 * reach + 1,) * 2, np.uint8)
    opened = cv2.morphologyEx(piece.pixels.view(np.uint8), cv2.MORPH_OPEN, kernel, borderValue=0)
    core = _piece_at(Mask.from_crop(piece.shape, piece.top, piece.left, opened), point)
    if not core:
        return piece
    # Opening also cuts off the part's corners, which would be left behind as specks.
    grown = cv2.dilate(core.window(piece.xyxy).view(np.uint8), kernel, iterations=2)
    return _piece_at(piece & Mask.from_crop(piece.shape, piece.top, piece.left, grown), point)


def _piece_at(mask: Mask, point: Point) -> Mask:
    return next((piece for piece in mask.pieces() if lies_on(point, piece)), Mask.empty(mask.shape))


def _lobe_at(mask: Mask, point: Point) -> Mask:
    """The piece at a point, up to where it narrows to a waist."""
    piece = _piece_at(mask, point)
    if not piece:
        return piece
    step = math.ceil(max(piece.pixels.shape) / _LOBE_SIDE)
    depths = np.pad(depth(piece)[::step, ::step], 1)
    if not depths.any():
        return piece
    peaks = cv2.connectedComponents(h_maxima(depths, _WAIST * float(depths.max())))[1]
    basins = watershed(-depths, peaks, connectivity=2)[1:-1, 1:-1].repeat(step, axis=0).repeat(step, axis=1)
    basins = basins[: piece.pixels.shape[0], : piece.pixels.shape[1]] * piece.pixels
    lobes = (Mask.from_crop(piece.shape, piece.top, piece.left, basins == n) for n in range(1, basins.max() + 1))
    return next((lobe for lobe in lobes if lies_on(point, lobe)), piece)
