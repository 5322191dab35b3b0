"""Which locally worded lessons have one cause: those whose evidence makes each other's corrections.

Outlines are learned by one fit, and so is all that no detector was trained on, so there a kind of correction is a
cause. Which of the detector's boxes count is left to a vote, and there it is tested.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from cachetools import LRUCache, cached

from insightseg_core.data.arrays import Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.insights import CountedEpisode
from insightseg_core.data.policy import label_key
from insightseg_core.learning.evidence import NO_LABEL, Features
from insightseg_core.learning.sources import ADDS
from insightseg_core.learning.table import Ints
from insightseg_core.learning.vote import kernel
from insightseg_core.memory.cases import Reader
from insightseg_core.memory.grouping import Group, Grouping

Cause = tuple[str, CorrectionKind, str, int]
"""The key of a label, a kind of correction, the key of its previous label, and a number."""

_MOST_LESSONS, _MOST_CONTRASTS = 20, 150  # the latest of each group; and of the boxes that were treated otherwise
_NOISE = 4.0  # the variance of one example, against about 20 for the vote's kernel
_CARRIES = 0.3  # how far from 0 to 1 some lessons move another group's boxes, for that to have the same cause
_UNSEEN = -1  # the number of the lessons about objects for which the detector has no box


def find_causes(groupings: Iterable[Grouping], episodes: Sequence[CountedEpisode], read: Reader) -> dict[Group, Cause]:
    by_key, causes = {episode.origin.key: episode for episode in episodes}, dict[Group, Cause]()
    for grouping in groupings:
        groups = [group for group in grouping.groups if group.first.directive.is_local]
        label, kind, previous = label_key(grouping.label), grouping.kind, label_key(grouping.previous_label or "")
        numbers: Sequence[int] = [0] * len(groups)
        if groups and kind in (*ADDS, CorrectionKind.FALSE):
            latest = [[it for it in group.lessons[-_MOST_LESSONS:] if it.origin.key in by_key] for group in groups]
            taught = tuple(tuple((by_key[it.origin.key], it.index) for it in lessons) for lessons in latest)
            if _is_trained(taught, read, label):
                numbers = _clusters(taught, read, label, kind is CorrectionKind.FALSE)
            elif kind in ADDS:
                kind, previous = CorrectionKind.MISSED, ""
        causes |= {group: (label, kind, previous, number) for group, number in zip(groups, numbers, strict=True)}
    return causes


_Taught = Sequence[Sequence[tuple[CountedEpisode, int]]]  # for each group, its corrections


def _is_trained(taught: _Taught, read: Reader, label: str) -> bool:
    for episode, _ in (own[-1] for own in taught if own):
        if (regions := read(episode)) and regions.inventory is not None:
            return bool(regions.inventory.trained[list(map(label_key, episode.labels)).index(label)])
    return False


def _question(taught: _Taught, _: Reader, label: str, deleted: bool) -> tuple[object, ...]:
    return label, deleted, *(tuple((it.digest, it.labels, index) for it, index in own) for own in taught)


@cached(LRUCache(2_000), _question, threading.Lock())
def _clusters(taught: _Taught, read: Reader, label: str, deleted: bool) -> Sequence[int]:
    """A number for each group. From the largest on, each joins the cluster whose evidence carries best to it."""
    boxes = {
        number: Features.join(found)
        for number, own in enumerate(taught)
        if (found := [box for episode, index in own if (box := _box_of(episode, index, read, label, deleted))])
    }
    numbers = [_UNSEEN] * len(taught)
    if not boxes:
        return numbers
    episodes = {episode.digest: episode for own in taught for episode, _ in own}
    lessons = Features.join(list(boxes.values()))
    features = Features.join([lessons, *_contrasts(episodes, read, label, lessons.class_hash, deleted)])
    features = features[np.r_[: len(lessons), max(len(features) - _MOST_CONTRASTS, len(lessons)) : len(features)]]
    alike, contrasts = kernel(features, features), np.arange(len(lessons), len(features))
    group = np.repeat(list(boxes), [len(own) for own in boxes.values()])
    clusters: list[tuple[Ints, Floats]] = []
    for number in sorted(boxes, key=lambda number: -len(boxes[number])):
        rows = np.flatnonzero(group == number)
        carried = [float(shift[rows].mean()) for _, shift in clusters]
        if max(carried, default=0) >= _CARRIES:
            numbers[number] = int(np.argmax(carried))
            rows = np.concatenate([clusters[numbers[number]][0], rows])
            clusters[numbers[number]] = rows, _shift(alike, rows, contrasts)
        else:
            numbers[number] = len(clusters)
            clusters.append((rows, _shift(alike, rows, contrasts)))
    return numbers


def _shift(alike: Floats, lessons: Ints, contrasts: Ints) -> Floats:
    """For every box, a kernel regression of 1 at some lessons and 0 at what was treated otherwise."""
    known = np.concatenate([lessons, contrasts])
    covariance = alike[np.ix_(known, known)] + _NOISE * np.eye(len(known))
    return np.asarray(alike[:, known] @ np.linalg.solve(covariance, np.arange(len(known)) < len(lessons)), np.float32)


def _box_of(episode: CountedEpisode, index: int, read: Reader, label: str, deleted: bool) -> Features | None:
    """The detector's surest box at a correction."""
    if not (regions := read(episode)) or not (rows := regions.candidates):
        return None
    own = rows.label == list(map(label_key, episode.labels)).index(label)
    at = rows.features[(regions.causes.correction[rows.cause] == index) & (own != deleted)]
    return at[np.argsort(-at.prior)[:1]] or None


def _contrasts(
    episodes: Mapping[str, CountedEpisode], read: Reader, label: str, classes: Ints, deleted: bool
) -> Iterable[Features]:
    """In the lessons' own images, the boxes of their classes that were kept; or, for additions, those left out."""
    for episode in sorted(episodes.values(), key=lambda it: (it.origin.time, it.origin.key)):
        if (regions := read(episode)) and (rows := regions.candidates):
            own = list(map(label_key, episode.labels)).index(label)
            otherwise = rows.label == own if deleted else (rows.label == NO_LABEL) & (rows.ignored_for == NO_LABEL)
            yield rows.features[otherwise & np.isin(rows.features.class_hash, classes)]
