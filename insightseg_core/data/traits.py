"""What can be measured of a region from its box and the boxes around it. Insights and written rules share these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.boxes import overlaps
from insightseg_core.data.masks import Shape

Flags = NDArray[np.bool_]

_AT_EDGE = 0.005  # of the image's side; also the gap within which two boxes touch
_SAME_OBJECT = 0.7  # IoU
_INSIDE = 0.8  # of a box in another
_ON = 0.2  # of a box that overlaps the one that carries it
_CHUNK = 512  # boxes that are compared at a time, which bounds the memory that a crowd takes


class Relation(StrEnum):
    ON = "on"
    INSIDE = "inside"
    TOUCHING = "touching"
    DETECTED_AS = "detected_as"


@dataclass(frozen=True, eq=False)
class Traits:
    """A row for each box of one label."""

    size: Floats
    """The percentage of the image that its box covers."""
    rank: NDArray[np.int64]
    """1 for the label's largest box in the image."""
    count: NDArray[np.int64]
    """Of the label's regions in the image."""
    centre: Floats
    """Rows x 2: x and y, from 0 to 1."""
    cut_off: Flags
    related: Mapping[tuple[Relation, str], Flags]
    """By the key of another label, or a detector's class. One that no row has may be left out."""

    def __len__(self) -> int:
        return len(self.size)

    @classmethod
    def join(cls, parts: Sequence[Traits]) -> Traits:
        ends = np.cumsum([len(part) for part in parts])
        related = {key: np.zeros(ends[-1], bool) for key in {key for part in parts for key in part.related}}
        for part, end in zip(parts, ends.tolist(), strict=True):
            for key, flags in part.related.items():
                related[key][end - len(part) : end] = flags
        columns = ((it.size, it.rank, it.count, it.centre, it.cut_off) for it in parts)
        size, rank, count, centre, cut_off = map(np.concatenate, zip(*columns, strict=True))
        return cls(size, rank, count, centre, cut_off, related)


def as_shares(xyxy: Floats, shape: Shape) -> Floats:
    """Boxes in pixels, as shares of the image's sides."""
    return np.asarray(xyxy / np.tile(shape[::-1], 2), np.float32)


def measure(boxes: Floats, rivals: Floats, others: Mapping[str, Floats]) -> Traits:
    """Boxes are shares of the image's sides. `rivals` are all the label's regions, and `others` boxes by name."""
    size, ordered = _sizes(boxes), np.sort(_sizes(rivals))
    related: dict[tuple[Relation, str], Flags] = {}
    for name, theirs in others.items():
        chunks = [_relations(boxes, theirs[start : start + _CHUNK]) for start in range(0, len(theirs), _CHUNK)]
        found = zip(Relation, np.any(chunks, axis=0), strict=True) if chunks else ()
        related |= {(relation, name): flags for relation, flags in found if flags.any()}
    return Traits(
        size=100 * size,
        rank=1 + len(ordered) - np.searchsorted(ordered, size, side="right"),
        count=np.full(len(boxes), len(rivals)),
        centre=(boxes[:, :2] + boxes[:, 2:]) / 2,
        cut_off=np.any((boxes[:, :2] < _AT_EDGE) | (boxes[:, 2:] > 1 - _AT_EDGE), axis=1),
        related=related,
    )


def _sizes(boxes: Floats) -> Floats:
    """Rounded, so that equal boxes at different places have one rank."""
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).round(5).prod(axis=1), np.float32)


def _relations(ours: Floats, theirs: Floats) -> Flags:
    """A row for each `Relation`, and a column for each of `ours`."""
    shared, own = overlaps(ours, theirs), _sizes(ours)[:, None]
    same = shared >= _SAME_OBJECT * (own + _sizes(theirs) - shared)
    x, y = ((ours[:, :2] + ours[:, 2:]) / 2).T[..., None]
    above = (x > theirs[:, 0]) & (x < theirs[:, 2]) & (y < (theirs[:, 1] + theirs[:, 3]) / 2)
    touching = overlaps(ours + np.float32(_AT_EDGE) * np.array([-1, -1, 1, 1], np.float32), theirs) > 0
    relations = above & (shared >= _ON * own) & ~same, (shared >= _INSIDE * own) & ~same, touching & ~same, same
    return np.array([relation.any(axis=1) for relation in relations])
