"""A project's labels and written rules."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from insightseg_core.errors import InputError, LimitError
from insightseg_core.guideline_outline import CONTROL, read_outline
from insightseg_core.guideline_rules import split_rules
from insightseg_core.limits import MAX_GUIDELINE_BYTES, MAX_LABELS

_OTHER_DOCUMENTS = (".doc", ".docx", ".json", ".mht", ".mhtml", ".odt", ".pdf", ".rtf")


def label_key(label: str) -> str:
    """What two spellings of one label have in common: letter case and outer spaces do not count."""
    return unicodedata.normalize("NFC", label).strip().casefold()


def labels_on_offer(first_used: Mapping[str, float], time: float) -> list[str]:
    """The labels that are known to have existed at a time. The one that was used first is taken to be the oldest."""
    latest = max(time, min(first_used.values(), default=time))
    return [label for label, used in first_used.items() if used <= latest]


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
        if odd := [label for label in self.labels if CONTROL.search(label) or "\n" in label]:
            raise InputError(f"the label {odd[0]!r} holds a control character")
        if len(self.labels) > MAX_LABELS:
            raise LimitError(f"there are {len(self.labels)} labels; the limit is {MAX_LABELS}")
        if len(self._spellings) < len(self.labels):
            raise InputError(f"a label is given twice (letter case does not count): {', '.join(self.labels)}")

    @classmethod
    def of(cls, labels: Iterable[str], guidelines: str = "", hints: Mapping[str, str] | None = None) -> Policy:
        """Build from guidelines in Markdown, plain text or HTML, and a hint for each label."""
        if len(guidelines) > MAX_GUIDELINE_BYTES:
            raise LimitError(f"guidelines are limited to {MAX_GUIDELINE_BYTES >> 20} MiB")
        bare = cls(tuple(labels))
        written = (Rule(text, label) for text, label in split_rules(read_outline(guidelines, bare.find)))
        hinted = (Rule(hint.strip(), label) for label, hint in (hints or {}).items() if hint.strip())
        return cls(bare.labels, tuple(dict.fromkeys((*written, *hinted))))

    def find(self, label: str) -> str | None:
        """This policy's spelling of a label, or None if it has no such label."""
        return self._spellings.get(label_key(label))

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {label_key(label): label for label in self.labels}

    def rules_for(self, label: str) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.label in (None, label))

    def only(self, labels: Collection[str]) -> Policy:
        """The policy of some of its labels."""
        kept = tuple(label for label in self.labels if label in labels)
        return Policy(kept, tuple(rule for rule in self.rules if rule.label in (None, *kept)))

    def renamed(self, labels: tuple[str, ...]) -> Policy:
        """The same policy with other names for its labels, in order."""
        if labels == self.labels:
            return self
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
    if text is None or "\0" in str(text) or path.suffix.lower() in _OTHER_DOCUMENTS:
        raise InputError(f"{path} is not text that can be read; save the guidelines as Markdown, plain text or HTML")
    return str(text)
