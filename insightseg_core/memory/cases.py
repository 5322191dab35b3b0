"""The regions that a kind of correction could have been made to, with their traits and whether it was."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from insightseg_core.data.insights import CountedEpisode
from insightseg_core.data.policy import label_key
from insightseg_core.data.traits import Flags, Traits, measure
from insightseg_core.learning.evidence import Inventory, RegionEvidence, Role, name_hash
from insightseg_core.learning.table import Ints
from insightseg_core.memory.grouping import Group
from insightseg_core.memory.records import LessonSummary

MOST_EPISODES = 200
"""Regions are counted in so many, so that a large memory is described as quickly as a small one."""

Reader = Callable[[CountedEpisode], RegionEvidence | None]

_Measured = tuple[Ints, Traits]
_measured: WeakKeyDictionary[Inventory, dict[tuple[tuple[str, ...], int, Role], _Measured]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Cases:
    """A row for each region of one label, on the served or the submitted side of some episodes. Oldest first."""

    episodes: Sequence[tuple[CountedEpisode, Inventory]]
    role: Role
    episode: Ints
    """An index into `episodes`."""
    row: Ints
    """In that episode's boxes."""
    traits: Traits

    def __len__(self) -> int:
        return len(self.row)

    def of_lessons(self, lessons: Iterable[LessonSummary]) -> Flags:
        """The rows that lessons are about."""
        indexes = defaultdict(list)
        for lesson in lessons:
            indexes[lesson.origin.key].append(lesson.index)
        column, flags = int(self.role is Role.PART), np.zeros(len(self), bool)
        starts = np.searchsorted(self.episode, np.arange(len(self.episodes) + 1)).tolist()
        for (episode, inventory), start, end in zip(self.episodes, starts, starts[1:], strict=False):
            if own := indexes.get(episode.origin.key):
                flags[
                    start + np.flatnonzero((self.row[start:end, None] == inventory.corrected[own, column]).any(1))
                ] = 1
        return flags

    def found_by(self, groups: Iterable[Group]) -> Flags:
        """The submitted regions that were served because of some lessons."""
        under = np.concatenate([inventory.boxes.served_under for _, inventory in self.episodes])
        starts = np.cumsum([0, *(len(inventory.boxes) for _, inventory in self.episodes)])
        hashes = [name_hash(wording) for group in groups for wording in group.wordings]
        return np.isin(under[starts[self.episode] + self.row], hashes)

    def images(self, rows: Flags) -> int:
        return len(np.unique(self.episode[rows]))


def window(episodes: Sequence[CountedEpisode], until: float) -> Sequence[CountedEpisode]:
    """The latest episodes; or, so that an old insight is not judged on none of its own, those up to a time."""
    end = len(episodes)
    if end > MOST_EPISODES and episodes[-MOST_EPISODES // 2].origin.time > until:
        end = max(sum(episode.origin.time <= until for episode in episodes), MOST_EPISODES)
    return episodes[max(end - MOST_EPISODES, 0) : end]


def find_cases(episodes: Sequence[CountedEpisode], read: Reader, label: str, role: Role) -> Cases | None:
    found = []
    for episode in episodes:
        keys = tuple(map(label_key, episode.labels))
        if label_key(label) in keys and (regions := read(episode)) and (inventory := regions.inventory) is not None:
            known, key = _measured.setdefault(inventory, {}), (keys, keys.index(label_key(label)), role)
            if key not in known:
                known[key] = _measure(inventory, *key)
            if len(known[key][0]):
                found.append((episode, inventory, *known[key]))
    if not found:
        return None
    _, _, rows, traits = zip(*found, strict=True)
    numbers = np.repeat(np.arange(len(found)), [len(own) for own in rows])
    return Cases([it[:2] for it in found], role, numbers, np.concatenate(rows), Traits.join(traits))


def _measure(inventory: Inventory, labels: tuple[str, ...], label: int, role: Role) -> _Measured:
    boxes = inventory.boxes
    rows = np.flatnonzero((boxes.role == role) & (boxes.name == label))
    beside = boxes[np.isin(boxes.role, (Role.SERVED, Role.UNJUDGED) if role is Role.SERVED else Role.SUBMITTED)]
    seen = boxes[boxes.role == Role.DETECTED]
    others = {name: seen.xyxy[seen.name == index] for index, name in enumerate(inventory.classes)}
    others |= {labels[index]: beside.xyxy[beside.name == index] for index in set(beside.name.tolist())}
    return rows, measure(boxes.xyxy[rows], beside.xyxy[beside.name == label], others if len(rows) else {})
