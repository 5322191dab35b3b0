"""Cutting an outline into rules. Rules are chosen and cited one by one, so each must make sense alone.

A rule therefore starts with what stands above it: "statues", listed under "Do not label", is "Do not label: statues".
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from insightseg_core.guidelines.outline import COLONS, LABEL_LINE, Line

PROHIBITS = re.compile(
    r"\b(do not|not|never|no|don.t|exclu[ds]\w*|ignore\w*|skip\w*|without)\b|\bleave\b.{0,200}\bout\b", re.IGNORECASE
)

_ASKS = re.compile(r"(always|label|include|mask|mark|annotate|segment|draw)\b", re.IGNORECASE)
_SHORT = 4  # words: a sentence of no more can be an item of a list
_MOST_ABOVE, _MOST_CHARACTERS = 4, 200  # so that many short rules cannot multiply a long line


def split_rules(outline: Sequence[Line]) -> Iterator[tuple[str, str | None]]:
    """Each rule, with the label that it stands under. A line that no rule quotes whole is a rule itself."""
    lines = _with_followers(outline)
    first = lines[0] if lines and lines[0].rank < LABEL_LINE and not PROHIBITS.match(lines[0].text) else None
    title = first if first and all(line.rank > first.rank for line in lines[1:]) else None
    above: list[Line] = []
    quoted: set[int] = set()
    for before, line in pairwise((None, *lines, None)):
        if before and line and line.rank > before.rank and not _can_lead(before, line):
            yield from _close(above, title, quoted)
        another_list = line and before and line.opens and before.listed and line.rank <= before.rank
        while above and (not line or above[-1].rank >= line.rank or (another_list and _leads_a_list(above[-1]))):
            yield from _close(above, title, quoted)
        above += [line] if line else []


def _close(above: list[Line], title: Line | None, quoted: set[int]) -> Iterator[tuple[str, str | None]]:
    """Take the innermost line off, and give its rule if it has one. `quoted` holds the ids of lines that rules show."""
    line = above.pop()
    if line.label:  # a list of the labels says nothing, unless it is of what to leave out
        says_something = line.listed and any(PROHIBITS.match(it.text) for it in above)
    else:
        says_something = bool(line.text) and (line.rank > LABEL_LINE or bool(PROHIBITS.match(line.text)))
    if id(line) in quoted or not says_something:
        return
    needs_title = len(above) == 1 and not line.is_sentence
    context = [it for it in above if it.text and not it.label and (it is not title or needs_title)][-_MOST_ABOVE:]
    if _ASKS.match(line.text) and not any(it.listed and not PROHIBITS.match(it.text) for it in context):
        context = [it for it in context if not PROHIBITS.match(it.text)]  # which would reverse it
    quoted.update(id(it) for it in context if len(it.text) <= _MOST_CHARACTERS)
    quoted.update(id(it) for it in above if it.label)
    starts = (it.text[:_MOST_CHARACTERS].rstrip("".join((*COLONS, ".! "))) for it in context)
    yield ": ".join([*starts, line.text]), next((it.label for it in reversed(above) if it.label), None)


def _leads_a_list(line: Line) -> bool:
    return line.rank > LABEL_LINE and not line.listed


def _can_lead(line: Line, after: Line) -> bool:
    """A whole sentence is a rule of its own, unless the list below it is of fragments."""
    return not (_leads_a_list(line) and line.is_sentence and after.is_sentence)


def _with_followers(lines: Sequence[Line]) -> list[Line]:
    """Lines that follow a colon or a bold line at its own depth are its list, for as long as they look alike."""
    ranked: list[Line] = []
    lead: Line | None = None
    first: Line | None = None
    for line, after in zip(lines, (*lines[1:], None), strict=False):
        leads = line.text.endswith(COLONS) or (line.bold and not line.is_sentence)
        has_list = after is not None and after.rank > line.rank and not (line.listed or line.is_sentence)
        if lead and line.rank == lead.rank and not (leads or has_list or line.label) and _alike(line, first or line):
            first = first or line
            ranked.append(replace(line, rank=line.rank + 1, opens=False))
        else:
            lead, first = line if leads and line.rank > LABEL_LINE else None, None
            ranked.append(line)
    return ranked


def _alike(line: Line, first: Line) -> bool:
    if line is first:
        return True
    own_paragraph = line.is_sentence and line.opens and (not first.opens or len(line.text.split()) > _SHORT)
    return line.is_sentence == first.is_sentence and not own_paragraph
