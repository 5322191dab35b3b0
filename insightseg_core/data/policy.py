"""A project's labels and written rules."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from insightseg_core.data.limits import MAX_LABELS
from insightseg_core.errors import InputError, LimitError

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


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
