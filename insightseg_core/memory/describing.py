"""Wording an insight from what annotators did: the trait that its lessons share, and the counts that support it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from insightseg_core.data.corrections import PART_KINDS, CorrectionKind
from insightseg_core.data.insights import CountedEpisode, InsightState
from insightseg_core.data.policy import label_key
from insightseg_core.data.rules import Limits, WrittenRule
from insightseg_core.data.sentences import clause, plain_sentence, rule_sentence, with_article
from insightseg_core.data.traits import Flags, Relation
from insightseg_core.learning.evidence import Role
from insightseg_core.learning.inventory import side_of
from insightseg_core.learning.matching import within
from insightseg_core.learning.sources import ADDS
from insightseg_core.memory.bundling import family
from insightseg_core.memory.cases import Cases, Reader, find_cases, window
from insightseg_core.memory.decisions import Decided
from insightseg_core.memory.grouping import Grouping, lessons_like
from insightseg_core.memory.records import LessonSummary
from insightseg_core.memory.separating import LEAST_IMAGES, separating_trait

_MAIN_SHARE = 2 / 3  # of an insight's lessons, for their kind to give it its sentence
_DEFINING_SHARE = 0.75  # and for their trait to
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
    specific: bool = False
    """It names a trait or a thing."""


@dataclass(frozen=True)
class Describer:
    episodes: Sequence[CountedEpisode]
    read: Reader
    groupings: Collection[Grouping]

    def describe_all(
        self, decided: Mapping[str, Decided], states: Mapping[Decided, InsightState]
    ) -> dict[str, Description]:
        """A trait that marks both what annotators add and what they delete tells a reader nothing, and is not named."""
        described, naming = {name: self.describe(each) for name, each in decided.items()}, defaultdict(list)
        for name, each in decided.items():
            if (limits := described[name].limits) and not each.rule and states[each] is InsightState.ACTIVE:
                sizeless = replace(limits, smaller_than=limits.smaller_than and 1, larger_than=limits.larger_than and 1)
                naming[each.main.label, family(each.main.kind) == "draws", sizeless].append(name)
        for names in (names for names in naming.values() if len({decided[name].main.kind for name in names}) > 1):
            described |= {name: self.describe(decided[name], with_trait=False) for name in names}
        return described

    def describe(self, decided: Decided, *, with_trait: bool = True) -> Description:
        if decided.rule:
            return self._of_rule(decided.rule, decided)
        taught = decided.lessons_by_grouping()
        main, lessons = next(iter(taught.items()))
        episodes = window(self.episodes, lessons[-1].origin.time)
        clauses = [self._count(episodes, *each, decided) for each in list(taught.items())[:_MOST_CLAUSES]]
        if not decided.is_local:
            return Description(decided.groups[0].text, self._told(clauses, episodes))
        mostly = len(lessons) >= _MAIN_SHARE * sum(map(len, taught.values()))
        text = plain_sentence(main.kind, main.label, main.previous_label) if mostly else _mixed(list(taught))
        if not (cases := self._cases(episodes, main)):
            return Description(text, self._told(clauses, episodes))
        if main.kind in ADDS and not _is_trained(cases, main):  # all is found by the lessons, whatever the detector saw
            clauses.append("No detector was trained on this label, so the pictures define it")
        elif mostly:
            if with_trait and (
                found := self._by_thing(cases, main, lessons) or self._by_trait(cases, lessons, decided)
            ):
                return replace(found, support=self._told([found.support, *clauses[1:]], episodes))
            few = len({lesson.origin.key for lesson in lessons}) < LEAST_IMAGES
            why = "Too few images to name a trait" if few else "No measured trait sets these apart"
            clauses.append(f"{why}, so see the pictures")
        return Description(text, self._told(clauses, episodes))

    def _of_rule(self, rule: WrittenRule, decided: Decided) -> Description:
        episodes = window(self.episodes, decided.lessons[-1].origin.time if decided.groups else math.inf)
        cases = None if rule.thing else find_cases(episodes, self.read, rule.subject, side_of(rule.kind))
        support = _with_limits(cases, rule, lessons_like(self.groupings, rule), decided) if cases else ""
        return Description(rule_sentence(rule), self._told([support], episodes), rule.limits)

    def _cases(self, episodes: Sequence[CountedEpisode], grouping: Grouping) -> Cases | None:
        return find_cases(episodes, self.read, grouping.previous_label or grouping.label, side_of(grouping.kind))

    def _count(
        self, episodes: Sequence[CountedEpisode], grouping: Grouping, lessons: Sequence[LessonSummary], decided: Decided
    ) -> str:
        if not (cases := self._cases(episodes, grouping)) or not (corrected := cases.of_lessons(lessons)).any():
            return ""
        side = "predicted" if cases.role is Role.SERVED else "submitted"
        regions = f"{corrected.sum():,} of {len(cases):,} {side} {grouping.previous_label or grouping.label} region"
        deed = _DEEDS[grouping.kind].format(regions + "s" * (len(cases) > 1))
        deed += f" as {grouping.label}" if grouping.previous_label else ""
        deed += " for this reason" * (len(lessons) < len(grouping.lessons))
        accepted = int((_own_finds(cases, grouping.kind, decided) & ~corrected).sum())
        return deed + (f", and accepted {accepted:,} that it found" if accepted else "")

    def _by_trait(self, cases: Cases, lessons: Sequence[LessonSummary], decided: Decided) -> Description | None:
        """A trait of most lessons is the insight's subject. One of fewer only says where they are commonest."""
        main, labels = decided.main, _labels(cases)
        classes = {name for _, own in cases.episodes for name in own.classes} if _is_trained(cases, main) else set()
        taught = cases.of_lessons(lessons) | _own_finds(cases, main.kind, decided)
        limits = separating_trait(cases, taught, ~taught & ~cases.of_lessons(main.lessons), {*labels, *classes})
        if not limits:
            return None
        defining = within(limits, cases.traits)[taught].mean() >= _DEFINING_SHARE and family(main.kind) != "draws"
        limits = replace(limits, other=limits.other and labels.get(limits.other, limits.other))
        rule = WrittenRule(main.kind, main.label, limits, main.previous_label)
        plain = plain_sentence(main.kind, main.label, main.previous_label).removesuffix(".")
        text = rule_sentence(rule) if defining else f"{plain}, above all regions{clause(limits)}."
        return Description(text, _with_limits(cases, rule, main.lessons, decided), limits, specific=True)

    def _by_thing(self, cases: Cases, main: Grouping, lessons: Sequence[LessonSummary]) -> Description | None:
        """The label or detected class that the parts mostly are."""
        episodes, labels = [episode for episode, _ in cases.episodes], _labels(cases)
        named = main.kind in PART_KINDS and _is_trained(cases, main)
        if not (parts := find_cases(episodes, self.read, main.label, Role.PART) if named else None):
            return None
        taught, opposite = parts.of_lessons(lessons), ~parts.of_lessons(main.lessons)
        counts: Counter[str] = Counter()
        for name in sorted({name for _, name in parts.traits.related} - {label_key(main.label)}):
            if (has := parts.traits.related.get((Relation.DETECTED_AS, name))) is not None:
                share = has[taught].mean() if taught.any() else 0
                if share >= max(_THING_SHARE, _THING_RATIO * has[opposite].sum() / max(opposite.sum(), 1)):
                    counts[labels.get(name, name)] = int(has[taught].sum())
        for thing, number in counts.most_common(1):
            deed = self._count(episodes, main, lessons, Decided())
            support = f"{deed}, and the part was {with_article(thing)} in {number:,} of {taught.sum():,} cases"
            return Description(rule_sentence(WrittenRule(main.kind, main.label, thing=thing)), support, specific=True)
        return None

    def _told(self, clauses: Sequence[str], episodes: Sequence[CountedEpisode]) -> str:
        told = " ".join(f"{each}." for each in clauses if each)
        if not told or len(episodes) == len(self.episodes):
            return told
        if episodes[-1] is self.episodes[-1]:
            return f"{told} Counted in the latest {len(episodes)} images."
        return f"{told} Counted in {len(episodes)} images, up to its last lesson."


