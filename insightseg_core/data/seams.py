"""Joining the predictions for an image's tiles into one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import scipy

from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Layout, Prediction, Region, Suppression
from insightseg_core.data.tiles import Tile

_SAME_OBJECT = 0.5  # IoU of two tiles' masks, where both tiles see


def join_tiles(parts: Sequence[tuple[Tile, Prediction]]) -> Prediction:
    """One prediction in the whole's working pixels. Each tile answers for the regions that reach into its core."""
    shape = parts[0][0].whole.working_shape
    found: dict[Tile, list[Region]] = {}
    suppressed: list[Suppression] = []
    for tile, prediction in parts:
        core = Mask.from_box(shape, tile.core)
        placed = (replace(region, mask=tile.place(region.mask)) for region in prediction.regions)
        found[tile] = [region for region in placed if region.mask.overlap(core)]
        gone = (replace(it, xyxy=tile.place_box(it.xyxy)) for it in prediction.suppressed)
        suppressed += (it for it in gone if tile.owns(it.xyxy))

    seen = {id(region): (tile, region) for tile, regions in found.items() for region in regions}
    objects = scipy.cluster.hierarchy.DisjointSet(seen)
    for first, second in (pair for pair in combinations(found, 2) if pair[0].meets(pair[1].window)):
        shared, others = Mask.from_box(shape, first.window) & Mask.from_box(shape, second.window), Layout(found[second])
        for region in found[first]:
            for other in (other for other in others.near(region.mask) if other.label == region.label):
                if (region.mask & shared).iou(other.mask & shared) >= _SAME_OBJECT:
                    objects.merge(id(region), id(other))
    groups: dict[int, list[tuple[Tile, Region]]] = {}
    for key, sighting in seen.items():
        groups.setdefault(objects[key], []).append(sighting)
    risk = sum(prediction.risk or 0 for _, prediction in parts)
    return Prediction(shape, tuple(map(_as_one, groups.values())), tuple(suppressed)).with_risk(risk)


def _as_one(sightings: Sequence[tuple[Tile, Region]]) -> Region:
    """An object as a tile saw it whole, or else put together from all that saw some of it."""
    regions = [region for _, region in sightings]
    if whole := [region for tile, region in sightings if not tile.cuts(region.mask.xyxy)]:
        return max(whole, key=lambda region: region.score)
    best = max(regions, key=lambda region: region.score)
    insights = tuple(dict.fromkeys(insight for region in regions for insight in region.insights))
    return replace(best, mask=Mask.union(best.mask.shape, (region.mask for region in regions)), insights=insights)
