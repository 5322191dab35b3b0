"""Finding insights that annotators stopped following, without anyone having overruled a prediction.

That happens when finished labels are learned in bulk: a newly wanted object is then simply left as the detector
served it. For each insight, a vote from the time of its last lesson judges the episodes that follow.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from insightseg_core.data.arrays import Arrays
from insightseg_core.data.insights import CountedEpisode
from insightseg_core.learning.causes import Witness, code
from insightseg_core.learning.vote import Candidates, fit_vote, likeness, take
from insightseg_core.memory.model import EvidencePart

_BEFORE, _AFTER = 30, 15  # episodes on each side of the last lesson
_MOST_BLOCKS = 3  # of `_AFTER` episodes
_MOST_VOTERS = 250
_NEAREST = 5  # a candidate is an insight's business if one of this many most similar edits belongs to it
_LEAST_EPISODES, _LEAST_SHARE = 3, 0.8
_FIRM = -1.5  # log-odds: going against a vote that was unsure is no change of policy
_MOST_VERDICTS = 20_000

_verdicts: dict[int, bool] = {}


def contradicted(
    episodes: Sequence[CountedEpisode], evidence: Callable[[CountedEpisode, EvidencePart], Arrays | None]
) -> set[str]:
    lessons: defaultdict[str, list[int]] = defaultdict(list)
    for index, taught in enumerate(episodes):
        for insight in set(taught.insight_of.values()):
            lessons[insight].append(index)

    def holds(insight: str, index: int, after: Sequence[CountedEpisode]) -> bool:
        before = episodes[max(index + 1 - _BEFORE, 0) : index + 1]
        key = hash((insight, len(before), *((t.digest, t.labels, *t.insight_of.values()) for t in (*before, *after))))
        if (verdict := _verdicts.get(key)) is None:
            if len(_verdicts) > _MOST_VERDICTS:
                _verdicts.clear()
            past, later = (
                [Witness.of(taught, regions) for taught in side if (regions := evidence(taught, "regions"))]
                for side in (before, after)
            )
            verdict = _verdicts[key] = bool(past) and _is_contradicted(code(insight), past, later)
        return verdict

    # The spells after the last few lessons all count, so that one slip undoes no change of policy. They are cut into
    # blocks, so that a late change is seen too and a new episode alters only the last block.
    return {
        insight
        for insight, indexes in lessons.items()
        if any(
            holds(insight, index, episodes[start : min(start + _AFTER, end)])
            for index, end in pairwise((*indexes[-_LEAST_EPISODES:], len(episodes)))
            for start in range(index + 1, end - _LEAST_EPISODES + 1, _AFTER)[:_MOST_BLOCKS]
        )
    }


def _is_contradicted(insight: int, past: Sequence[Witness], later: Sequence[Witness]) -> bool:
    """Only insights that take candidates away are tested. One that adds them is overruled by deletions, or harmless."""
    regions = past[-1].regions
    if "kind" not in regions:
        return False
    deleted = (past[-1].insight[regions["cause"]] == insight) & (regions["label"] < 0) & (regions["prior"] > 0)
    correction = regions["cause_correction"][regions["cause"][deleted]]
    if not correction.size:
        return False
    label, kinds = past[-1].taught.labels[regions["correction_label"][correction[0]]], regions["kind"][deleted][:1]
    voters, candidates = (Candidates(side).rows(side, label, kinds.tolist()) for side in (past, later))
    if not voters or not candidates or candidates["wanted"].sum() < _LEAST_EPISODES:
        return False
    voters = take(voters, np.arange(len(voters["prior"]))[-_MOST_VOTERS:])
    alike = likeness(candidates, voters)
    ruled_out = (candidates["prior"] > 0) & (candidates["prior"] + alike @ fit_vote(voters)[0] < _FIRM)
    edits = np.flatnonzero((voters["insight"] > 0) & ~voters["wanted"])
    nearest = edits[np.argsort(-alike[:, edits], axis=1)[:, :_NEAREST]]
    concerned = ruled_out & (voters["insight"][nearest] == insight).any(axis=1)
    kept = concerned & candidates["wanted"]
    return len(set(candidates["episode"][kept])) >= _LEAST_EPISODES and kept.sum() >= _LEAST_SHARE * concerned.sum()
