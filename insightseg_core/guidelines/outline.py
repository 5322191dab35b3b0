"""A guideline document in Markdown, plain text or HTML, as an outline: its lines, each with how deep it lies."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import lxml.etree
import lxml.html
from lxml.html.defs import empty_tags
from markdown_it import MarkdownIt

from insightseg_core.data.policy import CONTROL
from insightseg_core.errors import LimitError

COLONS = (":", "\N{FULLWIDTH COLON}")

# A line belongs to each line before it of a lower rank. Headings have their level, and each list adds a `STEP`.
LABEL_LINE, PARAGRAPH, STEP = 7, 8, 2

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCKS = (*_HEADINGS, "p", "li", "ul", "ol", "div", "dt", "dd", "pre", "blockquote", "table", "td", "th", "caption")
_TAGS = {*_BLOCKS, "tr", "tbody", "thead", "colgroup", "col", "html", "body", "br", "wbr", "hr", "img"}
_TAGS |= {"a", "b", "i", "u", "em", "strong", "span", "font", "center"}  # these need no end tag to count as tags
_COMMENT = re.compile(r"<!--(?:(?!<!--[^>]).)*?-->", re.DOTALL)
_BRACKET = re.compile(r'(?<!\\)<(?:/?(?P<name>[a-z][\w:-]*+)(?P<rest>(?:[^<>"]|"[^<"]*")*+)>|[!?][^<>]*>)?', re.I)
_WHOLE_PAGE = re.compile(r"\s*<(!doctype|\?xml|html|head|body|meta)\b", re.IGNORECASE)
# A line end before a heading, a list, a table, bold text, or a paragraph that has no tag.
_MARKDOWN_LINE = re.compile(r"\n(?= {0,3}(?:(?:#+|[-*+]|\d+[.)])\s|\||\*\*|===|---)|[ \t]*\n[^\s<])")
_LESS_THAN = "\x01"  # stands for a bracket that opens no tag, while Markdown is rendered
_DEEPEST, _DEEPEST_MARKDOWN = 64, 50  # elements; deeper HTML is flattened, and deeper Markdown refused
_TOO_DEEP = "the guidelines' lists, tables or quotations are nested too deeply; flatten them"
_BREAK = "\N{LINE SEPARATOR}"
# Other line ends only wrap a sentence.
_NEW_LINE = re.compile(rf"{_BREAK}|(?<=[.!?:\N{{FULLWIDTH COLON}}])\n|\n(?=[A-Z•]|\d+[.)] )")
_BULLET = re.compile(r"\s*(?:[•·]|(?P<inner>[▪§]|o(?=\xa0)))")  # as Word writes them
_NUMBER = re.compile(r"^\d+(\.\d+)*[.)]?\s+")
_MOST_COLUMNS, _LONGEST_HEAD = 50, 200  # both are repeated for each row

Find = Callable[[str], str | None]
"""Gives the label that a name means."""


@dataclass(frozen=True)
class Line:
    text: str
    rank: int
    label: str | None = None
    """The label that it names, if that is all it says."""
    listed: bool = False
    bold: bool = False
    opens: bool = False
    """It is the first of a paragraph, a list or a table."""

    @property
    def is_sentence(self) -> bool:
        return self.text.endswith((".", "!", "?", "\N{IDEOGRAPHIC FULL STOP}"))


def to_html(document: str) -> str:
    """Markdown, plain text or HTML as HTML, without comments. Words in angle brackets that are no tags stay text."""
    markup = CONTROL.sub(" ", "\n".join(document.removeprefix("\ufeff").splitlines()))
    markup = _COMMENT.sub("", markup).replace("<!--", " ").lstrip("\n")
    closed = set(re.findall(r"</([\w:-]+)\s*>", markup.lower()))
    markup = _BRACKET.sub(lambda it: " ".join(it[0].split()) if _is_tag(it, closed) else _LESS_THAN + it[0][1:], markup)
    if not _WHOLE_PAGE.match(markup) and (not markup.lstrip().startswith("<") or _MARKDOWN_LINE.search(markup)):
        markup = _MARKDOWN_LINE.sub("&#10;", _render(markup))  # so that the result is never taken for Markdown
    return markup.replace(_LESS_THAN, "&lt;")


def read_outline(document: str, find: Find) -> list[Line]:
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    markup = re.sub(r"(?i)</(body|html) ?>", "", to_html(document))  # a browser shows what follows them; lxml drops it
    page = lxml.html.document_fromstring(f"{markup}<p></p>".encode(), parser)
    if parser.error_log.filter_from_fatals():  # the parser stopped there, and the rest would be lost
        raise LimitError(_TOO_DEEP)
    for element in page.xpath("/*" * _DEEPEST):
        for block in element.iterdescendants("br", *_BLOCKS):
            block.text, block.tail = (_BREAK + _clean(text or "") for text in (block.text, block.tail))
        lxml.etree.strip_tags(element, "*")
    return list(_Reader(find).blocks(page, PARAGRAPH))


def _is_tag(bracket: re.Match[str], closed: set[str]) -> bool:
    if not bracket["name"]:
        return bracket[0] != "<"  # a declaration
    name, rest = bracket["name"].lower(), bracket["rest"].strip()
    if name in closed or re.fullmatch(r"(\s.*)?/", bracket["rest"], re.DOTALL):
        return True
    return (name in _TAGS or name in empty_tags) if "=" in rest else (name in _TAGS and not rest)


def _render(markdown: str) -> str:
    markdown = re.sub(r"\A---\n(\w+:.*\n)+---\n", "", markdown).replace("\N{NO-BREAK SPACE}", " ")  # front matter
    markdown = re.sub(r"(?m)^ *<.*> *\n(?![\s<])", "\\g<0>\n", markdown)  # or HTML would reach to the next blank line
    renderer = MarkdownIt(options_update={"maxNesting": _DEEPEST_MARKDOWN}).enable("table").disable("code")
    tokens = renderer.parse(markdown)
    if any(token.level >= _DEEPEST_MARKDOWN - 1 for token in tokens):  # the parser drops what lies deeper
        raise LimitError(_TOO_DEEP)
    return str(renderer.renderer.render(tokens, renderer.options, {}))


@dataclass(frozen=True)
class _Reader:
    find: Find

    def blocks(self, element: Any, rank: int) -> Iterator[Line]:
        """The runs of text between block tags, and what those tags hold."""
        run, bold = [element.text or ""], [element.text or ""] * (element.tag == "th")
        for child in element:
            if child.tag in ("head", "script", "style"):
                pass
            elif next(child.iter(*_BLOCKS), None) is None:
                run.append(_text(child))
                bold += map(_text, child.iter("b", "strong"))
            else:
                yield from self._paragraph("".join(run), rank, bold)
                run, bold = [], []
                yield from self._block(child, rank, nested=element.tag in ("ul", "ol"))
            run.append(child.tail or "")
        yield from self._paragraph("".join(run), rank, bold)

    def _block(self, element: Any, rank: int, *, nested: bool) -> Iterator[Line]:
        if element.tag in _HEADINGS:
            title = _clean(_text(element))
            label = self._named(title) or self._named(_NUMBER.sub("", title))
            yield from [Line(title, int(element.tag[1]), label)] * bool(title)
        elif element.tag == "li":
            yield from self._item(element, rank + STEP)
        elif element.tag in ("ul", "ol", "table"):
            lines = self._table(element, rank) if element.tag == "table" else self.blocks(element, rank + STEP * nested)
            yield from (replace(line, opens=True) if index == 0 else line for index, line in enumerate(lines))
        else:
            yield from self.blocks(element, rank)

    def _paragraph(self, content: str, rank: int, bold: list[str]) -> Iterator[Line]:
        parts = [part for part in _NEW_LINE.split(content) if any(map(str.isalnum, part))]
        emphasised = _clean(" ".join(bold))
        for index, part in enumerate(parts):
            if bullet := _BULLET.match(part):
                text = _clean(part[bullet.end() :])
                yield Line(text, rank + STEP * (2 if bullet["inner"] else 1), self._named(text), listed=True)
            else:
                label = self._named(text := _clean(part))
                own = LABEL_LINE if label and rank == PARAGRAPH else rank
                yield Line(text, own, label, bold=text == emphasised, opens=index == 0)

    def _item(self, element: Any, rank: int) -> Iterator[Line]:
        """An item's first sentences are one line, and what follows them lies inside it."""
        lines = list(self.blocks(element, rank))
        if not lines or lines[0].rank != rank:
            yield from lines
            return
        first, taken = lines[0], 1
        while taken < len(lines) and lines[taken].rank == rank and first.is_sentence and not first.label:
            first, taken = replace(first, text=f"{first.text} {lines[taken].text}"), taken + 1
        yield replace(first, listed=True, opens=False, bold=False)
        yield from (replace(line, rank=line.rank + STEP) if line.rank >= rank else line for line in lines[taken:])

    def _table(self, table: Any, rank: int) -> Iterator[Line]:
        """A row about a label holds its cells, each under its column's head. Any other row is one line."""
        lays_out = next(table.iterdescendants(*_HEADINGS, "table"), None) is not None
        rows = [] if lays_out else _grid(table)
        if not (wide := [row for row in rows if len(set(row)) > 1]):
            yield from self.blocks(table, rank)
            return
        heads = [_flat(cell)[:_LONGEST_HEAD] for cell in wide[0]] if self._has_heads(wide) else []
        about_labels, inner = any(map(self._named, heads)), rank + 3 * STEP
        yield Line(" ".join(map(_flat, table.iterchildren("caption"))), rank + STEP, listed=True)
        for row in (row for row in rows if not (heads and row is wide[0])):
            (_, first), *rest = said = _under(heads, row)
            name = _flat(first)
            if not rest:
                yield Line(name, rank + 2 * STEP, self._named(name), listed=True)
            elif about_labels or self._named(name):
                yield Line(name, inner, self._named(name), listed=True)
                for head, cell in (pair for pair in rest if _flat(pair[1])):
                    yield Line(head, inner + STEP, self._named(head), listed=True)
                    yield from self.blocks(cell, inner + 2 * STEP)
            else:
                cells = (f"{head}: " * bool(head) + text for head, cell in said if (text := _flat(cell)))
                yield Line(("; " if heads else ": ").join(cells), inner, listed=True)

    def _has_heads(self, rows: list[list[Any]]) -> bool:
        """Word marks no cell as a head, so a row of bold cells counts, and one above rows that name labels."""
        first, *others = (self._named(_flat(row[0])) for row in rows)
        marked = [cell.tag == "th" or cell.xpath(".//b|.//strong") or not _flat(cell) for cell in rows[0]]
        plain = any(others) and not any(cell.tag == "th" or Line(_flat(cell), 0).is_sentence for cell in rows[0])
        return bool(others) and not first and (plain or all(marked))

    def _named(self, text: str) -> str | None:
        name = text.rstrip("".join(COLONS)).strip()
        return self.find(name) or self.find(name.removesuffix("s"))


