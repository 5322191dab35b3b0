"""How the pages and the commands put a memory's things into words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Origin, Source
from insightseg_core.data.insights import Insight
from insightseg_core.memory.bundling import family
from insightseg_core.memory.records import EpisodeSummary, LessonSummary

_KINDS = {
    CorrectionKind.MISSED: "was missed",
    CorrectionKind.FALSE: "was not wanted",
    CorrectionKind.PART_ADDED: "lacked a part",
    CorrectionKind.PART_ERASED: "had a part too many",
    CorrectionKind.SPLIT: "held several objects",
    CorrectionKind.MERGED: "was in pieces",
}


def mistake(insight: Insight) -> str:
    if not insight.lessons:
        return "by a written rule"
    if insight.also and family(insight.kind) == "draws":
        return "was drawn otherwise"
    return _KINDS.get(insight.kind) or f"was served as {insight.previous_label}"


def after_editing(insight: Insight, *, reads_sentences: bool) -> str:
    """Whether an insight's new words change predictions."""
    if reads_sentences and insight.acts_by_evidence:
        return "Predictions may change, because the VLM Worker reads it."
    return "Predictions will not change: they follow an insight's evidence and limits, not its words."


def teacher(origin: Origin) -> str:
    return "the Supervisor" if origin.source is Source.SUPERVISOR else origin.teacher or "an unnamed annotator"


def teachers(lessons: Sequence[LessonSummary]) -> list[str]:
    return list(dict.fromkeys(teacher(lesson.origin) for lesson in lessons))


def annotators(records: Iterable[EpisodeSummary]) -> Counter[str]:
    """How many episodes each named person has."""
    return Counter(it.origin.teacher for it in records if it.origin.source is Source.PERSON and it.origin.teacher)


def some(names: Sequence[object], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%d %b %Y}".lstrip("0")
