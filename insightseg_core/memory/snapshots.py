"""Derives a snapshot from a replica: which episodes count, the insights they form, and the state of each."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Source
from insightseg_core.data.insights import CountedEpisode, Insight, InsightState
from insightseg_core.data.policy import label_key
from insightseg_core.memory.adapters import LEAST_EPISODES, by_people
from insightseg_core.memory.contradiction import contradicted
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.decisions import Decided, decide
from insightseg_core.memory.evidence_cache import EvidenceCache
from insightseg_core.memory.grouping import Admission, Group, Grouping
from insightseg_core.memory.model import Snapshot
from insightseg_core.memory.outcomes import FiringCounts, count_firings, keeps_being_overruled
from insightseg_core.memory.ranking import not_outranked
from insightseg_core.memory.records import ID_LENGTH, EpisodeSummary, LessonSummary, Wording, fingerprint
from insightseg_core.memory.replica import Replica
from insightseg_core.models.catalogue import image_version

_Subject = tuple[CorrectionKind, str, str]  # with the keys of the label and the previous label
_key = cache(label_key)
_count_firings = cache(count_firings)


@dataclass(frozen=True, eq=False)
class MemoryView:
    """A snapshot, and what lies behind it for the people who steer the memory."""

    snapshot: Snapshot
    controls: Controls
    records: tuple[EpisodeSummary, ...]
    """Every stored episode, oldest first, whether or not it counts."""
    counted: tuple[EpisodeSummary, ...]
    decided: Mapping[str, Decided]
    lessons: Mapping[str, Sequence[LessonSummary]]
    firings: Mapping[str, Sequence[tuple[EpisodeSummary, FiringCounts]]]
    """Like `decided` and `lessons`, by insight id."""
    heirs: Mapping[str, Sequence[Group]]
    """For each wording that lessons have or had, the groups in which it lives on."""
    adapters_due: bool


class Builder:
    """Holds what one build can reuse from the last. The result never depends on it."""

    def __init__(self, evidence: EvidenceCache) -> None:
        self._evidence = evidence
        self._groupings: dict[_Subject, Grouping] = {}
        self._admissions: dict[str, Admission] = {}

    def build(self, replica: Replica) -> MemoryView:
        controls = replica.controls
        records = tuple(sorted(replica.records.values(), key=lambda record: (record.origin.time, record.origin.key)))
        excluded = set(filter(controls.excludes, {record.origin.teacher for record in records}))
        labels = {
            record: controls.present_names(record.labels, record.origin.time)
            for record in records
            if not record.held and record.origin.teacher not in excluded
        }
        counted = not_outranked(labels)
        version = image_version(counted[-1].encoder) if counted else ""

        self._regroup(counted, labels)
        group_of, alike = self._locate(replica.wordings.values(), controls)
        found = decide(self._groupings.values(), replica.overrides, group_of, alike)
        found.sort(key=lambda each: _age(each.groups[0].first))
        decided = {each.groups[0].first.wording.id: each for each in found}
        id_of = {group: name for name, each in decided.items() for group in each.groups}
        aliases = {wording: id_of[group] for wording, group in group_of.items()}
        lessons = {name: _lessons(each) for name, each in decided.items()}
        firings = _firings(counted, aliases, lessons)

        insight_of = {lesson.id: name for name, group in lessons.items() for lesson in group}
        episodes = tuple(
            CountedEpisode(
                record.origin, record.digest, labels[record], {it.index: insight_of[it.id] for it in record.lessons}
            )
            for record in counted
            if image_version(record.encoder) == version
        )
        self._evidence.keep(episodes)
        self._admissions = {name: self._admissions.get(name) or Admission() for name in decided}
        insights = tuple(
            self._insight(name, each, lessons[name], firings[name], controls, version) for name, each in decided.items()
        )
        insights = self._mark_contradicted(insights, episodes, decided)
        cited = {name: aliases.get(name) for record in counted for name, _, _ in record.outcomes}
        digest, evidence = _digest(insights, episodes, cited), self._evidence
        snapshot = Snapshot(digest, insights, episodes, aliases, version, evidence.regions, evidence.pixels)
        stored = replica.adapters if replica.adapters and replica.adapters.basis.holds(snapshot) else None
        if stored:
            digest = fingerprint(digest, stored.id)[: len(digest)]
            snapshot = replace(snapshot, digest=digest, adapters=stored.adapters, adapters_id=stored.id)
        due = stored.basis.is_behind(snapshot) if stored else len(by_people(snapshot)) >= LEAST_EPISODES
        heirs = {wording: alike.get(wording) or [group] for wording, group in group_of.items()}
        return MemoryView(snapshot, controls, records, counted, decided, lessons, firings, heirs, due)

    def _regroup(self, counted: Sequence[EpisodeSummary], labels: Mapping[EpisodeSummary, tuple[str, ...]]) -> None:
        lessons: defaultdict[_Subject, list[LessonSummary]] = defaultdict(list)
        spelling: dict[_Subject, tuple[str, str | None]] = {}
        claimed: dict[str, _Subject] = {}
        for record in counted:
            now = {} if labels[record] == record.labels else dict(zip(record.labels, labels[record], strict=True))
            for lesson in record.lessons:
                label, previous = lesson.wording.label, lesson.wording.previous_label
                label, previous = now.get(label, label), previous and now.get(previous, previous)
                subject = lesson.wording.kind, _key(label), _key(previous or "")
                if claimed.setdefault(lesson.wording.id, subject) != subject:  # a renamed label's name, used anew
                    other = replace(lesson.wording, id=fingerprint(lesson.wording.id, subject)[:ID_LENGTH])
                    lesson = replace(lesson, wording=other)
                lessons[subject].append(lesson)
                spelling[subject] = label, previous
        before, self._groupings = self._groupings, {}
        for subject, group in lessons.items():
            grouping = before.get(subject)
            if grouping is None or (grouping.label, grouping.previous_label) != spelling[subject]:
                grouping = Grouping(*spelling[subject])
            grouping.update(group)
            self._groupings[subject] = grouping

    def _locate(self, cited: Iterable[Wording], controls: Controls) -> tuple[dict[str, Group], dict[str, list[Group]]]:
        """The group of each wording; and for one that no lesson has any more, every group that says the same.

        Such a wording goes where its meaning or its lesson went.
        """
        groups = [group for grouping in self._groupings.values() for group in grouping.groups]
        group_of = {wording: group for group in groups for wording in group.wordings}
        founded = {group.first.id: group for group in groups}
        alike = {}
        for wording in (wording for wording in cited if wording.id not in group_of):
            label, previous = controls.present_names((wording.label, wording.previous_label or ""), -math.inf)
            grouping = self._groupings.get((wording.kind, _key(label), _key(previous)))
            alike[wording.id] = grouping.alike(wording) if grouping else []
            if heir := next(iter(alike[wording.id]), None) or founded.get(wording.lesson):
                group_of[wording.id] = heir
        return group_of, alike

    def _insight(
        self,
        name: str,
        decided: Decided,
        lessons: Sequence[LessonSummary],
        firings: Sequence[tuple[EpisodeSummary, FiringCounts]],
        controls: Controls,
        version: str,
    ) -> Insight:
        first, origins = decided.groups[0].first, [lesson.origin for lesson in lessons]
        teaching = [origin for origin in origins if origin.source is Source.PERSON] or origins
        taught = list({origin.key: origin.time for origin in teaching}.values())
        fired = [(record.origin.time, counts) for record, counts in firings if record.origin.time > decided.restored_at]
        if decided.retired:
            state = InsightState.RETIRED
        elif controls.require_approval and not decided.approved:
            state = InsightState.PENDING
        elif keeps_being_overruled(fired, taught):
            state = InsightState.STALE
        else:
            state = InsightState.ACTIVE
        return Insight(
            id=name,
            kind=first.wording.kind,
            label=decided.grouping.label,
            previous_label=decided.grouping.previous_label,
            text=decided.text or decided.grouping.text_of(first),
            rule=next((lesson.directive.rule for lesson in reversed(lessons) if lesson.directive.rule), ""),
            state=state,
            anchors=self._admissions[name].anchors(
                [it for it in lessons if image_version(it.wording.encoder) == version]
            ),
            lessons=len(lessons),
            reasons=_distinct([lesson.directive.reason for lesson in lessons]),
            teachers=_distinct([origin.teacher for origin in origins]),
            sources=tuple(sorted({origin.source for origin in origins})),
            tasks=_distinct([origin.task for origin in origins]),
            fired=sum(counts.fired for _, counts in firings),
            upheld=sum(counts.upheld for _, counts in firings),
            overruled=sum(counts.overruled for _, counts in firings),
        )

    def _mark_contradicted(
        self, insights: tuple[Insight, ...], episodes: tuple[CountedEpisode, ...], decided: Mapping[str, Decided]
    ) -> tuple[Insight, ...]:
        """Only people's episodes can contradict a person's insight, and none can one that a person restored."""
        by_people = tuple(episode for episode in episodes if episode.origin.source is Source.PERSON)
        by_anyone = contradicted(episodes, self._evidence.regions)
        by_a_person = by_anyone if len(by_people) == len(episodes) else contradicted(by_people, self._evidence.regions)
        return tuple(
            replace(insight, state=InsightState.STALE)
            if insight.state is InsightState.ACTIVE
            and decided[insight.id].restored_at == -math.inf
            and insight.id in (by_a_person if Source.PERSON in insight.sources else by_anyone)
            else insight
            for insight in insights
        )


def _firings(
    counted: Sequence[EpisodeSummary], aliases: Mapping[str, str], lessons: Mapping[str, Sequence[LessonSummary]]
) -> dict[str, list[tuple[EpisodeSummary, FiringCounts]]]:
    """The episodes in which each insight fired. The Supervisor's do not count for an insight that a person taught."""
    firings: dict[str, list[tuple[EpisodeSummary, FiringCounts]]] = {name: [] for name in lessons}
    personal = {name for name, group in lessons.items() if any(it.origin.source is Source.PERSON for it in group)}
    for record in counted:
        fates: dict[str, tuple[tuple[str, int], ...]] = {}
        for served_as, fate, count in record.outcomes:
            if (name := aliases.get(served_as)) and (record.origin.source is Source.PERSON or name not in personal):
                fates[name] = (*fates.get(name, ()), (fate, count))
        for name, met in fates.items():
            firings[name].append((record, _count_firings(lessons[name][0].wording.kind, met)))
    return firings


def _age(lesson: LessonSummary) -> tuple[float, str, int]:
    return lesson.origin.time, lesson.origin.key, lesson.index


def _lessons(decided: Decided) -> list[LessonSummary]:
    lessons = [lesson for group in decided.groups for lesson in group.lessons]
    return sorted(lessons, key=_age) if len(decided.groups) > 1 else lessons


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(text for text in dict.fromkeys(texts) if text)


def _digest(insights: Sequence[Insight], episodes: Sequence[CountedEpisode], cited: Mapping[str, str | None]) -> str:
    return fingerprint(
        [(it.id, it.state, it.sentence, [anchor.lesson for anchor in it.anchors]) for it in insights],
        [(it.digest, it.origin.source, it.origin.ground_truth, it.labels, *it.insight_of.values()) for it in episodes],
        cited,
    )[:32]
