"""Replays people's overrides over groups of lessons and written rules."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from insightseg_core.data.rules import WrittenRule
from insightseg_core.memory.controls import Controls, Override
from insightseg_core.memory.grouping import Group, Grouping
from insightseg_core.memory.records import LessonSummary


@dataclass(eq=False)
class Decided:
    """An insight to be: its groups of lessons, and what people said about it. The first group gives it its id."""

    groups: list[Group] = field(default_factory=list)
    """A written rule has none."""
    text: str = ""
    rule: WrittenRule | None = None
    guideline: str = ""
    """That its rule stands for."""
    kept: Sequence[Group] = ()
    """If others were merged into it, the groups that it had before."""
    retired: bool = False
    approved: bool = False
    restored_at: float = -math.inf
    written_at: float = -math.inf
    """When it got its rule. Like `restored_at`, this is the time of the newest episode then."""
    deferred: bool = False
    """It was pending when approval was switched off, so switching that on again does not approve it."""

    @property
    def merged(self) -> bool:
        return bool(self.kept)

    @property
    def treatment(self) -> tuple[Hashable, ...]:
        return self.text, self.rule, self.retired, self.approved, self.restored_at, self.deferred

    @property
    def is_local(self) -> bool:
        return self.groups[0].first.directive.is_local

    @property
    def lessons(self) -> list[LessonSummary]:
        """Oldest first."""
        return _in_order(self.groups)

    @property
    def main(self) -> Grouping:
        """The kind and labels of most of its lessons."""
        return next(iter(self._by_grouping()))

    def lessons_by_grouping(self) -> dict[Grouping, list[LessonSummary]]:
        """The main one first."""
        return {grouping: _in_order(groups) for grouping, groups in self._by_grouping().items()}

    def _by_grouping(self) -> dict[Grouping, list[Group]]:
        groups = defaultdict(list)
        for group in self.groups:
            groups[group.grouping].append(group)
        return dict(sorted(groups.items(), key=lambda item: -sum(len(group.lessons) for group in item[1])))


def age(lesson: LessonSummary) -> tuple[float, str, int]:
    return lesson.origin.time, lesson.origin.key, lesson.index


def joined(alike: Sequence[Decided]) -> Decided:
    """One insight of several that people treated alike. One that they merged others into keeps its id."""
    ordered = sorted(alike, key=lambda it: (not it.merged, age(it.groups[0].first)))
    return replace(ordered[0], groups=[group for it in ordered for group in it.groups])


def decide(
    groupings: Iterable[Grouping],
    controls: Controls,
    overrides: Sequence[Override],
    group_of: Mapping[str, Group],
    alike: Mapping[str, Sequence[Group]],
    cause_of: Mapping[Group, Hashable],
) -> list[Decided]:
    """`group_of` gives the group that each wording belongs to now. An override of no present wording lies dormant.

    `alike` gives the groups that say the same as a wording which is gone. Those that began after a decision had joined
    its insight and were held together by that wording, so the decision holds for each. So it does for further
    groups of its cause.
    """
    own = {group: Decided([group]) for grouping in groupings for group in grouping.groups}
    owner = dict(own)
    for override in overrides:
        named = [group_of[name] for name in override.wordings if name in group_of]
        named += [g for name in override.wordings for g in alike.get(name, ()) if g.first.origin.time > override.time]
        named += _further_groups(named, override, cause_of)
        targets = list(dict.fromkeys(owner[group] for group in named))
        if override.action == "merge" and len(targets) > 1:
            first = [group_of[name] for name in override.wordings[: override.kept or 0] if name in group_of]
            first += _further_groups(
                first, replace(override, spared=override.wordings + (override.spared or ())), cause_of
            )
            targets[0].kept = targets[0].kept or first or list(targets[0].groups)
        for target in targets:
            match override.action:
                case "merge":
                    if target is not targets[0] and target.main.label == targets[0].main.label:
                        targets[0].groups += target.groups
                        owner |= dict.fromkeys(target.groups, targets[0])
                        del target.groups[1:]
                case "split":
                    for group in target.groups:
                        owner[group], own[group].kept = own[group], ()
                    del target.groups[1:]
                case "edit" | "write":
                    for decided in {target, *(own[group] for group in target.kept)}:
                        _change(decided, override, controls)
                case _:
                    for group in target.groups:  # each keeps a state of its own, for after a split
                        _change(own[group], override, controls)
    return list(dict.fromkeys(owner.values()))


def written_rules(controls: Controls, overrides: Sequence[Override]) -> dict[str, Decided]:
    """By id, oldest first."""
    rules: dict[str, Decided] = {}
    for override in overrides:
        if override.action in ("add", "propose"):
            rules.setdefault(override.wordings[0], Decided(guideline=override.text))
        for name in rules.keys() & override.wordings:
            _change(rules[name], override, controls)
    return rules


def _further_groups(named: Sequence[Group], override: Override, cause_of: Mapping[Group, Hashable]) -> list[Group]:
    """Those that nobody had seen at a decision, of the causes whose lessons it was mostly about."""
    chosen, spared = set(named), set(override.spared or ())
    balance, unseen = dict.fromkeys((cause_of[group] for group in named if group in cause_of), 0), []
    for group, cause in cause_of.items() if balance else ():
        if cause in balance:
            earlier = sum(lesson.origin.time <= override.time for lesson in group.lessons)
            if group in chosen:
                balance[cause] += max(earlier, 1)
            elif earlier if override.spared is None else not spared.isdisjoint(group.wordings):
                balance[cause] -= earlier
            else:
                unseen.append(group)
    return [group for group in unseen if balance[cause_of[group]] > 0]


def _change(decided: Decided, override: Override, controls: Controls) -> None:
    rule = override.rule and override.rule.renamed(lambda name: controls.renamed_since(name, override.made or 0))
    match override.action:
        case "edit":
            decided.text = override.text
        case "write":
            decided.rule, decided.written_at = rule, override.time if rule else -math.inf
            decided.guideline = (override.text or decided.guideline) if rule else ""
        case "add":
            decided.rule, decided.guideline = rule, override.text or decided.guideline
            decided.retired, decided.approved, decided.restored_at = False, True, override.time
        case "propose":
            decided.rule, decided.written_at = decided.rule or rule, max(decided.written_at, override.time)
        case "retire":
            decided.retired = True
        case "approve":
            decided.approved = True
        case "defer":
            decided.deferred = True
        case "restore":
            decided.retired, decided.approved, decided.restored_at = False, True, override.time


def _in_order(groups: Sequence[Group]) -> list[LessonSummary]:
    lessons = [lesson for group in groups for lesson in group.lessons]
    return sorted(lessons, key=age) if len(groups) > 1 else lessons
