"""What corrections teach: a lesson for each, and the insights that lessons form."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from insightseg_core.data.arrays import Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Origin, Source
from insightseg_core.data.masks import Box
from insightseg_core.data.policy import label_key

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
    kind: CorrectionKind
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


@dataclass(frozen=True, eq=False)
class Anchor:
    lesson: str
    """The id under which `Memory.crop` finds its picture."""
    patch_vector: Floats
    image_vector: Floats


class InsightState(StrEnum):
    ACTIVE = "active"
    PENDING = "pending"  # waits for a team lead's approval
    RETIRED = "retired"  # by a person
    STALE = "stale"  # by itself, because annotators now do the opposite


@dataclass(frozen=True, eq=False)
class Insight:
    """A group of lessons that say the same thing. Only an ACTIVE one steers predictions."""

    id: str
    kind: CorrectionKind
    label: str
    previous_label: str | None
    text: str
    rule: str
    state: InsightState
    anchors: tuple[Anchor, ...]
    lessons: int
    reasons: tuple[str, ...]
    teachers: tuple[str, ...]
    sources: tuple[Source, ...]
    tasks: tuple[str, ...]
    fired: int
    upheld: int
    overruled: int

    def concerns(self, label: str) -> bool:
        return label_key(label) in map(label_key, (self.label, self.previous_label or self.label))

    @property
    def sentence(self) -> str:
        return (
            f"{self.text} Guideline: \N{LEFT DOUBLE QUOTATION MARK}{self.rule}\N{RIGHT DOUBLE QUOTATION MARK}"
            if self.rule
            else self.text
        )


@dataclass(frozen=True)
class CountedEpisode:
    """One episode whose evidence counts."""

    origin: Origin
    digest: str
    """Of the episode's content and encoder; equal digests mean equal evidence."""
    labels: tuple[str, ...]
    """The labels of the episode's policy in their order, under their present names."""
    insight_of: Mapping[int, str]
    """The insight that each correction's lesson belongs to, by the correction's index."""
