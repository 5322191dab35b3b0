"""The state of each cause and written rule: what people decided, and whether annotators now do the opposite."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Source
from insightseg_core.data.insights import CountedEpisode, InsightState
from insightseg_core.memory.cases import Reader
from insightseg_core.memory.contradiction import contradicted
from insightseg_core.memory.decisions import Decided
from insightseg_core.memory.outcomes import FiringCounts, count_firings, keeps_being_overruled
from insightseg_core.memory.records import EpisodeSummary

Fates = Sequence[tuple[EpisodeSummary, tuple[tuple[str, int], ...]]]
"""The episodes in which an insight fired, with what became of its regions there."""

Firings = Sequence[tuple[EpisodeSummary, FiringCounts]]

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


def state_of(decided: Decided, fates: Fates, *, needs_approval: bool, shared: bool = False) -> InsightState:
    """With `shared` the fates are those of a whole bundle, which goes on firing after one of its causes is stale."""
    if decided.retired:
        return InsightState.RETIRED
    if needs_approval and not decided.approved:
        return InsightState.PENDING
    origins = [lesson.origin for lesson in decided.lessons]
    teaching = [origin for origin in origins if origin.source is Source.PERSON] or origins
    taught = list({origin.key: origin.time for origin in teaching}.values()) or [-math.inf]
    fired = [
        (it.origin.time, counts) for it, counts in firings_of(decided, fates) if it.origin.time > decided.restored_at
    ]
    return InsightState.STALE if keeps_being_overruled(fired, taught, ever=shared) else InsightState.ACTIVE


def find_contradicted(causes: Sequence[Decided], episodes: Sequence[CountedEpisode], read: Reader) -> set[Decided]:
    """Only people's episodes can contradict a person's insight, and none can one that a person restored."""
    names = {cause: cause.groups[0].first.wording.id for cause in causes}
    episodes = with_insights(episodes, {name: cause for cause, name in names.items()})
    by_people = [episode for episode in episodes if episode.origin.source is Source.PERSON]
    by_anyone = contradicted(episodes, read)
    by_a_person = by_anyone if len(by_people) == len(episodes) else contradicted(by_people, read)
    return {
        cause
        for cause, name in names.items()
        if cause.restored_at == -math.inf and name in (by_a_person if is_personal(cause) else by_anyone)
    }


def with_insights(episodes: Sequence[CountedEpisode], insights: Mapping[str, Decided]) -> tuple[CountedEpisode, ...]:
    """The episodes, each with the insights that its lessons belong to."""
    owners: dict[str, dict[int, str]] = {}
    for name, decided in insights.items():
        for lesson in (lesson for group in decided.groups for lesson in group.lessons):
            owners.setdefault(lesson.origin.key, {})[lesson.index] = name
    return tuple(replace(it, insight_of=dict(sorted(owners.get(it.origin.key, {}).items()))) for it in episodes)
