"""Regions that touch: which form a group, and which of them the other side of an edit holds as one."""

from collections.abc import Iterator, Sequence

import scipy

from insightseg_core.data.masks import TOUCHING, Mask
from insightseg_core.data.regions import Layout, Region

_LEAST_MEMBER = 0.1  # of the largest in a group: a smaller region is a speck, and no object of its own


def touching_groups(regions: Sequence[Region], gap: int = TOUCHING) -> list[list[Region]]:
    """Regions in chains with at most `gap` pixels between neighbours, in order. A lone one is a group too."""
    layout, groups = Layout(regions), scipy.cluster.hierarchy.DisjointSet(map(id, regions))
    for region in regions:
        for other in layout.near(region.mask, gap + 1):
            if not groups.connected(id(region), id(other)) and region.mask.touches(other.mask, gap):
                groups.merge(id(region), id(other))
    members: dict[int, list[Region]] = {}
    for region in regions:
        members.setdefault(groups[id(region)], []).append(region)
    return list(members.values())


def held_as_one(
    wholes: Sequence[Region], parts: Sequence[Region], gap: int = TOUCHING
) -> Iterator[tuple[Region, list[Region], Mask]]:
    """Each group of touching `parts`, largest first, that one of the `wholes` covers; and the pixels that they share.

    Only a connected piece of a whole counts. An editor shows a region's pieces as polygons of their own, and holds
    many separate objects in one brush region, and neither says where one object ends and the next begins.
    """
    layout = Layout(part for part in parts if not part.box_only)
    for whole in wholes:
        inside = [] if whole.box_only else _covered(whole.mask, layout)
        for piece in whole.mask.pieces() if len(inside) > 1 else ():
            for group in touching_groups(_distinct(_covered(piece, layout)), gap):
                if len(group) > 1:
                    yield whole, group, Mask.union(piece.shape, (part.mask for part in group)) & piece


def _covered(mask: Mask, layout: Layout) -> list[Region]:
    return [region for region in layout.near(mask) if 2 * region.mask.overlap(mask) > region.mask.area]


def _distinct(regions: Sequence[Region]) -> list[Region]:
    """Largest first, without specks and without those that mostly repeat a larger one."""
    kept: list[Region] = []
    for region in sorted(regions, key=lambda region: -region.mask.area):
        repeats = any(2 * region.mask.overlap(larger.mask) > region.mask.area for larger in kept)
        if not kept or (not repeats and region.mask.area >= _LEAST_MEMBER * kept[0].mask.area):
            kept.append(region)
    return kept
