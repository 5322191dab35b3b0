"""The state of each cause and written rule: what people decided, and whether annotators now do the opposite."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Source
from insightseg_core.data.insights import CountedEpisode, InsightState
from insightseg_core.data.rules import WrittenRule
from insightseg_core.learning.evidence import Role
from insightseg_core.learning.matching import within
from insightseg_core.learning.sources import REMOVES
from insightseg_core.memory.cases import MOST_EPISODES, Reader, find_cases
from insightseg_core.memory.contradiction import contradicted
from insightseg_core.memory.decisions import Decided, joined
from insightseg_core.memory.grouping import Group, Grouping, lessons_like
from insightseg_core.memory.outcomes import FiringCounts, count_firings, keeps_being_overruled
from insightseg_core.memory.records import EpisodeSummary

Fates = Sequence[tuple[EpisodeSummary, tuple[tuple[str, int], ...]]]
"""The episodes in which an insight fired, with what became of its regions there."""

Firings = Sequence[tuple[EpisodeSummary, FiringCounts]]

_COMPARED = 10  # the latest lessons of each group
_count_firings = cache(count_firings)


def fates_of(counted: Sequence[EpisodeSummary], aliases: Mapping[str, str]) -> dict[str, Fates]:
    """By what `aliases` calls the ids that were served."""
    found: dict[str, list[tuple[EpisodeSummary, tuple[tuple[str, int], ...]]]] = {name: [] for name in aliases.values()}
    for record in counted:
        fates: dict[str, tuple[tuple[str, int], ...]] = {}
        for served_as, fate, count in record.outcomes:
            if name := aliases.get(served_as):
                fates[name] = (*fates.get(name, ()), (fate, count))
        for name, met in fates.items():
            found[name].append((record, met))
    return {**found}


def is_personal(decided: Decided) -> bool:
    lessons = (lesson for group in decided.groups for lesson in group.lessons)
    return bool(decided.rule) or any(lesson.origin.source is Source.PERSON for lesson in lessons)


def kind_of(decided: Decided) -> CorrectionKind:
    return decided.rule.kind if decided.rule else decided.main.kind


def firings_of(decided: Decided, fates: Fates) -> Firings:
    """The Supervisor's episodes do not count for an insight that a person taught."""
    kind, personal = kind_of(decided), is_personal(decided)
    judged = (it for it in fates if it[0].origin.source is Source.PERSON or not personal)
    return [(record, _count_firings(kind, met)) for record, met in judged]


def aliases_of(decided: Mapping[str, Decided], group_of: Mapping[str, Group]) -> dict[str, str]:
    """For each wording, the name of the one among `decided` that has it."""
    name_of = {group: name for name, each in decided.items() for group in each.groups}
    return {wording: name_of[group] for wording, group in group_of.items()}


