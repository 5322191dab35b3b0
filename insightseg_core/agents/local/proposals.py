"""The local Worker's second source of regions: what patch evidence sees where no detector can be trusted."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.boxes import as_box, stack
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.learning.instances import clumps, split
from insightseg_core.learning.judge import Judge
from insightseg_core.learning.proposals import propose
from insightseg_core.models.perception import Perception

_LEAST_CHANCE = 0.55
_MOST_REGIONS = 100  # of one label


def propose_regions(
    perception: Perception, picture: Picture, judge: Judge, judged: Mapping[str, Floats]
) -> tuple[list[Region], float]:
    """Regions for the labels in `judged`, outside the boxes that it gives; and how many are expected to be wrong."""
    weights, shape = judge.scene_weights, picture.working_shape
    if weights is None or not judged:
        return [], 0.0

    def compute() -> Arrays:
        return propose(picture, perception.fine_patches(picture), weights)

    maps = perception.cache.fetch((picture.digest, picture.checksum, perception.encoder, weights.tobytes()), compute)
    regions, doubt = [], 0.0
    for label, boxes in judged.items():
        setting = judge.labels[label].setting
        least, side = setting("least_area", 0) * math.prod(shape), setting("typical_side", 0) * math.prod(shape) ** 0.5
        taken = Mask.union(shape, (Mask.from_box(shape, as_box(box)) for box in boxes))
        pixels = Mask.from_dense(maps["column"] == judge.scene_labels.index(label) + 1)
        found = [part for clump in clumps(pixels)[:_MOST_REGIONS] if clump.area >= least for part in split(clump, side)]
        for mask in found:
            if mask.area >= least and 2 * mask.overlap(taken) < mask.area:
                left, top, right, bottom = mask.xyxy
                chance = float(np.mean(maps["chance"][top:bottom, left:right][mask.pixels])) / 255
                doubt += min(chance, 1 - chance)
                if chance >= _LEAST_CHANCE:
                    regions.append(Region(label, mask, chance))
    return _sharpened(perception, picture, judge, regions), doubt


def _sharpened(perception: Perception, picture: Picture, judge: Judge, regions: list[Region]) -> list[Region]:
    """Let SAM redraw the proposals of labels whose edges it draws better than colour does."""
    rough = [index for index, region in enumerate(regions) if judge.labels[region.label].setting("sharpen", 0)]
    outlines = perception.outlines(picture, stack(regions[index].mask.xyxy for index in rough))
    sharp = list(regions)
    for index, outline in zip(rough, outlines, strict=True):
        if (mask := outline.mask()).iou(regions[index].mask) >= 0.4:
            sharp[index] = replace(regions[index], mask=mask)
    return sharp
