"""Numbers that describe a candidate: its score, size and place, and what the detector sees around it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.boxes import areas, ious, overlaps
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Shape
from insightseg_core.learning.causes import code
from insightseg_core.models.objects import Objects
from insightseg_core.models.perception import Perception

LEAST_SCORE = 0.1
"""Weaker objects are context for others, not candidates."""

_RIDER = "person"  # the class that can ride; a car beside a bicycle is no cyclist
_RIDER_PENALTY = 8.0  # log-odds
_BESIDE_AND_ON = (0.42, 0.7)  # how close a person who merely stands beside a bicycle is to it, and how close its rider


def describe(perception: Perception, picture: Picture, objects: Objects, chosen: NDArray[np.intp]) -> Arrays:
    """One row for each chosen object: `kind` (its class's code), `prior`, `traits`, `context` and `looks`."""
    kinds = np.array([code(name) for name in objects.names], np.int64)
    return {
        "kind": kinds[chosen],
        "prior": priors(objects)[chosen],
        "traits": _traits(objects, kinds, picture.working_shape)[chosen],
        "context": contexts(objects, perception.detector.classes)[chosen],
        "looks": perception.looks(picture, objects.xyxy[chosen]).astype(np.float16),
    }


def priors(objects: Objects) -> Floats:
    """The log-odds that each object is wanted, on the detector's word alone. It is less right than it is sure."""
    return np.asarray(0.62 * logit(objects.scores.clip(0.02, 0.98)), np.float32)


def rider_penalty(kinds: NDArray[np.int64], context: NDArray[Any], mounts: Sequence[int]) -> Floats:
    """What rules that leave out the riders of these classes (by index) take from each candidate's log-odds."""
    closeness = context[:, list(mounts)].max(axis=1, initial=0) * (kinds == code(_RIDER))
    return np.asarray(np.interp(closeness, _BESIDE_AND_ON, (0, _RIDER_PENALTY)), np.float32)


def contexts(objects: Objects, classes: Sequence[str]) -> NDArray[np.float16]:
    """For each object, how closely each of the detector's classes keeps it company."""
    context = np.zeros((len(objects), len(classes)), np.float16)
    for name, closeness in zip(objects.names, _company(objects).T, strict=True):
        if name in classes:
            context[:, classes.index(name)] = np.maximum(context[:, classes.index(name)], closeness)
    return context


def _company(objects: Objects) -> Floats:
    """From 0 to 1, how closely each object (row) goes with each object of another class (column)."""
    names = np.array(objects.names, str)
    other = names[:, None] != names[None]
    return np.asarray((4 * ious(objects.xyxy, objects.xyxy)).clip(0, 1) * other * np.sqrt(objects.scores), np.float32)


def _traits(objects: Objects, kinds: NDArray[np.int64], shape: Shape) -> Floats:
    """Each column is scaled so that 1 is a difference that could matter."""
    boxes, scores = objects.xyxy / np.tile(shape[::-1], 2).astype(np.float32), objects.scores
    area, sides = areas(objects.xyxy), (objects.xyxy[:, 2:] - objects.xyxy[:, :2]).clip(1)
    same = kinds[:, None] == kinds[None]
    stronger = same & (scores[None] > scores[:, None])
    shared = overlaps(objects.xyxy, objects.xyxy)
    largest = np.maximum((same * (scores >= 0.5) * area).max(axis=1, initial=0), area)
    columns = (
        priors(objects) / 1.5,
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
