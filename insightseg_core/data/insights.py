"""What corrections teach: a lesson for each, and the insights that lessons form."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Literal

from insightseg_core.data.arrays import Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Origin, Source
from insightseg_core.data.masks import Box
from insightseg_core.data.policy import label_key
from insightseg_core.data.rules import Limits, WrittenRule

_NOUN = r"an? \w+( \w+)?"
_THING = (
    rf"({_NOUN} (that could be {_NOUN}|with {_NOUN}|in the background|cut off by the edge of the image)"
    r"|a (small|medium-sized|large)( \w+( \w+)?|, [\w ]+ region))"
)
_PART = rf"({_NOUN}|such a part (at the top|around the middle|at the bottom))"
# Lessons of format 1 do not say who worded them. These are the sentences of its local Meta-Analyzer.
_FORMAT_1_LOCAL = re.compile(rf"(Label|Do not label) {_THING} as .+|(Include {_PART} in|Leave {_PART} out of) the .+")


@dataclass(frozen=True)
class Directive:
    """What a Meta-Analyzer concludes from one correction."""

    text: str
    """One sentence in the imperative. Lessons with the same label, kind and meaning of `text` form one insight."""
    rule: str = ""
    """The guideline rule that it rests on, quoted, if there is one."""
    reason: str = ""
    """Why this correction was made: the annotator's note, or else what a VLM inferred."""
    author: Literal["local", "vlm", ""] = ""

    @cached_property
    def is_local(self) -> bool:
        """Such a sentence only sorts the lesson. Its insight is worded from what all its lessons have in common."""
        return self.author == "local" if self.author else bool(_FORMAT_1_LOCAL.fullmatch(self.text))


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
    """The lessons of one cause, or a written rule. Only an ACTIVE one steers predictions."""

    id: str
    kind: CorrectionKind
    """That of most of its lessons."""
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
    support: str = ""
    """What annotators did, in counts of regions."""
    limits: Limits = field(default_factory=Limits)
    """The traits that its sentence names."""
    written: WrittenRule | None = None
    """Set if a person wrote it or gave it limits. It then acts within those, and nowhere else."""
    also: tuple[tuple[CorrectionKind, str | None], ...] = ()
    """The other kinds of correction among its lessons, each with its previous label."""

    @property
    def acts_by_evidence(self) -> bool:
        """A written rule needs none, unless it only limits what lessons find."""
        by_rule = self.written and (self.written.kind is not CorrectionKind.MISSED or self.written.thing)
        return self.state is InsightState.ACTIVE and not by_rule

    @property
    def teaches(self) -> bool:
        """Whether what was edited or served under it is evidence. What a rule leaves out, the rule alone explains."""
        return self.state is InsightState.ACTIVE and not (self.written and self.kind is CorrectionKind.FALSE)

    @property
    def labels(self) -> set[str]:
        """Those whose regions it can change."""
        return {self.label, *filter(None, (self.previous_label, *(previous for _, previous in self.also)))}

    def corrects(self, label: str, kinds: Collection[CorrectionKind]) -> bool:
        """A relabelling counts for the label that loses a region if FALSE is among `kinds`, and else for the other."""
        return any(
            label_key(label) == label_key(previous if previous and CorrectionKind.FALSE in kinds else self.label)
            for kind, previous in ((self.kind, self.previous_label), *self.also)
            if kind in kinds
        )

    @property
    def directive(self) -> str:
        """What a VLM is told. Unlike `sentence`, it does not change with every episode."""
        return self.text + self._quotation

    @property
    def sentence(self) -> str:
        return f"{self.text} {self.support}".strip() + self._quotation

    @property
    def _quotation(self) -> str:
        quoted = f"\N{LEFT DOUBLE QUOTATION MARK}{self.rule}\N{RIGHT DOUBLE QUOTATION MARK}"
        return f" Guideline: {quoted}" if self.rule else ""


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
