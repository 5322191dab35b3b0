"""Cutting a guideline document into rules. Rules are chosen and cited one by one, so each must make sense alone.

A rule therefore starts with what stands above it: "statues", listed under "Do not label", is "Do not label: statues".
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import lxml.html
from lxml.html import builder
from markdown_it import MarkdownIt

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
PROHIBITS = re.compile(r"\b(not|never|no|don.t|exclu[ds]\w*|ignore\w*|skip\w*|without)\b|\bleave\b.*\bout\b", re.I)

# A line belongs to each line before it of a lower rank. Headings have their level, and a list's items rank from _ITEM.
_LABEL_LINE, _PARAGRAPH, _FOLLOWER, _ITEM = 7, 8, 9, 10
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCKS = (*_HEADINGS, "p", "li", "ul", "ol", "div", "dt", "dd", "pre", "blockquote", "td", "th")
_TAGS = "|".join((*_BLOCKS, "br", "table", "tr", "tbody", "thead", "a", "b", "i", "u", "em", "strong", "span", "img"))
_BREAK = "\N{LINE SEPARATOR}"
_NEW_LINE = re.compile(rf"{_BREAK}|(?<=[.!?:])\n|\n(?=[A-Z•]|\d+[.)] )")  # other line ends only wrap a sentence
_BULLET = re.compile(r"^(?:[•·▪§]\s*|o )")  # as Word writes them
_NUMBER = re.compile(r"^\d+(\.\d+)*[.)]?\s+")
_MOST_CONTEXT = 200  # characters of one line above a rule, so that many short rules cannot multiply a long one

Find = Callable[[str], str | None]


@dataclass(frozen=True)
class _Line:
    text: str
    rank: int
    label: str | None
    """The label that it names, if that is all it says."""
    block: int


def split_rules(document: str, find: Find) -> Iterator[tuple[str, str | None]]:
    """Each rule, with the label that it stands under. `find` gives the label that a name means."""
    lines = _ranked(list(_lines(document, find)))
    title = lines[0] if lines and lines[0].rank < _LABEL_LINE and not PROHIBITS.search(lines[0].text) else None
    if title and any(line.rank <= title.rank for line in lines[1:]):
        title = None
    above: list[_Line] = []
    for line, after in zip(lines, (*lines[1:], None), strict=False):
        while above and above[-1].rank >= line.rank:
            above.pop()
        if line.label or (after and after.rank > line.rank and (line.rank != _PARAGRAPH or not _is_sentence(line))):
            above.append(line)
        elif line.rank > _LABEL_LINE or PROHIBITS.search(line.text):
            context = [it.text.rstrip(".: ")[:_MOST_CONTEXT] for it in above if not it.label and it is not title]
            yield ": ".join([*context[-4:], line.text]), next((it.label for it in reversed(above) if it.label), None)


def _is_sentence(line: _Line) -> bool:
    return line.text.endswith((".", "!", "?"))


def _ranked(lines: Sequence[_Line]) -> list[_Line]:
    """Paragraphs that follow a colon are a list without bullets."""
    ranked: list[_Line] = []
    for line, after in zip(lines, (*lines[1:], None), strict=False):
        leads = line.text.endswith(":") or (after and after.rank >= _ITEM and not _is_sentence(line))
        if ranked and line.rank == _PARAGRAPH and not leads:
            before = ranked[-1]
            first = before.rank == _PARAGRAPH and before.text.endswith(":")
            if first or (before.rank == _FOLLOWER and (before.block == line.block or not _is_sentence(line))):
                line = _Line(line.text, _FOLLOWER, None, line.block)
        ranked.append(line)
    return ranked


def _lines(document: str, find: Find) -> Iterator[_Line]:
    for block, (rank, content) in enumerate(_blocks(_parse(document, find), _PARAGRAPH)):
        for part in _NEW_LINE.split(content) if rank == _PARAGRAPH else [content]:
            spaced = " ".join(part.split())
            text = _BULLET.sub("", spaced)
            text = _NUMBER.sub("", text) if rank < _LABEL_LINE else text
            if any(character.isalnum() for character in text):
                label = _named(text, find)
                plain = _ITEM if _BULLET.match(spaced) else _LABEL_LINE if label else _PARAGRAPH
                yield _Line(text, plain if rank == _PARAGRAPH else rank, label, block)


def _named(text: str, find: Find) -> str | None:
    name = _NUMBER.sub("", text).strip(" :")
    return find(text.strip(" :")) or find(name) or find(name.removesuffix("s"))


def _blocks(element: Any, rank: int) -> Iterator[tuple[int, str]]:
    """The runs of text between block tags. A list item's paragraphs are one run, up to any list inside it."""
    run = [element.text or ""]
    for child in element:
        if child.tag in ("ul", "ol") or (rank == _PARAGRAPH and _is_block(child)) or child.tag == "li":
            yield rank, "".join(run)
            inner = max(rank + 1, _ITEM) if child.tag == "li" else int(child.tag[1]) if child.tag in _HEADINGS else rank
            yield from _blocks(child, inner)
            run = []
        else:
            run.append(child.text_content())
        run.append(child.tail or "")
    yield rank, "".join(run)


def _is_block(element: Any) -> bool:
    return next(element.iter(*_BLOCKS), None) is not None


def _parse(document: str, find: Find) -> Any:
    markup = CONTROL.sub(" ", "\n".join(document.splitlines())).replace("\N{NO-BREAK SPACE}", " ")
    if not markup.lstrip().startswith("<"):
        stray = re.compile(rf"(?<!\\)<(?!/?(?:{_TAGS})\b)", re.IGNORECASE)  # "<trailers>" is a word, not a tag
        markup = re.sub(r"\A---\n(\w+:.*\n)+---\n", "", markup)  # front matter
        markup = MarkdownIt().enable("table").render(stray.sub("&lt;", markup))
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    page = lxml.html.document_fromstring(f"{markup}<p></p>".encode(), parser)
    for hidden in list(page.iter("head", "script", "style")):
        hidden.drop_tree()
    for element in page.iter("br", "p", "div", "li"):
        element.tail = _BREAK + (element.tail or "")
    for table in reversed(list(page.iter("table"))):
        _to_list(table, find)
    return page


def _to_list(table: Any, find: Find) -> None:
    """A row becomes an item that is named by its first cell, and its other cells are listed under it by their heads."""
    cells = [[cell for cell in row if cell.tag in ("td", "th")] for row in table.iter("tr")]
    if max(map(len, cells), default=0) < 2:  # it only lays out the page
        return
    rows = [[_one_line(cell) for cell in row] for row in cells if row]
    named = [_named(row[0], find) for row in rows]
    has_heads = len(rows) > 1 and not named[0] and (any(named) or all(cell.tag == "th" for cell in cells[0]))
    heads = [f"{head[:_MOST_CONTEXT]}: " * bool(head) for head in rows.pop(0)[1:]] if has_heads else []
    table.clear(keep_tail=True)
    table.tag = "ul"
    for first, *rest in rows:
        said = (head + text for head, text in zip([*heads, *[""] * len(rest)], rest, strict=False) if text)
        table.append(builder.LI(first, builder.UL(*map(builder.LI, said))))


def _one_line(cell: Any) -> str:
    return "; ".join(line for part in cell.text_content().split(_BREAK) if (line := " ".join(part.split())))
