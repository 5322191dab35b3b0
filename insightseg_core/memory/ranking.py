"""Which episodes count when several are of one image."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from insightseg_core.data.boxes import ious, stack
from insightseg_core.data.episodes import Source
from insightseg_core.data.policy import label_key
from insightseg_core.memory.records import EpisodeSummary

_SAME_REGION = 0.9  # the least IoU of two boxes, and ratio of two areas; a polygon of a mask stays above it


def not_outranked(labels: Mapping[EpisodeSummary, tuple[str, ...]]) -> tuple[EpisodeSummary, ...]:
    """`labels` has each episode's labels under their present names. Only episodes that share one are rivals."""
    on_image: defaultdict[str, list[EpisodeSummary]] = defaultdict(list)
    for record in labels:
        on_image[record.image].append(record)
    outranked: set[EpisodeSummary] = set()
    for rivals in (rivals for rivals in on_image.values() if len(rivals) > 1):
        keys = {record: set(map(label_key, labels[record])) for record in rivals}
        outranked.update(b for b in rivals if any(_outranks(a, b) and keys[a] & keys[b] for a in rivals))
    return tuple(record for record in labels if record not in outranked)


def _outranks(a: EpisodeSummary, b: EpisodeSummary) -> bool:
    """Ground truth outranks other people. A person outranks the Supervisor, unless they submit what it did."""
    if b.origin.source is Source.SUPERVISOR:
        return a.origin.source is Source.PERSON and not _agree(a, b)
    return a.origin.ground_truth and not b.origin.ground_truth


@lru_cache(maxsize=2**14)
def _agree(a: EpisodeSummary, b: EpisodeSummary) -> bool:
    if len(a.regions) != len(b.regions) or not a.regions:
        return len(a.regions) == len(b.regions)
    (labels, boxes, areas), (their_labels, their_boxes, their_areas) = (zip(*it.regions, strict=True) for it in (a, b))
    same = (
        (np.array(labels)[:, None] == np.array(their_labels))
        & (ious(stack(boxes), stack(their_boxes)) >= _SAME_REGION)
        & (np.minimum.outer(areas, their_areas) >= _SAME_REGION * np.maximum.outer(areas, their_areas))
    )
    return bool(same.any(axis=0).all() and same.any(axis=1).all())
