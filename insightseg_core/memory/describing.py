"""Wording an insight from what annotators did: the trait that its lessons share, and the counts that support it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from insightseg_core.data.corrections import PART_KINDS, CorrectionKind
from insightseg_core.data.insights import CountedEpisode
from insightseg_core.data.policy import label_key
from insightseg_core.data.rules import Limits, WrittenRule
from insightseg_core.data.sentences import plain_sentence, rule_sentence, with_article
from insightseg_core.data.traits import Relation
from insightseg_core.learning.evidence import Role
from insightseg_core.learning.inventory import side_of
from insightseg_core.learning.matching import within
from insightseg_core.learning.sources import ADDS
from insightseg_core.memory.cases import Cases, Reader, find_cases, window
from insightseg_core.memory.decisions import Decided
from insightseg_core.memory.grouping import Grouping
from insightseg_core.memory.records import LessonSummary
from insightseg_core.memory.separating import separating_trait

_MAIN_SHARE = 2 / 3  # of an insight's lessons, for their kind to give it its sentence
_MOST_CLAUSES = 3
_THING_SHARE, _THING_RATIO = 0.4, 3  # of the parts, to be named after a class; and to that share among opposite edits
_DEEDS = {
    CorrectionKind.MISSED: "Added {} by hand",
    CorrectionKind.FALSE: "Deleted {}",
    CorrectionKind.RELABELLED: "Relabelled {}",
    CorrectionKind.PART_ADDED: "Added a part to {}",
    CorrectionKind.PART_ERASED: "Erased a part of {}",
    CorrectionKind.SPLIT: "Split {}",
    CorrectionKind.MERGED: "Made {} by merging",
}


@dataclass(frozen=True)
class Description:
    text: str
    support: str = ""
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class Describer:
    episodes: Sequence[CountedEpisode]
    read: Reader

    def describe(self, decided: Decided, *, with_trait: bool = True) -> Description:
        taught = decided.lessons_by_grouping()
        main, lessons = next(iter(taught.items()))
        if decided.rule:
            return self.describe_rule(decided.rule, main.lessons, lessons[-1].origin.time)
        mostly = len(lessons) >= _MAIN_SHARE * sum(map(len, taught.values()))
        episodes = window(self.episodes, lessons[-1].origin.time)
        clauses = [self._count(episodes, *each) for each in list(taught.items())[:_MOST_CLAUSES]]
        if not decided.is_local:
            return Description(decided.groups[0].text, self._told(clauses, episodes))
        found = self._by_trait(episodes, main, lessons) if mostly and with_trait else None
        if found:
            return replace(found, support=self._told([found.support, *clauses[1:]], episodes))
        text = plain_sentence(main.kind, main.label, main.previous_label)
        if not mostly:
            finds = main.kind in ADDS
            text = plain_sentence(ADDS[0], main.label, None) if finds else f"Draw {main.label} as the pictures show."
        support = self._told(clauses, episodes)
        return Description(text, support and f"{support} No measured trait sets these apart, so see the pictures.")

    def describe_rule(self, rule: WrittenRule, lessons: Sequence[LessonSummary], time: float) -> Description:
        """`lessons` are all that there are of the rule's kind and labels."""
        episodes = window(self.episodes, time)
        cases = None if rule.thing else find_cases(episodes, self.read, rule.subject, side_of(rule.kind))
        support = _with_limits(cases, rule.kind, rule.limits, lessons) if cases else ""
        return Description(rule_sentence(rule), self._told([support], episodes), rule.limits)

    def _cases(self, episodes: Sequence[CountedEpisode], grouping: Grouping) -> Cases | None:
        return find_cases(episodes, self.read, grouping.previous_label or grouping.label, side_of(grouping.kind))

    def _count(self, episodes: Sequence[CountedEpisode], grouping: Grouping, lessons: Sequence[LessonSummary]) -> str:
        cases = self._cases(episodes, grouping)
        if not cases or not (number := int(cases.of_lessons(lessons).sum())):
            return ""
        side = "predicted" if cases.role is Role.SERVED else "submitted"
        regions = f"{number:,} of {len(cases):,} {side} {grouping.previous_label or grouping.label} region"
        deed = _DEEDS[grouping.kind].format(regions + "s" * (len(cases) > 1))
        deed += f" as {grouping.label}" if grouping.previous_label else ""
        return deed + " for this reason" * (len(lessons) < len(grouping.lessons))

    def _by_trait(
        self, episodes: Sequence[CountedEpisode], main: Grouping, lessons: Sequence[LessonSummary]
    ) -> Description | None:
        if not (cases := self._cases(episodes, main)):
            return None
        episode, inventory = cases.episodes[-1]
        labels = {label_key(label): label for label in episode.labels}
        trained = dict(zip(labels, inventory.trained.tolist(), strict=True))
        if main.kind in PART_KINDS:
            return self._by_thing(episodes, main, lessons, labels) if trained.get(label_key(main.label)) else None
        if main.kind is not CorrectionKind.FALSE and not trained.get(label_key(main.previous_label or main.label)):
            return None  # all that is found of such a label comes from the lessons, whatever the open detector saw
        if main.kind not in (*ADDS, CorrectionKind.FALSE):
            return None
        classes = {name for _, own in cases.episodes for name in own.classes}
        nameable = {*labels, *(classes if trained.get(label_key(main.previous_label or main.label)) else ())}
        if limits := separating_trait(cases, cases.of_lessons(lessons), ~cases.of_lessons(main.lessons), nameable):
            limits = replace(limits, other=limits.other and labels.get(limits.other, limits.other))
            text = rule_sentence(WrittenRule(main.kind, main.label, limits, main.previous_label))
            return Description(text, _with_limits(cases, main.kind, limits, main.lessons), limits)
        return None

    def _by_thing(
        self,
        episodes: Sequence[CountedEpisode],
        main: Grouping,
        lessons: Sequence[LessonSummary],
        labels: dict[str, str],
    ) -> Description | None:
        """The label or detected class that the parts mostly are, or lie inside."""
        if not (parts := find_cases(episodes, self.read, main.label, Role.PART)):
            return None
        taught, opposite = parts.of_lessons(lessons), ~parts.of_lessons(main.lessons)
        counts: Counter[str] = Counter()
        for name in sorted({name for _, name in parts.traits.related} - {label_key(main.label)}):
            if (has := parts.traits.related.get((Relation.DETECTED_AS, name))) is not None:
                share = has[taught].mean() if taught.any() else 0
                if share >= max(_THING_SHARE, _THING_RATIO * has[opposite].sum() / max(opposite.sum(), 1)):
                    counts[labels.get(name, name)] = int(has[taught].sum())
        for thing, number in counts.most_common(1):
            deed = self._count(episodes, main, lessons)
            support = f"{deed}, and the part was {with_article(thing)} in {number:,} of {taught.sum():,} cases"
            return Description(rule_sentence(WrittenRule(main.kind, main.label, thing=thing)), support)
        return None

    def _told(self, clauses: Sequence[str], episodes: Sequence[CountedEpisode]) -> str:
        told = " ".join(f"{clause}." for clause in clauses if clause)
        if not told or len(episodes) == len(self.episodes):
            return told
        if episodes[-1] is self.episodes[-1]:
            return f"{told} Counted in the latest {len(episodes)} images."
        return f"{told} Counted in {len(episodes)} images, up to its last lesson."


def _with_limits(cases: Cases, kind: CorrectionKind, limits: Limits, lessons: Sequence[LessonSummary]) -> str:
    has, corrected = within(limits, cases.traits), cases.of_lessons(lessons)
    if not has.any():
        return ""
    such = _DEEDS[kind].format(f"{(has & corrected).sum():,} of {has.sum():,} such region{'s' * int(has.sum() > 1)}")
    return such if has.all() else f"{such}, and {(~has & corrected).sum():,} of the other {(~has).sum():,}"
