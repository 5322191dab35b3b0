"""Rules that act on traits: written by a person, taken from the guidelines, or proposed by a VLM."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from insightseg_core.data.corrections import PART_KINDS, CorrectionKind
from insightseg_core.data.policy import CONTROL, label_key
from insightseg_core.data.traits import Flags, Relation, Traits
from insightseg_core.errors import InputError

MAX_NAME = 200
_MOST = 10**6  # of a rank or a count


class Place(StrEnum):
    """Where a box's centre lies: in an outer third of the image, in its middle third across, or outside that."""

    LEFT = "left"
    RIGHT = "right"
    TOP = "top"
    BOTTOM = "bottom"
    MIDDLE = "middle"
    SIDES = "sides"


class Action(StrEnum):
    """What people call the kinds of correction that a rule can make."""

    LEAVE_OUT = "leave_out"
    RELABEL = "relabel"
    FIND = "find"
    CUT_OUT = "cut_out"
    INCLUDE = "include"


_KINDS = {
    Action.LEAVE_OUT: CorrectionKind.FALSE,
    Action.RELABEL: CorrectionKind.RELABELLED,
    Action.FIND: CorrectionKind.MISSED,
    Action.CUT_OUT: CorrectionKind.PART_ERASED,
    Action.INCLUDE: CorrectionKind.PART_ADDED,
}


