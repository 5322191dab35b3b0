"""What InsightSeg says on a region, and how that is told apart from what an annotator writes in the same field."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from insightseg_core.data.regions import Suppression

_MARK = "InsightSeg:"
_UNKNOWN = "Not learned yet:"
_OWN_KEY = "insightseg"
_LONGEST_NOTE = 2_000
_MOST_REASONS = 3


def shaped_by(insights: Iterable[str], sentences: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys(sentences[insight] for insight in insights if insight in sentences))[:_MOST_REASONS]


def left_out(suppressed: Iterable[Suppression], sentences: Mapping[str, str]) -> list[str]:
    """A line for each label and reason."""
    counts = Counter(
        ("The guidelines" if s.rule else "Memory", s.label, s.rule or " ".join(shaped_by(s.insights, sentences)[:1]))
        for s in suppressed
    )
    return [
        f"{cause} left out {regions_of(count, label)}. {reason}".strip()
        for (cause, label, reason), count in counts.most_common()
    ]


def to_draw(labels: Sequence[str]) -> list[str]:
    return [f"{_UNKNOWN} {', '.join(labels)}. Draw the first few, and predictions will follow."] if labels else []


def asks_to_draw(result: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a prediction's report has the line of `to_draw`."""
    return any(line.startswith(_UNKNOWN) for entry in result for line in entry["value"].get("text", ()))


def regions_of(count: int, label: str) -> str:
    return f"{count} {label} region{'' if count == 1 else 's'}"


def to_meta(lines: Sequence[str]) -> dict[str, Any]:
    """The editor shows `text` and lets people change it. It hands other keys back untouched, so one keeps a copy."""
    text = "\n".join(f"{_MARK} {' '.join(line.split())}" for line in lines)
    return {"text": [text], _OWN_KEY: text}


def with_line(meta: Mapping[str, Any], line: str) -> dict[str, Any]:
    """A region's meta with one more of our lines, before the others."""
    earlier = (old.removeprefix(_MARK) for old in str(meta.get(_OWN_KEY, "")).splitlines())
    return {**meta, **to_meta([line, *earlier])}


def annotators_words(meta: Mapping[str, Any]) -> str:
    """A region's meta text without what `to_meta` put there, even where it was typed into."""
    texts = meta.get("text") or []
    text = texts if isinstance(texts, str) else "\n".join(map(str, texts))
    ours = str(meta.get(_OWN_KEY, ""))
    for line in sorted(ours.splitlines(), key=len, reverse=True):
        text = text.replace(line, "")
    words = text[:_LONGEST_NOTE].split()
    if _MARK in words and not ours:  # the copy is gone, so whole lines must go
        words = " ".join(line.partition(_MARK)[0] for line in text[:_LONGEST_NOTE].splitlines()).split()
    matcher = SequenceMatcher(None, words, ours[:_LONGEST_NOTE].split(), autojunk=False)
    for start, _, size in reversed(matcher.get_matching_blocks()):
        if size >= 4 or _MARK in words[start : start + size]:  # a few words in common may be chance
            del words[start : start + size]
    return " ".join(words)
