"""Derives a snapshot from a replica: which episodes count, the insights they form, and the state of each."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from insightseg_core.data.corrections import PART_KINDS, CorrectionKind
from insightseg_core.data.episodes import Source
from insightseg_core.data.insights import CountedEpisode, Insight, InsightState
from insightseg_core.data.policy import label_key
from insightseg_core.memory.adapters import LEAST_EPISODES, by_people
from insightseg_core.memory.bundling import bundle
from insightseg_core.memory.causes import find_causes
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.decisions import Decided, age, decide, written_rules
from insightseg_core.memory.describing import Describer, Description
from insightseg_core.memory.evidence_cache import EvidenceCache
from insightseg_core.memory.grouping import Admission, Group, Grouping
from insightseg_core.memory.model import Snapshot
from insightseg_core.memory.ranking import not_outranked
from insightseg_core.memory.records import ID_LENGTH, EpisodeSummary, LessonSummary, Wording, fingerprint
from insightseg_core.memory.replica import Replica
from insightseg_core.memory.states import Firings, StateJudge, aliases_of, fates_of, firings_of, with_insights
from insightseg_core.models.catalogue import image_version

_Subject = tuple[CorrectionKind, str, str]  # with the keys of the label and the previous label
_key = cache(label_key)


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
    firings: Mapping[str, Firings]
    """Like `decided` and `lessons`, by insight id."""
    heirs: Mapping[str, Sequence[Group]]
    """For each wording that lessons have or had, the groups in which it lives on: those of its cause."""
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

        episodes = tuple(
            CountedEpisode(record.origin, record.digest, labels[record], {})
            for record in counted
            if image_version(record.encoder) == version
        )
        self._evidence.keep(episodes)
        self._regroup(counted, labels)
        group_of, alike = self._locate(replica.wordings.values(), controls)
        cause_of = find_causes(self._groupings.values(), episodes, self._evidence.regions)
        found = decide(self._groupings.values(), controls, replica.overrides, group_of, alike, cause_of)
        describer = Describer(episodes, self._evidence.regions, self._groupings.values())
        bundles = bundle(found, cause_of, lambda cause: describer.describe(cause).specific)
        judge = StateJudge(counted, episodes, self._evidence.regions, self._groupings.values())
        states = judge.of_bundles(bundles, group_of, needs_approval=controls.require_approval)
        rules = written_rules(controls, replica.overrides)
        decided = {it.groups[0].first.wording.id: it for it in sorted(states, key=lambda it: age(it.groups[0].first))}
        aliases = aliases_of(decided, group_of) | {name: name for name in rules}
        decided |= rules
        fates, episodes = fates_of(counted, aliases), with_insights(episodes, decided)
        states |= {rule: judge.state(rule, fates[name], needs_approval=True) for name, rule in rules.items()}
        lessons = {name: each.lessons for name, each in decided.items()}
        firings = {name: firings_of(each, fates[name]) for name, each in decided.items()}
        described = describer.describe_all(decided, states)
        self._admissions = {name: self._admissions.get(name) or Admission() for name in decided}
        insights = tuple(
            self._insight(name, each, states[each], described[name], lessons[name], firings[name], version)
            for name, each in decided.items()
        )
        cited = {name: aliases.get(name) for record in counted for name, _, _ in record.outcomes}
        digest, evidence = _digest(insights, episodes, cited), self._evidence
        snapshot = Snapshot(digest, insights, episodes, aliases, version, evidence.regions, evidence.pixels)
        stored = replica.adapters if replica.adapters and replica.adapters.basis.holds(snapshot) else None
        if stored:
            digest = fingerprint(digest, stored.id)[: len(digest)]
            snapshot = replace(snapshot, digest=digest, adapters=stored.adapters, adapters_id=stored.id)
        due = stored.basis.is_behind(snapshot) if stored else len(by_people(snapshot)) >= LEAST_EPISODES
        causes = {group: cause.groups for own in bundles for cause in own if not cause.merged for group in cause.groups}
        heirs = {wording: alike.get(wording) or causes.get(group, [group]) for wording, group in group_of.items()}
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
                grouping = Grouping(subject[0], *spelling[subject])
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
        state: InsightState,
        description: Description,
        lessons: Sequence[LessonSummary],
        firings: Firings,
        version: str,
    ) -> Insight:
        origins, groupings = [lesson.origin for lesson in lessons], list(decided.lessons_by_grouping())
        main = decided.rule or groupings[0]
        return Insight(
            id=name,
            kind=main.kind,
            label=main.label,
            previous_label=main.previous_label,
            text=decided.text or description.text,
            rule=decided.guideline or _quoted_rule(lessons, description),
            state=state,
            anchors=self._admissions[name].anchors(
                [it for it in lessons if image_version(it.wording.encoder) == version]
            ),
            lessons=len(lessons),
            reasons=_distinct([lesson.directive.reason for lesson in lessons]),
            teachers=_distinct([origin.teacher for origin in origins]),
            sources=tuple(sorted({origin.source for origin in origins} | ({Source.PERSON} if decided.rule else set()))),
            tasks=_distinct([origin.task for origin in origins]),
            fired=sum(counts.fired for _, counts in firings),
            upheld=sum(counts.upheld for _, counts in firings),
            overruled=sum(counts.overruled for _, counts in firings),
            support=description.support,
            limits=description.limits,
            written=decided.rule,
            also=tuple((it.kind, it.previous_label) for it in groupings[1:]),
        )


def _quoted_rule(lessons: Sequence[LessonSummary], description: Description) -> str:
    """The latest that a VLM cited; or else one that bears on at least half of the lessons.

    That a rule names what a part lay on counts only if the insight's sentence names it too.
    """

    def bears(lesson: LessonSummary) -> bool:
        guessed = lesson.wording.kind in PART_KINDS and lesson.directive.is_local and not lesson.directive.reason
        return bool(lesson.directive.rule) and (description.specific or not guessed)

    cited = [lesson.directive for lesson in reversed(lessons) if bears(lesson)]
    common = [rule for rule, count in Counter(it.rule for it in cited).most_common(1) if 2 * count >= len(lessons)]
    return next(iter([it.rule for it in cited if not it.is_local] or common), "")


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(text for text in dict.fromkeys(texts) if text)


def _digest(insights: Sequence[Insight], episodes: Sequence[CountedEpisode], cited: Mapping[str, str | None]) -> str:
    return fingerprint(
        [(it.id, it.state, it.directive, repr(it.written), [own.lesson for own in it.anchors]) for it in insights],
        [(it.digest, it.origin.source, it.origin.ground_truth, it.labels, *it.insight_of.values()) for it in episodes],
        cited,
    )[:32]