@dataclass(frozen=True)
class Limits:
    """The traits that a region must all have. None sets no limit."""

    smaller_than: float | None = None
    larger_than: float | None = None
    """Like `smaller_than`, the percentage of the image that its box covers."""
    beyond_largest: int | None = None
    among_largest: int | None = None
    """Like `beyond_largest`, so many of the label's regions in the image."""
    min_count: int | None = None
    max_count: int | None = None
    """Like `min_count`, of the label's regions in the image."""
    place: Place | None = None
    cut_off: bool | None = None
    relation: Relation | None = None
    other: str | None = None
    """The label or detected class that `relation` is to."""
    negated: bool | None = None
    """Of the relation."""

    def __bool__(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def matches(self, traits: Traits, meant: Callable[[str, Collection[str]], Collection[str]]) -> Flags:
        """`meant` gives those among some names that a word stands for."""
        return np.asarray(np.all([np.ones(len(traits), bool), *self._tests(traits, meant)], axis=0))

    def _tests(self, traits: Traits, meant: Callable[[str, Collection[str]], Collection[str]]) -> Iterator[Flags]:
        for limit, values, compare in (
            (self.smaller_than, traits.size, np.less),
            (self.larger_than, traits.size, np.greater),
            (self.beyond_largest, traits.rank, np.greater),
            (self.among_largest, traits.rank, np.less_equal),
            (self.min_count, traits.count, np.greater_equal),
            (self.max_count, traits.count, np.less_equal),
            (self.cut_off, traits.cut_off, np.equal),
        ):
            if limit is not None:
                yield compare(values, limit)
        if self.place:
            (left, top), (right, bottom) = traits.centre.T < 1 / 3, traits.centre.T > 2 / 3
            yield dict(zip(Place, (left, right, top, bottom, ~(left | right), left | right), strict=True))[self.place]
        if self.relation and self.other:
            names = meant(self.other, {name for _, name in traits.related})
            found = [traits.related[key] for name in names if (key := (self.relation, name)) in traits.related]
            yield np.any([np.zeros(len(traits), bool), *found], axis=0) != bool(self.negated)

    def check(self) -> None:
        for name, value in self.to_json().items():
            if name.endswith("_than") and not 0 < value < 100:
                raise InputError(f"{name.replace('_', ' ')} is a percentage of the image, between 0 and 100")
            if name.endswith(("_largest", "_count")) and not 1 <= value <= _MOST:
                raise InputError(f"{name.replace('_', ' ')} is a number of regions, from 1 to {_MOST:,}")
        least_count = max(self.min_count or 0, (self.beyond_largest or 0) + 1)
        if (
            (self.larger_than or 0) >= (self.smaller_than or 100)
            or (self.beyond_largest or 0) >= (self.among_largest or _MOST + 1)
            or least_count > (self.max_count or _MOST + 1)
        ):
            raise InputError("no region can be within all of these limits")
        if bool(self.relation) != bool(self.other) or (self.negated and not self.relation):
            raise InputError("give a relation together with the label or class that it is to")

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class WrittenRule:
    """Makes one kind of correction to every predicted region that is within its limits."""

    kind: CorrectionKind
    label: str
    """As in a `Correction`: the right one, or for FALSE and PART_ERASED the one that is taken away."""
    limits: Limits = field(default_factory=Limits)
    previous_label: str | None = None
    thing: str | None = None
    """The label or detected class that is added or erased as a part; or for MISSED the class that gets the label."""

    @property
    def subject(self) -> str:
        """The label of the regions that the limits are measured on."""
        return self.previous_label or self.label

    def renamed(self, present: Callable[[str], str]) -> WrittenRule:
        """What a rule finds is a detector's class, even if a label has that name."""
        other, previous, thing = (it and present(it) for it in (self.limits.other, self.previous_label, self.thing))
        thing = self.thing if self.kind is CorrectionKind.MISSED else thing
        return WrittenRule(self.kind, present(self.label), replace(self.limits, other=other), previous, thing)

    def check(self, *, taught: bool = False) -> None:
        """With `taught` it limits a learned insight, whose evidence does the finding."""
        self.limits.check()
        for name in (self.label, *filter(None, (self.previous_label, self.thing, self.limits.other))):
            if not name.strip() or len(name) > MAX_NAME or CONTROL.search(name) or "\n" in name:
                raise InputError(f"a label or class has 1 to {MAX_NAME} printable characters, unlike {name[:40]!r}")
        needs_thing = self.kind in PART_KINDS or (self.kind is CorrectionKind.MISSED and not taught)
        if self.kind not in _KINDS.values():
            raise InputError("a rule leaves out, relabels or finds regions, or cuts out or includes a part")
        if needs_thing and not self.thing:
            raise InputError("name the label or class to find, cut out or include")
        if (self.kind is CorrectionKind.RELABELLED) != bool(self.previous_label):
            raise InputError("a rule that relabels, and no other, names a second label")
        if self.previous_label and label_key(self.previous_label) == label_key(self.label):
            raise InputError(f"the regions are labelled {self.label} already")
        if not self.limits and (self.kind is CorrectionKind.FALSE or (taught and not self.thing)):
            raise InputError(f"give at least one limit, or it would act on every {self.subject} region")

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "limits": self.limits.to_json()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> WrittenRule:
        """Numbers and flags may be text, as a form sends them."""
        try:
            return _RULES.validate_python(data)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{str(problem['loc'][-1]).replace('_', ' ')}: {problem['msg']}") from None


_RULES = TypeAdapter(WrittenRule)


def read_rule(given: Mapping[str, Any]) -> WrittenRule:
    """From the flat fields of a form or a command: `action`, `label`, `target` and the limits. Blank ones are unset."""
    stripped = {name: value.strip() if isinstance(value, str) else value for name, value in given.items()}
    own = {name: value for name, value in stripped.items() if value not in (None, "")}
    if own.get("action") not in _KINDS or "label" not in own:
        raise InputError(f"give a label, and one of the actions {', '.join(Action)}")
    kind, label, target = _KINDS[Action(own["action"])], own["label"], own.get("target")
    limits = {it.name: own[it.name] for it in fields(Limits) if it.name in own}
    if kind is CorrectionKind.RELABELLED:
        if not target:
            raise InputError("name the label that the regions are to get")
        return WrittenRule.from_json({"kind": kind, "label": target, "limits": limits, "previous_label": label})
    if target and kind is CorrectionKind.FALSE:
        raise InputError(f"a rule that leaves regions out has no use for {target[:40]!r}; give that as a relation")
    return WrittenRule.from_json({"kind": kind, "label": label, "limits": limits, "thing": target})


def rule_fields(rule: WrittenRule) -> dict[str, Any]:
    """What `read_rule` reads."""
    action = next(action for action, kind in _KINDS.items() if kind is rule.kind)
    target = rule.label if rule.previous_label else rule.thing
    return {"action": action, "label": rule.subject, "target": target, **vars(rule.limits)}
