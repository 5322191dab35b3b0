"""A project's labels and written rules."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import lxml.html
from charset_normalizer import from_bytes
from markdown_it import MarkdownIt

from insightseg_core.errors import InputError, LimitError
from insightseg_core.limits import MAX_GUIDELINE_BYTES, MAX_LABELS

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_BLOCKS = (*_HEADINGS, "p", "li", "div", "br", "tr", "dt", "dd", "pre", "blockquote")
_TAGS = "|".join(
    (*_BLOCKS, "ul", "ol", "table", "td", "th", "tbody", "thead", "a", "b", "i", "u", "em", "strong", "span", "img")
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_TAG_MARK = "\ue000"  # a private-use character


def label_key(label: str) -> str:
    """What two spellings of one label have in common: letter case and outer spaces do not count."""
    return unicodedata.normalize("NFC", label).strip().casefold()


@dataclass(frozen=True)
class Rule:
    text: str
    label: str | None = None
    """The label whose heading or hint the rule stands under; None if it applies to all."""


@dataclass(frozen=True)
class Policy:
    """What to label, and by which rules."""

    labels: tuple[str, ...]
    rules: tuple[Rule, ...] = ()

    def __post_init__(self) -> None:
        if not self.labels or not all(label.strip() for label in self.labels):
            raise InputError("give at least one label, and no empty ones")
        if odd := [label for label in self.labels if _CONTROL.search(label) or "\n" in label]:
            raise InputError(f"the label {odd[0]!r} holds a control character")
        if len(self.labels) > MAX_LABELS:
            raise LimitError(f"there are {len(self.labels)} labels; the limit is {MAX_LABELS}")
        if len(self._spellings) < len(self.labels):
            raise InputError(f"a label is given twice (letter case does not count): {', '.join(self.labels)}")

    @classmethod
    def of(cls, labels: Iterable[str], guidelines: str = "", hints: Mapping[str, str] | None = None) -> Policy:
        """Build from guidelines in Markdown, plain text or HTML, and a hint for each label."""
        bare = cls(tuple(labels))
        hinted = (Rule(hint.strip(), label) for label, hint in (hints or {}).items() if hint.strip())
        return cls(bare.labels, tuple(dict.fromkeys((*_parse_rules(guidelines, bare), *hinted))))

    def find(self, label: str) -> str | None:
        """This policy's spelling of a label, or None if it has no such label."""
        return self._spellings.get(label_key(label))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {label_key(label): label for label in self.labels}

    def rules_for(self, label: str) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.label in (None, label))

    def renamed(self, labels: tuple[str, ...]) -> Policy:
        """The same policy with other names for its labels, in order."""
        names = dict(zip(self.labels, labels, strict=True))
        return Policy(labels, tuple(Rule(rule.text, rule.label and names[rule.label]) for rule in self.rules))

    def to_json(self) -> dict[str, Any]:
        return {"labels": list(self.labels), "rules": [asdict(rule) for rule in self.rules]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Policy:
        return cls(tuple(data["labels"]), tuple(Rule(**rule) for rule in data["rules"]))


def read_guidelines(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_GUIDELINE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if len(data) > MAX_GUIDELINE_BYTES:
        raise LimitError(f"{path}: guidelines are limited to {MAX_GUIDELINE_BYTES >> 20} MiB")
    text = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not text; save the guidelines as Markdown, plain text or HTML")
    return str(text)


def _parse_rules(guidelines: str, policy: Policy) -> list[Rule]:
    """One rule for each paragraph, list item or line of its own, under the label that its heading names."""
    if len(guidelines) > MAX_GUIDELINE_BYTES:
        raise LimitError(f"guidelines are limited to {MAX_GUIDELINE_BYTES >> 20} MiB")
    rules: list[Rule] = []
    label, label_level = None, 0
    for line in _lines(guidelines):
        tag, _, text = line.rpartition(_TAG_MARK)
        title, level = text.strip(" :"), int(tag[1]) if tag in _HEADINGS else 0
        named = policy.find(title) or policy.find(title.removesuffix("s"))
        if named and tag != "li":
            label, label_level = named, level
        elif level and not 0 < label_level < level:  # a heading below a label's heading is still about that label
            label = None
        elif text.strip() and not (level or named):
            rules.append(Rule(text.strip(" •"), label))
    return rules


def _lines(guidelines: str) -> list[str]:
    """The text's lines. That of a heading or a list item starts with its tag and `_TAG_MARK`."""
    markup = _CONTROL.sub(" ", "\n".join(guidelines.splitlines())).replace("\N{NO-BREAK SPACE}", " ")
    if not markup.lstrip().startswith("<"):
        stray = re.compile(rf"(?<!\\)<(?!/?(?:{_TAGS})\b)", re.IGNORECASE)  # "<trailers>" is a word, not a tag
        markup = MarkdownIt().enable("table").render(stray.sub("&lt;", markup))
    page = lxml.html.document_fromstring(f"{markup}<p></p>".encode(), lxml.html.HTMLParser(encoding="utf-8"))
    for hidden in list(page.iter("head", "script", "style")):
        hidden.drop_tree()
    for cell in page.iter("td", "th"):
        cell.tail = " " if cell.getnext() is None else ": "
    for element in page.iter(*_BLOCKS):
        mark = f"{element.tag}{_TAG_MARK}" if element.tag in (*_HEADINGS, "li") else ""
        element.text = f"\N{PARAGRAPH SEPARATOR}{mark}{element.text or ''}"
        element.tail = f"\N{PARAGRAPH SEPARATOR}{element.tail or ''}"
    parts = re.split(r"\u2029|(?<=[.!?:])\n|\n(?=[A-Z•]|\d+[.)] )", page.text_content())
    return [line for part in parts if (line := " ".join(part.split()).lstrip("• "))]
