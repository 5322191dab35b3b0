"""What goes into a memory with each episode, and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from insightseg_core.data.arrays import Arrays
from insightseg_core.data.insights import CountedEpisode, Insight, Lesson

EvidencePart = Literal["regions", "pixels"]


@dataclass(frozen=True)
class Learned:
    """Everything that was derived from one episode."""

    encoder: str
    """Names the models and resolutions behind the vectors. Vectors of different encoders are never mixed."""
    lessons: tuple[Lesson, ...]
    evidence: Mapping[EvidencePart, Arrays]
    """`regions` is a few kilobytes and is read for every episode; `pixels` is large and is read for a few."""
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
    evidence: Callable[[CountedEpisode, EvidencePart], Arrays | None]
    """None if the episode has been retracted since."""
