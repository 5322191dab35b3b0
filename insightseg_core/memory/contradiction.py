"""Finding insights that annotators stopped following, without anyone having overruled a prediction.

That happens when finished labels are learned in bulk: a newly wanted object is then simply left as the detector
served it. For each insight, a vote from the time of its last lesson judges the episodes that follow.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from cachetools import LRUCache, cached

from insightseg_core.data.insights import CountedEpisode
from insightseg_core.learning.evidence import NO_LABEL, RegionEvidence
from insightseg_core.learning.training import EpisodeEvidence
from insightseg_core.learning.vote import ExampleIndex, fit_dual_coef, kernel

_BEFORE, _AFTER = 30, 15  # episodes on each side of the last lesson
_MOST_BLOCKS = 3  # of `_AFTER` episodes
_MOST_VOTERS = 250
_NEAREST = 5  # a candidate is an insight's business if one of this many most similar edits belongs to it
_LEAST_EPISODES, _LEAST_SHARE = 3, 0.8
_FIRM = -1.5  # log-odds: going against a vote that was unsure is no change of policy

_Episodes = Sequence[CountedEpisode]
_Reader = Callable[[CountedEpisode], RegionEvidence | None]


def contradicted(episodes: _Episodes, read: _Reader) -> set[str]:
    lessons: defaultdict[str, list[int]] = defaultdict(list)
    for index, episode in enumerate(episodes):
        for insight in set(episode.insight_of.values()):
            lessons[insight].append(index)
    # The spells after the last few lessons all count, so that one slip undoes no change of policy. They are cut into
    # blocks, so that a late change is seen too and a new episode alters only the last block.
    return {
        insight
        for insight, indexes in lessons.items()
        if any(
            _is_contradicted(insight, episodes[: index + 1][-_BEFORE:], episodes[start:end][:_AFTER], read)
            for index, end in pairwise((*indexes[-_LEAST_EPISODES:], len(episodes)))
            for start in range(index + 1, end - _LEAST_EPISODES + 1, _AFTER)[:_MOST_BLOCKS]
        )
    }


def _question(insight: str, before: _Episodes, after: _Episodes, _: _Reader) -> int:
    return hash((insight, len(before), *((it.digest, it.labels, *it.insight_of.values()) for it in (*before, *after))))


@cached(LRUCache(20_000), _question, threading.Lock())
def _is_contradicted(insight: str, before: _Episodes, after: _Episodes, read: _Reader) -> bool:
    """Only insights that take candidates away are tested. One that adds them is overruled by deletions, or harmless."""
    past, later = (
        [EpisodeEvidence.weighted(episode, regions) for episode in side if (regions := read(episode))]
        for side in (before, after)
    )
    if not past or not (rows := past[-1].regions.candidates):
        return False
    regions = past[-1].regions
    deleted = rows[(past[-1].insight[rows.cause] == insight) & (rows.label == NO_LABEL) & (rows.features.prior > 0)]
    if not deleted:
        return False
    label = past[-1].episode.labels[regions.correction_label[regions.causes.correction[deleted.cause[0]]]]
    classes = deleted.features.class_hash[:1].tolist()
    voters, tested = (ExampleIndex(side).examples(side, label, classes) for side in (past, later))
    if not voters or not tested or tested.wanted.sum() < _LEAST_EPISODES:
        return False
    voters, prior = voters[-_MOST_VOTERS:], tested.features.prior
    alike = kernel(tested.features, voters.features)
    ruled_out = (prior > 0) & (prior + alike @ fit_dual_coef(voters)[0] < _FIRM)
    edits = np.flatnonzero((voters.insight != "") & ~voters.wanted)
    nearest = edits[np.argsort(-alike[:, edits], axis=1)[:, :_NEAREST]]
    concerned = ruled_out & (voters.insight[nearest] == insight).any(axis=1)
    kept = concerned & tested.wanted
    return len(set(tested.episode[kept])) >= _LEAST_EPISODES and kept.sum() >= _LEAST_SHARE * concerned.sum()
