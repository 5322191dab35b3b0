"""The things that a memory holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from insightseg_core.arrays import Arrays, Floats
from insightseg_core.corrections import Kind
from insightseg_core.episodes import Origin, Source
from insightseg_core.masks import Box

UNNAMED_PART = "such a part"
"""How the local Meta-Analyzer speaks of a part that it has no word for. Such a sentence needs its crops beside it."""


@dataclass(frozen=True)
class Directive:
    """What a Meta-Analyzer concludes from one correction."""

    text: str
    """One sentence in the imperative. Lessons with the same label, kind and meaning of `text` form one insight."""
    rule: str = ""
    """The guideline rule that it rests on, quoted, if there is one."""
    reason: str = ""
    """Why this correction was made: the annotator's note, or else what a VLM inferred."""


@dataclass(frozen=True, eq=False)
class Lesson:
    """What one correction taught. Boundary edits give none."""

    index: int
    """The correction's position in its episode."""
    kind: Kind
    label: str
    previous_label: str | None
    directive: Directive
    xyxy: Box
    """At the episode's working resolution."""
    text_vector: Floats
    patch_vector: Floats
    """The paper's anchor: pooled patch features, of length 1."""
    image_vector: Floats
    """The image's CLS token, of length 1."""
    crop: bytes
    """A JPEG of the correction and its surroundings."""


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
class Anchor:
    lesson: str
    """The id under which `Memory.crop` finds its picture."""
    patch_vector: Floats
    image_vector: Floats


class State(StrEnum):
    ACTIVE = "active"
    PENDING = "pending"  # waits for a team lead's approval
    RETIRED = "retired"  # by a person
    STALE = "stale"  # by itself, because annotators now do the opposite


@dataclass(frozen=True, eq=False)
class Insight:
    """A group of lessons that say the same thing. Only an ACTIVE one steers predictions."""

    id: str
    kind: Kind
    label: str
    previous_label: str | None
    text: str
    rule: str
    state: State
    anchors: tuple[Anchor, ...]
    lessons: int
    reasons: tuple[str, ...]
    teachers: tuple[str, ...]
    sources: tuple[Source, ...]
    tasks: tuple[str, ...]
    fired: int
    upheld: int
    overruled: int

    @property
    def sentence(self) -> str:
        return (
            f"{self.text} Guideline: \N{LEFT DOUBLE QUOTATION MARK}{self.rule}\N{RIGHT DOUBLE QUOTATION MARK}"
            if self.rule
            else self.text
        )


@dataclass(frozen=True)
class Taught:
    """One episode whose evidence counts."""

    origin: Origin
    digest: str
    """Of the episode's content and encoder; equal digests mean equal evidence."""
    labels: tuple[str, ...]
    """The labels of the episode's policy in their order, under their present names."""
    insight_of: Mapping[int, str]
    """The insight that each correction's lesson belongs to, by the correction's index."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A memory at one moment. It is a function of the episodes and overrides, not of the order they came in."""

    digest: str
    """Changes when anything that can change a prediction does, and is the same in every process."""
    insights: tuple[Insight, ...]
    """In every state."""
    episodes: tuple[Taught, ...]
    """Oldest first, without those of excluded annotators and those outranked on their image."""
    aliases: Mapping[str, str]
    """For any id that an insight was ever served under, the insight that it is part of now."""
    evidence: Callable[[Taught, EvidencePart], Arrays | None]
    """None if the episode has been retracted since."""
