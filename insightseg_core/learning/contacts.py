"""Whether a team keeps touching objects of a label apart, or draws them as one region."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from insightseg_core.data.corrections import REGROUPINGS, CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.data.touching import touching_groups
from insightseg_core.learning.causes import CauseMap
from insightseg_core.learning.evidence import Contacts, name_hash
from insightseg_core.learning.training import EpisodeEvidence

_CROWDED = 1.15  # true regions to a clump, from which clumps are split where nobody has split or merged any
_DECAY = 0.4  # of an episode's weight against the next one's: under a half, so one edit outweighs any run of its like
# Joining overrules a detector that saw two objects, and one merge may only have mended an object that it saw in halves.
_EPISODES_TO_JOIN, _LATEST = 2, 8


@dataclass(frozen=True)
class _Habit:
    """What one episode shows of a label: the weights of its contacts, and the insights of its edits."""

    apart: float
    together: float
    split_by: tuple[str, ...]
    merged_by: tuple[str, ...]


def observe_contacts(episode: Episode, causes: CauseMap) -> Contacts | None:
    """A row for each split and merge, and for each other group of submitted regions that touch."""
    labels, rows = episode.policy.labels, []
    for index, edit in enumerate(episode.corrections):
        if edit.kind in REGROUPINGS:
            rows.append((labels.index(edit.label), edit.kind is CorrectionKind.SPLIT, True, causes.of(index)))
    for number, label in enumerate(labels):
        splits = [it.mask for it in episode.corrections if it.kind is CorrectionKind.SPLIT and it.label == label]
        for group in touching_groups([it for it in episode.submitted if it.label == label and not it.box_only]):
            mask = Mask.union(group[0].mask.shape, (region.mask for region in group))
            if len(group) > 1 and not any(map(mask.overlap, splits)):
                rows.append((number, True, False, causes.behind(mask)))
    if not rows:
        return None
    own, apart, edited, cause = np.array(rows, np.int32).T.copy()
    return Contacts(own, apart > 0, edited > 0, cause)


def fit_splitting(episodes: Sequence[EpisodeEvidence], label: str) -> tuple[bool, tuple[str, ...]]:
    """Whether to cut a label's clumps into objects, and the insight without which they would stay whole."""
    if not _splits(episodes, label):
        return False, ()
    latest = [insight for habit in _habits(episodes, label) for insight in habit.split_by][-1:]
    return True, tuple(it for it in latest if not _splits([_without(episode, it) for episode in episodes], label))


def last_regrouped(episodes: Sequence[EpisodeEvidence], label: str) -> float:
    """The time of the latest episode in which an annotator split or merged the label's regions, or 0."""
    edited = (it for it in episodes if (rows := _rows(it, label)) and it.weight[rows.cause[rows.edited]].any())
    return max((it.episode.origin.time for it in edited), default=0)


def fit_joining(episodes: Sequence[EpisodeEvidence], label: str) -> str:
    """The insight that says to join a label's touching regions, or "" to leave them as they were found."""
    habits = list(_habits(episodes, label))[-_LATEST:]
    merges = [habit.merged_by[-1] for habit in habits if habit.merged_by]
    mostly = sum(habit.together - habit.apart for habit in habits) > 0
    return merges[-1] if len(merges) >= _EPISODES_TO_JOIN and mostly and _lately_apart(habits) < 0 else ""


def joined(regions: Sequence[Region], insights: Mapping[str, str]) -> tuple[Region, ...]:
    """The regions in order, with those that touch made one if `insights` has their label."""
    done = {id(region): region for region in regions}
    for label, insight in insights.items():
        for first, *rest in touching_groups([it for it in regions if it.label == label and not it.box_only]):
            if group := [done.pop(id(region)) for region in rest]:
                mask = Mask.union(first.mask.shape, (region.mask for region in (first, *group)))
                named = (each for region in (first, *group) for each in region.insights)
                done[id(first)] = replace(first, mask=mask, insights=tuple(dict.fromkeys((insight, *named))))
    return tuple(done.values())


def _splits(episodes: Sequence[EpisodeEvidence], label: str) -> bool:
    habits = list(_habits(episodes, label))
    if any(habit.split_by or habit.merged_by for habit in habits):
        return _lately_apart(habits) > 0
    standing = (it for it in episodes if not (rows := _rows(it, label)) or it.weight[rows.cause[rows.apart]].all())
    crowding = [value for episode in standing for value in episode.truth(label).crowding.tolist()]
    return bool(crowding) and float(np.mean(crowding)) > _CROWDED


def _lately_apart(habits: Sequence[_Habit]) -> float:
    return sum((habit.apart - habit.together) * _DECAY**age for age, habit in enumerate(reversed(habits)))


def _habits(episodes: Sequence[EpisodeEvidence], label: str) -> Iterator[_Habit]:
    for episode in episodes:
        if (rows := _rows(episode, label)) and (rows := rows[episode.weight[rows.cause] > 0]):
            apart, together = (float(episode.weight[rows.cause[side]].sum()) for side in (rows.apart, ~rows.apart))
            splits, merges = (episode.insight[rows.cause[side & rows.edited]] for side in (rows.apart, ~rows.apart))
            yield _Habit(apart, together, tuple(splits.tolist()), tuple(merges.tolist()))


def _rows(episode: EpisodeEvidence, label: str) -> Contacts | None:
    rows = episode.regions.contacts
    return rows and rows[rows.label == episode.index_of(label)]


def _without(episode: EpisodeEvidence, insight: str) -> EpisodeEvidence:
    """As if an insight were retired."""
    shaped = (episode.regions.causes.served_under == name_hash(insight)).any(axis=1)
    return replace(episode, weight=episode.weight * ~(shaped | (episode.insight == insight)))
