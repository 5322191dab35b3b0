"""What goes into a memory with each episode, and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from insightseg_core.data.arrays import Arrays
from insightseg_core.data.insights import CountedEpisode, Insight, InsightState, Lesson
from insightseg_core.learning.adapters.model import Adapters
from insightseg_core.learning.evidence import PixelEvidence, RegionEvidence
from insightseg_core.learning.training import EpisodeEvidence, LabelPrior, TrainingSet, idle_hashes

EvidencePart = Literal["regions", "pixels"]


@dataclass(frozen=True)
class Learned:
    """Everything that was derived from one episode."""

    encoder: str
    """Names the models and resolutions behind the vectors. Vectors of different versions are never mixed."""
    lessons: tuple[Lesson, ...]
    evidence: Mapping[EvidencePart, Arrays]
    """As `learning.storage` writes it."""
    analysed: bool = True
    """False while the lessons hold stand-in sentences, because the VLM Meta-Analyzer has not answered yet."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A memory at one moment. It is a function of the episodes and overrides, not of the order they came in."""

    digest: str
    """Changes when anything that can change a prediction does, and is the same in every process."""
    insights: tuple[Insight, ...]
    """In every state."""
    episodes: tuple[CountedEpisode, ...]
    """Oldest first, without those of excluded annotators and those outranked on their image."""
    aliases: Mapping[str, str]
    """For any id that an insight was ever served under, the insight that it is part of now."""
    image_version: str
    """Of the anchors and the evidence: that of the newest episode. Episodes of any other wait to be derived anew."""
    regions: Callable[[CountedEpisode], RegionEvidence | None]
    pixels: Callable[[CountedEpisode], PixelEvidence | None]
    """Like `regions`, an episode's evidence, or None if it has been retracted since."""
    adapters: Adapters = field(default_factory=Adapters)
    adapters_id: str = ""
    """Empty, like `adapters`, until some are trained, and after anything that they were trained on is taken back."""

    @property
    def written_rules(self) -> list[Insight]:
        """Those that are active."""
        return [insight for insight in self.insights if insight.written and insight.state is InsightState.ACTIVE]

    def training_set(self, priors: Mapping[str, LabelPrior]) -> TrainingSet:
        stored = ((episode, self.regions(episode)) for episode in self.episodes)
        hashes = idle_hashes({insight.id for insight in self.insights if not insight.teaches}, self.aliases)
        episodes = [EpisodeEvidence.weighted(episode, regions, hashes) for episode, regions in stored if regions]
        return TrainingSet(priors, episodes, self.insights, self.pixels, self.aliases)

    def without(self, retired: Collection[str]) -> Snapshot:
        """As it would be with some insights retired, and with no adapters."""
        insights = (replace(it, state=InsightState.RETIRED) if it.id in retired else it for it in self.insights)
        return replace(self, digest="", insights=tuple(insights), adapters=Adapters(), adapters_id="")