def _under(heads: list[str], row: list[Any]) -> list[tuple[str, Any]]:
    """Each cell once, with the head of its first column."""
    places = zip([*heads, *[""] * len(row)], row, strict=False)
    return [next(same) for _, same in groupby(places, key=lambda place: place[1])]


def _grid(table: Any) -> list[list[Any]]:
    """The cells of each row. One that spans several places stands in each."""
    rows: list[list[Any]] = []
    from_above: dict[int, tuple[Any, int]] = {}
    for number, element in enumerate(table.iter("tr")):
        row: list[Any] = []
        cells = element.iterchildren("td", "th")
        while len(row) < _MOST_COLUMNS:
            if number < from_above.get(len(row), (None, 0))[1]:
                row.append(from_above[len(row)][0])
            elif (cell := next(cells, None)) is not None:
                from_above[len(row)] = cell, number + _span(cell, "rowspan")
                row += [cell] * _span(cell, "colspan")
            else:
                break
        rows += [row] * bool(row)
    return rows


def _span(cell: Any, name: str) -> int:
    value = cell.get(name, "").strip()[:4]
    return min(max(int(value), 1), _MOST_COLUMNS) if value.isdecimal() else 1


def _text(element: Any) -> str:
    inside = "".join(_text(child) + (child.tail or "") for child in element)
    return f"{element.text or ''}{inside}{_BREAK * (element.tag in ('br', *_BLOCKS))}"


def _flat(element: Any) -> str:
    return ", ".join(filter(None, map(_clean, _text(element).split(_BREAK)))).replace(":,", ":")


def _clean(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(CONTROL.sub(" ", text).split()))
