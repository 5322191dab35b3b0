"""The paper's deduplication and anchor admission, as folds over lessons from oldest to newest.

Each fold remembers how far it got. New lessons nearly always come last, and then only they are looked at.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.insights import Anchor
from insightseg_core.data.policy import label_key
from insightseg_core.data.rules import WrittenRule
from insightseg_core.memory.records import LessonSummary, Wording
from insightseg_core.models.catalogue import text_version, thresholds_for

MAX_ANCHORS = 5  # the paper's


@dataclass(eq=False)
class Group:
    """Lessons that say the same thing, oldest first."""

    grouping: Grouping = field(repr=False)
    lessons: list[LessonSummary] = field(default_factory=list)
    wordings: dict[str, None] = field(default_factory=dict)

    @property
    def first(self) -> LessonSummary:
        return self.lessons[0]

    @property
    def text(self) -> str:
        return self.grouping.text_of(self.first)


class Grouping:
    """Groups the lessons of one label and kind. Each joins the group with the nearest first sentence, if near."""

    def __init__(self, kind: CorrectionKind, label: str, previous_label: str | None) -> None:
        self.kind, self.label, self.previous_label = kind, label, previous_label
        self.groups: list[Group] = []
        self.lessons: list[LessonSummary] = []
        self._known: dict[str, Group] = {}  # by sentence and by wording id

    def update(self, lessons: list[LessonSummary]) -> None:
        if lessons[: len(self.lessons)] != self.lessons:
            self.groups, self.lessons, self._known = [], [], {}
        for lesson in lessons[len(self.lessons) :]:
            text = self.text_of(lesson)
            group = self._known.get(lesson.wording.id) or self._known.get(text) or self.nearest(lesson.wording)
            if group is None:
                self.groups.append(group := Group(self))
            self._known[text] = self._known[lesson.wording.id] = group
            group.lessons.append(lesson)
            group.wordings[lesson.wording.id] = None
        self.lessons = lessons

    def nearest(self, wording: Wording) -> Group | None:
        return next(iter(self.alike(wording)), None)

    def alike(self, wording: Wording) -> list[Group]:
        """The groups whose first sentence says the same, nearest first."""
        version = text_version(wording.encoder)
        comparable = [group for group in self.groups if text_version(group.first.wording.encoder) == version]
        if not comparable:
            return []
        cosines = np.array([group.first.wording.vector for group in comparable]) @ wording.vector
        least = thresholds_for(wording.encoder).same_text
        return [comparable[index] for index in np.argsort(-cosines, kind="stable") if cosines[index] > least]

    def text_of(self, lesson: LessonSummary) -> str:
        """The lesson's sentence under its labels' present names.

        Only a label's last mention changes: in "Do not label a seated person as person", the first is just a word.
        """
        text = lesson.directive.text
        mentions = []
        for old, new in (lesson.wording.label, self.label), (lesson.wording.previous_label, self.previous_label):
            if old and new and old != new:
                mentions += [(found.span(), new) for found in re.finditer(rf"(?<!\w){re.escape(old)}(?!\w)", text)][-1:]
        for (start, end), new in sorted(mentions, reverse=True):
            text = text[:start] + new + text[end:]
        return text


class Admission:
    """Chooses an insight's anchors, from images that differ. When they are full, a new one replaces its nearest."""

    def __init__(self) -> None:
        self._seen: Sequence[LessonSummary] = []
        self._anchors: list[Anchor] = []

    def anchors(self, lessons: list[LessonSummary]) -> tuple[Anchor, ...]:
        """`lessons` must all be of one image version."""
        if lessons[: len(self._seen)] != self._seen:
            self._seen, self._anchors = [], []
        for lesson in lessons[len(self._seen) :]:
            cosines = [float(anchor.image_vector @ lesson.image_vector) for anchor in self._anchors]
            if max(cosines, default=-1) > thresholds_for(lesson.wording.encoder).same_image:
                continue
            if len(cosines) == MAX_ANCHORS:
                del self._anchors[cosines.index(max(cosines))]
            self._anchors.append(Anchor(lesson.id, lesson.patch_vector, lesson.image_vector))
        self._seen = lessons
        return tuple(self._anchors)


def lessons_like(groupings: Iterable[Grouping], rule: WrittenRule) -> Sequence[LessonSummary]:
    """All lessons that made the kind of correction which a rule makes."""
    subject = rule.kind, label_key(rule.label), label_key(rule.previous_label or "")
    same = (it for it in groupings if (it.kind, label_key(it.label), label_key(it.previous_label or "")) == subject)
    return next((grouping.lessons for grouping in same), ())
