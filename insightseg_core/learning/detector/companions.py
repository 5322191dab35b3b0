"""Objects that a team cuts out of a label's masks or adds to them, such as a bag that a person carries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from insightseg_core.data.boxes import areas, overlaps
from insightseg_core.data.masks import Mask
from insightseg_core.learning.causes import CauseMap
from insightseg_core.learning.evidence import Companions, name_hash
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.table import Ints
from insightseg_core.learning.training import EpisodeEvidence
from insightseg_core.models.objects import Objects

_LEAST_SCORE = 0.15
_LEAST_OVERLAP, _MOST_AREA = 0.3, 1.5  # of a companion's box on its owner's; and in multiples of that box
_LEAST_CHANGE = 0.003  # of the owner's mask: less says nothing
_LATEST = 24  # observations that decide, so that a changed habit wins
_LEAST_AGREEMENT = 0.7
_PRIOR_WEIGHT = 0.08  # counts against every rule, so that one small observation makes none


@cacheable
@dataclass(frozen=True)
class CompanionRule:
    class_hash: int
    add: bool
    """Otherwise it is cut out."""
    insight: str


def companions_of(objects: Objects, owner: int) -> Ints:
    """Objects of other classes that lie largely on this one and are not much larger."""
    area = areas(objects.xyxy)
    shared = overlaps(objects.xyxy[owner : owner + 1], objects.xyxy)[0]
    other = ~objects.among([objects.names[owner]]) & ~objects.asked & (objects.scores >= _LEAST_SCORE)
    return np.flatnonzero(other & (shared > _LEAST_OVERLAP * area) & (area < _MOST_AREA * area[owner]))


def observe_companion(owner: Mask, companion: Mask, truth: Mask, name: str, label: int, causes: CauseMap) -> Companions:
    cut, added, area = companion & owner, companion - owner, np.float32(max(owner.area, 1))
    return Companions(
        class_hash=np.full(2, name_hash(name), np.int64),
        label=np.full(2, label, np.int32),
        add=np.array([False, True]),
        right=np.array([(cut - truth).area, (added & truth).area], np.float32) / area,
        changed=np.array([cut.area, added.area], np.float32) / area,
        cause=np.array([causes.behind(cut), causes.behind(added)], np.int32),
    )


def fit_companions(episodes: Sequence[EpisodeEvidence], label: str) -> tuple[CompanionRule, ...]:
    """A rule for each class whose cutting or adding mostly put pixels right, if an annotator's edit showed that."""
    parts = [
        (episode, rows[(rows.label == episode.index_of(label)) & (rows.changed > _LEAST_CHANGE)])
        for episode in episodes
        if (rows := episode.regions.companions)
    ]
    if not parts:
        return ()
    rows = Companions.join([own for _, own in parts])
    weight = np.concatenate([episode.weight[own.cause] for episode, own in parts])
    insight = np.concatenate([episode.insight[own.cause] for episode, own in parts])
    rules = []
    for class_hash, add in sorted(set(zip(rows.class_hash.tolist(), rows.add.tolist(), strict=True))):
        latest = np.flatnonzero((rows.class_hash == class_hash) & (rows.add == add))[-_LATEST:]
        agreement, importance = (
            rows.right[latest] / rows.changed[latest],
            weight[latest] * np.sqrt(rows.changed[latest]),
        )
        edits = insight[latest][(agreement > 0.5) & (insight[latest] != "") & (weight[latest] > 0)]
        if edits.size and importance @ agreement > _LEAST_AGREEMENT * (importance.sum() + _PRIOR_WEIGHT):
            rules.append(CompanionRule(class_hash, add, str(edits[-1])))
    return tuple(rules)
