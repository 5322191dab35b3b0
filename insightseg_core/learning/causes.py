"""Ties each piece of evidence to what the annotator did, which sets its weight and the insight it goes with."""

from __future__ import annotations

import zlib
from collections.abc import Set
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Episode, Source
from insightseg_core.data.insights import CountedEpisode
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import label_key

_UNTOUCHED = 0.7  # the weight of what was merely left as served, against 1 for an edit
_SUPERVISOR = 0.3  # against 1 for a person
_MOST_SHAPERS = 3


def code(name: str) -> int:
    """A class name or an insight's id as a number that arrays can hold. Never 0."""
    return zlib.crc32(name.encode(errors="replace")) + 1


def paint_causes(episode: Episode) -> tuple[NDArray[np.int32], Arrays]:
    """A map of the cause behind each pixel, and the table that its values index. Cause 0 is untouched background."""
    shape = episode.picture.working_shape
    causes = [(Mask.empty(shape), -1, tuple[str, ...]())]
    causes += [(Mask.from_box(shape, s.xyxy), -1, s.insights) for s in episode.served.suppressed if s.insights]
    causes += [(region.mask, -1, region.insights) for region in episode.served.regions]
    edits = sorted(enumerate(episode.corrections), key=lambda edit: -edit[1].mask.area)
    causes += [(edit.mask, index, ()) for index, edit in edits if edit.kind is not CorrectionKind.BOUNDARY]
    canvas, shapers = np.zeros(shape, np.int32), np.zeros((len(causes), _MOST_SHAPERS), np.int64)
    for index, (mask, _, insights) in enumerate(causes):
        left, top, right, bottom = mask.xyxy
        canvas[top:bottom, left:right][mask.pixels] = index
        shapers[index, : len(insights)] = [code(insight) for insight in insights[:_MOST_SHAPERS]]
    return canvas, {
        "cause_correction": np.array([cause[1] for cause in causes], np.int32),
        "cause_shapers": shapers,
        "correction_label": np.array([episode.policy.labels.index(c.label) for c in episode.corrections], np.int32),
    }


def count_causes(causes: NDArray[np.int32], mask: Mask) -> NDArray[np.intp]:
    """How many of a mask's pixels each cause is behind, in a map from `paint_causes`."""
    left, top, right, bottom = mask.xyxy
    return np.bincount(causes[top:bottom, left:right][mask.pixels], minlength=1)


@dataclass(frozen=True)
class Witness:
    """One episode's evidence, with what each of its causes counts for now."""

    taught: CountedEpisode
    regions: Arrays
    weight: Floats
    """By cause. 0 where the insight behind it is not active."""
    insight: NDArray[np.int64]
    """By cause: the code of the insight that the edit belongs to, or 0 where nothing was edited."""

    @classmethod
    def of(cls, taught: CountedEpisode, regions: Arrays, muted: Set[int] = frozenset()) -> Witness:
        """`muted` holds the codes of the insights that do not count."""
        owners = [taught.insight_of.get(index) for index in regions["cause_correction"].tolist()]
        insight = np.array([code(owner) if owner else 0 for owner in owners], np.int64)
        weight = np.where(insight > 0, 1, _UNTOUCHED) * (
            _SUPERVISOR if taught.origin.source is Source.SUPERVISOR else 1
        )
        if muted:
            behind = np.column_stack([insight, regions["cause_shapers"]]).tolist()
            weight *= [muted.isdisjoint(codes) for codes in behind]
        return cls(taught, regions, weight.astype(np.float32), insight)

    def position(self, label: str) -> int | None:
        """The index by which this episode's arrays name a label, if its annotator was asked for that label."""
        return _positions(self.taught.labels).get(label_key(label))


@lru_cache(maxsize=64)
def _positions(labels: tuple[str, ...]) -> dict[str, int]:
    return {label_key(label): index for index, label in enumerate(labels)}


def spread(count: int, limit: int) -> list[int]:
    """At most `limit` of the indexes below `count`: half of them the latest, the rest evenly from before."""
    if count <= limit:
        return list(range(count))
    recent = count - limit // 2
    return [*np.linspace(0, recent - 1, limit - limit // 2).astype(int).tolist(), *range(recent, count)]
