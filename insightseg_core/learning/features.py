"""Describing a detector's boxes by their score, size, place, company and appearance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from insightseg_core.data.arrays import Floats
from insightseg_core.data.boxes import areas, ious, overlaps, stack
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Shape
from insightseg_core.data.regions import Region
from insightseg_core.learning.evidence import DRAWN, Features, name_hash
from insightseg_core.learning.table import Halves, Ints
from insightseg_core.models.objects import NATURAL_CUT, Objects
from insightseg_core.models.perception import Perception

LEAST_SCORE = 0.1
"""Weaker objects are context for others, not candidates."""

_CALIBRATION = 0.62  # scales a detector's log-odds: it is less right than it is sure
_SCORE_RANGE = (0.02, 0.98)
_DRAWN_SCORE = 0.9
_CLOSE_IOU = 0.25  # boxes of two classes that overlap this much go together entirely
_AT_EDGE = 0.01  # of the image's side


def describe(perception: Perception, picture: Picture, objects: Objects) -> Features:
    """A row for each object, with no embedding yet: `embedded` adds that costly part to the rows that need it."""
    hashes = np.array([name_hash(name) for name in objects.names], np.int64)
    traits = _traits(objects, hashes, picture.working_shape)
    context = _context(objects, perception.detector.classes)
    return Features(hashes, prior_log_odds(objects.scores), traits, context, np.zeros((len(objects), 0), np.float16))


def embedded(perception: Perception, picture: Picture, features: Features, xyxy: Floats) -> Features:
    return replace(features, embedding=perception.embed_boxes(picture, xyxy).astype(np.float16))


def drawn_objects(regions: Sequence[Region]) -> Objects:
    """Regions that no detector found, as if one had."""
    scores = np.full(len(regions), _DRAWN_SCORE, np.float32)
    return Objects(stack(region.mask.xyxy for region in regions), (DRAWN,) * len(regions), scores)


def prior_log_odds(scores: Floats) -> Floats:
    """That each object is wanted, on the detector's word alone."""
    return np.asarray(_CALIBRATION * logit(scores.clip(*_SCORE_RANGE)), np.float32)


def _context(objects: Objects, classes: Sequence[str]) -> Halves:
    names = np.array(objects.names, str)
    other = names[:, None] != names[None]
    company = (ious(objects.xyxy, objects.xyxy) / _CLOSE_IOU).clip(0, 1) * other * np.sqrt(objects.scores)
    context = np.zeros((len(objects), len(classes)), np.float16)
    for name, closeness in zip(objects.names, company.T, strict=True):
        if name in classes:
            context[:, classes.index(name)] = np.maximum(context[:, classes.index(name)], closeness)
    return context


def _traits(objects: Objects, hashes: Ints, shape: Shape) -> Floats:
    """Each column is scaled so that 1 is a difference that could matter. A rival is an object of the same class."""
    boxes, scores = objects.xyxy / np.tile(shape[::-1], 2).astype(np.float32), objects.scores
    area, sides = areas(objects.xyxy), (objects.xyxy[:, 2:] - objects.xyxy[:, :2]).clip(1)
    same = hashes[:, None] == hashes[None]
    stronger = same & (scores[None] > scores[:, None])
    shared = overlaps(objects.xyxy, objects.xyxy)
    largest = np.maximum((same * (scores >= NATURAL_CUT) * area).max(axis=1, initial=0), area)
    off_centre = boxes[:, 0] + boxes[:, 2] - 1
    columns = (
        prior_log_odds(scores) / 1.5,  # score
        np.log(area / (shape[0] * shape[1])) / 2,  # size
        np.log(area / largest).clip(-4) / 1.2,  # size beside its largest rival
        np.log(sides[:, 0] / sides[:, 1]),  # aspect
        off_centre,  # left or right
        2 * np.abs(off_centre),  # away from the middle
        2 * boxes[:, 3],  # how low it ends
        ((boxes[:, :2] < _AT_EDGE) | (boxes[:, 2:] > 1 - _AT_EDGE)).any(axis=1) / 2,  # cut off by the edge
        (stronger * shared).max(axis=1, initial=0) / area,  # how much of it a stronger rival covers
        (stronger * shared / area).max(axis=1, initial=0),  # how much of a stronger rival it covers
        (same * scores).max(axis=1, initial=0),  # the best score of its class
    )
    return np.column_stack(columns).astype(np.float32)