@dataclass(frozen=True)
class StateJudge:
    counted: Sequence[EpisodeSummary]
    episodes: Sequence[CountedEpisode]
    read: Reader
    groupings: Collection[Grouping]

    def of_bundles(
        self, bundles: Sequence[Sequence[Decided]], group_of: Mapping[str, Group], *, needs_approval: bool
    ) -> dict[Decided, InsightState]:
        """The learned insights. Each cause goes stale by itself, and then leaves its bundle."""
        opposed = self._contradicted([cause for own in bundles for cause in own])
        fates = fates_of(self.counted, aliases_of({str(n): joined(own) for n, own in enumerate(bundles)}, group_of))
        states: dict[Decided, InsightState] = {}
        for number, own in enumerate(bundles):
            by_state = defaultdict(list)
            for cause in own:
                its = _own_fates(cause, own, fates[str(number)])
                state = self.state(cause, its, needs_approval=needs_approval, shared=len(own) > 1)
                stale = state is InsightState.ACTIVE and cause in opposed
                by_state[InsightState.STALE if stale else state].append(cause)
            states |= {joined(alike): state for state, alike in by_state.items()}
        return states

    def state(self, decided: Decided, fates: Fates, *, needs_approval: bool, shared: bool = False) -> InsightState:
        """With `shared` the fates are a bundle's, which goes on firing after one of its causes is stale."""
        if decided.retired:
            return InsightState.RETIRED
        if needs_approval and not decided.approved:
            return InsightState.PENDING
        origins, since = [lesson.origin for lesson in decided.lessons], max(decided.restored_at, decided.written_at)
        teaching = [origin for origin in origins if origin.source is Source.PERSON] or origins
        taught = list({origin.key: origin.time for origin in teaching}.values()) or [-math.inf]
        fired = [(it.origin.time, counts) for it, counts in firings_of(decided, fates)] + self._unserved(decided.rule)
        lately = sorted((it for it in fired if it[0] > since), key=lambda it: it[0])
        return InsightState.STALE if keeps_being_overruled(lately, taught, ever=shared) else InsightState.ACTIVE

    def _unserved(self, rule: WrittenRule | None) -> list[tuple[float, FiringCounts]]:
        """What would have become of a rule's work in the episodes for which nothing was served, as under `learn`."""
        if not rule or rule.kind not in REMOVES:
            return []
        unserved = [it for it in self.episodes if it.origin.source is Source.PERSON and not it.origin.live]
        if not (cases := find_cases(unserved[-MOST_EPISODES:], self.read, rule.subject, Role.SERVED)):
            return []
        fired = within(rule.limits, cases.traits)
        overruled = fired & ~cases.of_lessons(lessons_like(self.groupings, rule))
        counts = (np.bincount(cases.episode, rows).astype(int).tolist() for rows in (fired, overruled))
        found = zip(cases.episodes, *counts, strict=True)
        return [(it.origin.time, FiringCounts(total, 0, against)) for (it, _), total, against in found if total]

    def _contradicted(self, causes: Sequence[Decided]) -> set[Decided]:
        """Only people's episodes can contradict a person's insight, and none can one that a person restored."""
        names = {cause: cause.groups[0].first.wording.id for cause in causes}
        episodes = with_insights(self.episodes, {name: cause for cause, name in names.items()})
        by_people = [episode for episode in episodes if episode.origin.source is Source.PERSON]
        by_anyone = contradicted(episodes, self.read)
        by_a_person = by_anyone if len(by_people) == len(episodes) else contradicted(by_people, self.read)
        free = (cause for cause in causes if cause.restored_at == -math.inf and not cause.rule)
        return {cause for cause in free if names[cause] in (by_a_person if is_personal(cause) else by_anyone)}


def _own_fates(cause: Decided, bundle: Sequence[Decided], fates: Fates) -> Fates:
    """Of a bundle's causes of one kind, an overruling is held against the one whose lessons look most like it."""
    kind = kind_of(cause)
    if len(rivals := [it for it in bundle if kind_of(it) is kind]) == 1:
        return fates

    def is_own(record: EpisodeSummary) -> bool:
        undoing = [it.patch_vector for it in record.lessons if it.wording.kind is not kind]
        return not undoing or cause is max(rivals, key=lambda rival: _likeness(rival, np.array(undoing)))

    return [(record, met) for record, met in fates if not _count_firings(kind, met).overruled or is_own(record)]


def _likeness(cause: Decided, patches: Floats) -> float:
    own = (lesson.patch_vector for group in cause.groups for lesson in group.lessons[-_COMPARED:])
    return max((float((patches @ it).max()) for it in own if len(it) == patches.shape[1]), default=-1)


def with_insights(episodes: Sequence[CountedEpisode], insights: Mapping[str, Decided]) -> tuple[CountedEpisode, ...]:
    """The episodes, each with the insights that its lessons belong to."""
    owners: dict[str, dict[int, str]] = {}
    for name, decided in insights.items():
        for lesson in (lesson for group in decided.groups for lesson in group.lessons):
            owners.setdefault(lesson.origin.key, {})[lesson.index] = name
    return tuple(replace(it, insight_of=dict(sorted(owners.get(it.origin.key, {}).items()))) for it in episodes)
