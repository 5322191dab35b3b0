"""Numbers that describe a candidate: its score, size and place, and what the detector sees around it."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from insightseg_core.arrays import Arrays, Floats
from insightseg_core.boxes import areas, ious, overlaps
from insightseg_core.images import Picture
from insightseg_core.judging.causes import code
from insightseg_core.masks import Shape
from insightseg_core.perception.objects import ASKED, Objects
from insightseg_core.perception.perception import Perception

LEAST_SCORE = 0.1
"""Weaker objects are context for others, not candidates."""

_CONTEXT_SLOTS = 211  # classes are hashed into these


def describe(perception: Perception, picture: Picture, objects: Objects, chosen: NDArray[np.intp]) -> Arrays:
    """One row for each chosen object: `kind` (its class's code), `prior`, `traits`, `context` and `looks`."""
    kinds = np.array([code(name) for name in objects.names], np.int64)
    context = np.zeros((len(objects), _CONTEXT_SLOTS), np.float32)
    for other, closeness in enumerate(company(objects).T):
        slot = kinds[other] % _CONTEXT_SLOTS
        context[:, slot] = np.maximum(context[:, slot], closeness)
    return {
        "kind": kinds[chosen],
        "prior": priors(objects)[chosen],
        "traits": _traits(objects, kinds, picture.working_shape)[chosen],
        "context": context[chosen].astype(np.float16),
        "looks": perception.looks(picture, objects.xyxy[chosen]).astype(np.float16),
    }


def priors(objects: Objects) -> Floats:
    """The log-odds that each object is wanted, on the detector's word alone."""
    return np.asarray(0.8 * logit(objects.scores.clip(0.02, 0.995)), np.float32)


def company(objects: Objects) -> Floats:
    """From 0 to 1, how closely each object (row) goes with each object of another class (column)."""
    names = np.array(objects.names, str)
    other = (names[:, None] != names[None]) & ~np.char.startswith(names, ASKED)[None]
    return np.asarray((3 * ious(objects.xyxy, objects.xyxy)).clip(0, 1) * other * np.sqrt(objects.scores), np.float32)


def _traits(objects: Objects, kinds: NDArray[np.int64], shape: Shape) -> Floats:
    """Each column is scaled so that 1 is a difference that could matter."""
    boxes, scores = objects.xyxy / np.tile(shape[::-1], 2).astype(np.float32), objects.scores
    area, sides = areas(objects.xyxy), (objects.xyxy[:, 2:] - objects.xyxy[:, :2]).clip(1)
    same = kinds[:, None] == kinds[None]
    stronger = same & (scores[None] > scores[:, None])
    shared = overlaps(objects.xyxy, objects.xyxy)
    largest = np.maximum((same * (scores >= 0.5) * area).max(axis=1, initial=0), area)
    columns = (
        priors(objects) / 2,
        np.log(area / (shape[0] * shape[1])) / 2,
        np.log(area / largest).clip(-4) / 1.2,
        np.log(sides[:, 0] / sides[:, 1]),
        2 * (boxes[:, 0] + boxes[:, 2] - 1) / 2,
        2 * np.abs(boxes[:, 0] + boxes[:, 2] - 1),
        2 * boxes[:, 3],
        ((boxes[:, :2] < 0.01) | (boxes[:, 2:] > 0.99)).any(axis=1) / 2,
        (stronger * shared).max(axis=1, initial=0) / area,
        (stronger * shared / area).max(axis=1, initial=0),
        (same * scores).max(axis=1, initial=0),
    )
    return np.column_stack(columns).astype(np.float32)
