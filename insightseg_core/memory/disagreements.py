"""Where annotators contradict each other: the holes in the guidelines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, islice

import numpy as np

from insightseg_core.data.corrections import CorrectionKind, find_corrections
from insightseg_core.data.episodes import Origin, Source
from insightseg_core.data.images import encode_jpeg
from insightseg_core.data.insights import Insight
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.records import EpisodeSummary, LessonSummary
from insightseg_core.memory.snapshots import MemoryView

_LISTED = 20  # of each sort
_PAIRS = 200  # the newest pairs of annotations of one image that are compared
_LESSONS = 500  # the newest of each label and kind that are compared
_LOOK_ALIKE = 0.85  # a cosine of pooled patches, well above that at which an insight is recalled

_OPPOSITE = {
    CorrectionKind.FALSE: CorrectionKind.MISSED,
    CorrectionKind.PART_ERASED: CorrectionKind.PART_ADDED,
    CorrectionKind.RELABELLED: CorrectionKind.RELABELLED,
    CorrectionKind.MERGED: CorrectionKind.SPLIT,
}
_DIFFERENCES = {
    CorrectionKind.MISSED: "{later} labelled a {label} region that {earlier} left out.",
    CorrectionKind.FALSE: "{earlier} labelled a {label} region that {later} left out.",
    CorrectionKind.RELABELLED: "{earlier} labelled as {previous} what {later} labelled as {label}.",
    CorrectionKind.PART_ADDED: "{later} included a part of a {label} region that {earlier} left out.",
    CorrectionKind.PART_ERASED: "{earlier} included a part of a {label} region that {later} left out.",
    CorrectionKind.SPLIT: "{later} drew several {label} regions where {earlier} drew one.",
    CorrectionKind.MERGED: "{later} drew one {label} region where {earlier} drew several.",
}
_DEEDS = {
    CorrectionKind.MISSED: "added a {label} region",
    CorrectionKind.FALSE: "deleted a {label} region",
    CorrectionKind.RELABELLED: "changed {previous} to {label}",
    CorrectionKind.PART_ADDED: "added a part to a {label} region",
    CorrectionKind.PART_ERASED: "erased a part of a {label} region",
    CorrectionKind.SPLIT: "split a {label} region",
    CorrectionKind.MERGED: "merged {label} regions",
}


@dataclass(frozen=True)
class Disagreement:
    summary: str
    tasks: tuple[str, ...]
    insights: tuple[str, ...]
    crops: tuple[bytes, ...]
    """JPEGs of what is in dispute."""


def find_disagreements(memory: Memory) -> list[Disagreement]:
    view = memory.view()
    sorts = _on_one_image(memory, view), _on_look_alikes(memory, view), _on_insights(memory, view)
    return [found for sort in sorts for found in islice(sort, _LISTED)]


def _on_one_image(memory: Memory, view: MemoryView) -> Iterator[Disagreement]:
    on_image: defaultdict[str, list[EpisodeSummary]] = defaultdict(list)
    for record in reversed(view.records):
        if _named(record.origin) and not view.controls.excludes(record.origin.teacher):
            on_image[record.image].append(record)
    pairs = (pair for records in on_image.values() for pair in combinations(records, 2))
    for later, earlier in islice((p for p in pairs if p[0].origin.teacher != p[1].origin.teacher), _PAIRS):
        labels = (view.controls.present_names(it.labels, it.origin.time) for it in (earlier, later))
        if found := _compare(memory, earlier, later, *labels):
            yield found


@lru_cache(maxsize=2 * _PAIRS)
def _compare(
    memory: Memory,
    earlier: EpisodeSummary,
    later: EpisodeSummary,
    earlier_labels: tuple[str, ...],
    later_labels: tuple[str, ...],
) -> Disagreement | None:
    """The largest difference between two annotations, in the labels that both were asked for."""
    sides, shared = [], set(earlier_labels) & set(later_labels)
    for record, labels in ((earlier, earlier_labels), (later, later_labels)):
        if (episode := memory.episode(record.origin.key)) is None:
            return None
        now = dict(zip(record.labels, labels, strict=True))
        sides.append([replace(r, label=now[r.label], id="") for r in episode.submitted if now.get(r.label) in shared])
        picture = episode.picture
    shape = picture.working_shape
    before, after = ([region.resized(shape) for region in side] for side in sides)  # one may be in detail
    edits = [edit for edit in find_corrections(shape, before, after) if edit.kind is not CorrectionKind.BOUNDARY]
    if not edits:
        return None
    edit = max(edits, key=lambda edit: edit.mask.area)
    summary = _DIFFERENCES[edit.kind].format(
        earlier=earlier.origin.teacher, later=later.origin.teacher, label=edit.label, previous=edit.previous_label
    )
    crop = encode_jpeg(picture.crop(picture.surround(edit.mask.xyxy, 1.4)), quality=75)
    return Disagreement(f"On the same image, {summary}", _tasks(earlier.origin, later.origin), (), (crop,))


def _on_look_alikes(memory: Memory, view: MemoryView) -> Iterator[Disagreement]:
    """Two people made opposite corrections to things that look the same."""
    insights = view.snapshot.insights
    images = {record.origin.key: record.image for record in view.counted}
    current = {episode.origin.key for episode in view.snapshot.episodes}
    subjects: defaultdict[tuple[CorrectionKind, str, str | None], list[tuple[Insight, LessonSummary]]] = defaultdict(
        list
    )
    for insight in insights:
        lessons = (it for it in view.lessons[insight.id] if _named(it.origin) and it.origin.key in current)
        subjects[insight.kind, insight.label, insight.previous_label] += [(insight, lesson) for lesson in lessons]
    seen = set()
    for (kind, label, previous), taught in subjects.items():
        if kind not in _OPPOSITE:
            continue
        opposite = subjects.get((kind, previous, label) if previous else (_OPPOSITE[kind], label, None), [])
        for (one, a), (other, b) in _alike(taught, opposite):
            differ = a.origin.teacher != b.origin.teacher and images[a.origin.key] != images[b.origin.key]
            if differ and (pair := frozenset((one.id, other.id))) not in seen:
                seen.add(pair)
                summary = f"{a.origin.teacher} {_deed(one)}, and on a look-alike {b.origin.teacher} {_deed(other)}."
                crops = memory.crop(a.id), memory.crop(b.id)
                yield Disagreement(summary, _tasks(a.origin, b.origin), (one.id, other.id), crops)


def _alike(
    some: Sequence[tuple[Insight, LessonSummary]], others: Sequence[tuple[Insight, LessonSummary]]
) -> Iterator[tuple[tuple[Insight, LessonSummary], tuple[Insight, LessonSummary]]]:
    """Pairs of lessons whose patches match, closest first."""
    some, others = (sorted(side, key=lambda pair: pair[1].origin.time)[-_LESSONS:] for side in (some, others))
    if some and others:
        rows, columns = (np.array([lesson.patch_vector for _, lesson in side]) for side in (some, others))
        cosines = rows @ columns.T
        close = np.argwhere(cosines >= _LOOK_ALIKE)[np.argsort(-cosines[cosines >= _LOOK_ALIKE], kind="stable")]
        yield from ((some[row], others[column]) for row, column in close.tolist())


def _on_insights(memory: Memory, view: MemoryView) -> Iterator[Disagreement]:
    """Someone undid the work of an insight that only others taught."""
    for insight in sorted(view.snapshot.insights, key=lambda insight: -insight.overruled):
        teachers = dict.fromkeys(it.origin.teacher for it in view.lessons[insight.id] if _named(it.origin))
        overruling = (record.origin for record, counts in view.firings[insight.id] if counts.overruled)
        against = [origin for origin in overruling if _named(origin) and origin.teacher not in teachers]
        if teachers and against:
            names = ", ".join(dict.fromkeys(origin.teacher for origin in against))
            summary = f"{names} overruled what {', '.join(teachers)} taught: {insight.text}"
            crops = tuple(memory.crop(anchor.lesson) for anchor in insight.anchors[:2])
            yield Disagreement(summary, _tasks(*against), (insight.id,), crops)


def _named(origin: Origin) -> bool:
    return origin.source is Source.PERSON and bool(origin.teacher)


def _deed(insight: Insight) -> str:
    return _DEEDS[insight.kind].format(label=insight.label, previous=insight.previous_label)


def _tasks(*origins: Origin) -> tuple[str, ...]:
    return tuple(dict.fromkeys(origin.task for origin in origins if origin.task))
