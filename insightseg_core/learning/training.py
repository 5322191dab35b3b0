"""The training set: the evidence of the episodes that count, weighted by who did what and by insights' states."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Source
from insightseg_core.data.insights import CountedEpisode, Insight
from insightseg_core.data.policy import label_key
from insightseg_core.learning.evidence import GUIDELINE, PixelEvidence, RegionEvidence, TrueRegions, name_hash
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.table import Names
from insightseg_core.models.objects import is_asked

_UNTOUCHED_WEIGHT = 0.7  # of what was merely left as served, against 1 for an edit
_SUPERVISOR_WEIGHT = 0.3  # against 1 for a person

# A fit sees a bounded sample, so that learning costs the same in a large memory as in a small one.
_RECENT_EPISODES = 200
_MOST_PIXEL_EPISODES = 48  # that show a label
_MOST_EMPTY_EPISODES = 16  # that do not


@cacheable
@dataclass(frozen=True)
class LabelPrior:
    """What is known of a label before any evidence."""

    classes: tuple[str, ...]
    """The detector classes that it means, or else the name under which the open detector is asked."""

    @property
    def is_unknown(self) -> bool:
        """No detector was trained on it."""
        return all(map(is_asked, self.classes))


@dataclass(frozen=True, eq=False)
class EpisodeEvidence:
    """One episode's evidence, with what each of its causes counts for now."""

    episode: CountedEpisode
    regions: RegionEvidence
    weight: Floats
    """By cause. 0 where an insight behind it is not active."""
    insight: Names
    """By cause: the id of the insight that the edit belongs to, or "" where nothing was edited."""

    @classmethod
    def weighted(
        cls, episode: CountedEpisode, regions: RegionEvidence, idle: Set[int] = frozenset()
    ) -> EpisodeEvidence:
        """`idle` holds the `name_hash` of each id of the insights that do not count."""
        causes, idle = regions.causes, idle | {name_hash(GUIDELINE)}  # the guideline alone explains what it left out
        owners = [episode.insight_of.get(index, "") for index in causes.correction.tolist()]
        teacher = _SUPERVISOR_WEIGHT if episode.origin.source is Source.SUPERVISOR else 1
        weights = [
            teacher * (1 if owner else _UNTOUCHED_WEIGHT) * idle.isdisjoint((name_hash(owner), *served_under))
            for owner, served_under in zip(owners, causes.served_under.tolist(), strict=True)
        ]
        return cls(episode, regions, np.array(weights, np.float32), np.array(owners, str))

    def index_of(self, label: str) -> int | None:
        """The index by which this episode's evidence names a label, if its annotator was asked for that label."""
        return _indexes(self.episode.labels).get(label_key(label))

    def truth(self, label: str) -> TrueRegions:
        return self.regions.truth[self.regions.truth.label == self.index_of(label)]

    def shows(self, label: str) -> bool:
        return self.index_of(label) in self.regions.truth.label.tolist()


@dataclass(frozen=True)
class TrainingSet:
    priors: Mapping[str, LabelPrior]
    """For each label that is to be predicted."""
    episodes: Sequence[EpisodeEvidence] = ()
    """Oldest first."""
    insights: Sequence[Insight] = ()
    """In every state."""
    pixels: Callable[[CountedEpisode], PixelEvidence | None] = lambda _: None
    aliases: Mapping[str, str] = field(default_factory=dict)
    """For any id that an insight was served under, its present one."""

    def asked(self, label: str) -> list[EpisodeEvidence]:
        """The episodes whose annotator could have chosen a label. The others say nothing about it."""
        return [episode for episode in self.episodes if episode.index_of(label) is not None]

    def recent(self, label: str) -> list[EpisodeEvidence]:
        return self.asked(label)[-_RECENT_EPISODES:]

    def insights_on(self, label: str, kinds: Collection[CorrectionKind]) -> list[Insight]:
        return [insight for insight in self.insights if insight.lessons and insight.corrects(label, kinds)]

    def active(self, label: str, kinds: Collection[CorrectionKind]) -> list[str]:
        """The ids of the insights of some kinds whose evidence may change a label's regions."""
        return [insight.id for insight in self.insights_on(label, kinds) if insight.acts_by_evidence]

    def without(self, insight: str) -> TrainingSet:
        """As if an insight were retired."""
        hashes = idle_hashes({insight}, self.aliases)
        lighter = (EpisodeEvidence.weighted(it.episode, it.regions, hashes).weight > 0 for it in self.episodes)
        episodes = [replace(it, weight=it.weight * kept) for it, kept in zip(self.episodes, lighter, strict=True)]
        return replace(self, episodes=episodes, insights=[it for it in self.insights if it.id != insight])

    def has_active(self, label: str, kinds: Collection[CorrectionKind]) -> bool:
        return bool(self.active(label, kinds))

    def pixel_sample(self, labels: Sequence[str], *, with_empty: bool) -> list[tuple[EpisodeEvidence, PixelEvidence]]:
        """A bounded sample of the episodes that show one of the labels, and if asked of those that do not."""
        asked = [it for it in self.episodes if any(it.index_of(label) is not None for label in labels)]
        showing = [it for it in asked if any(map(it.shows, labels))]
        chosen = {showing[index] for index in spread(len(showing), _MOST_PIXEL_EPISODES)}
        if with_empty and showing:
            empty = [it for it in asked if not any(map(it.shows, labels))]
            chosen.update(empty[index] for index in spread(len(empty), _MOST_EMPTY_EPISODES))
        return [(it, pixels) for it in asked if it in chosen and (pixels := self.pixels(it.episode))]


def idle_hashes(insights: Set[str], aliases: Mapping[str, str]) -> set[int]:
    """Of every id that the insights were served under."""
    return {name_hash(name) for name in (*insights, *(old for old, new in aliases.items() if new in insights))}


def spread(count: int, limit: int) -> list[int]:
    """At most `limit` of the indexes below `count`: half of them the latest, the rest evenly from before."""
    if count <= limit:
        return list(range(count))
    recent = count - limit // 2
    return [*np.linspace(0, recent - 1, limit - limit // 2).astype(int).tolist(), *range(recent, count)]


@lru_cache(maxsize=64)
def _indexes(labels: tuple[str, ...]) -> dict[str, int]:
    return {label_key(label): index for index, label in enumerate(labels)}