def _mixed(groupings: Sequence[Grouping]) -> str:
    label = groupings[0].label
    if groupings[0].kind in ADDS:
        return plain_sentence(CorrectionKind.MISSED, label, None)
    return f"{'Outline' if all(it.kind in PART_KINDS for it in groupings) else 'Draw'} {label} as the pictures show."


def _labels(cases: Cases) -> dict[str, str]:
    return {label_key(label): label for label in cases.episodes[-1][0].labels}


def _is_trained(cases: Cases, grouping: Grouping) -> bool:
    """Whether the detector knows the label of the regions that are counted."""
    index = list(_labels(cases)).index(label_key(grouping.previous_label or grouping.label))
    return bool(cases.episodes[-1][1].trained[index])


def _own_finds(cases: Cases, kind: CorrectionKind, decided: Decided) -> Flags:
    """What an insight found, and annotators accepted, speaks for it as its lessons do."""
    return cases.found_by(decided.groups if kind is CorrectionKind.MISSED else ())


def _with_limits(cases: Cases, rule: WrittenRule, lessons: Sequence[LessonSummary], decided: Decided) -> str:
    has, found = within(rule.limits, cases.traits), _own_finds(cases, rule.kind, decided)
    if not has.any():
        return ""
    corrected = cases.of_lessons(lessons) | found
    deed = "Added by hand, or accepted from it, {}" if found.any() else _DEEDS[rule.kind]
    such = deed.format(f"{(has & corrected).sum():,} of {has.sum():,} such region{'s' * int(has.sum() > 1)}")
    return such if has.all() else f"{such}, and {(~has & corrected).sum():,} of the other {(~has).sum():,}"
