"""Replays people's overrides over groups of lessons."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from insightseg_core.memory.controls import Override
from insightseg_core.memory.grouping import Group, Grouping


@dataclass(eq=False)
class Decided:
    """An insight to be: its groups of lessons, and what people said about it. The first group gives it its id."""

    grouping: Grouping
    groups: list[Group]
    text: str = ""
    retired: bool = False
    approved: bool = False
    restored_at: float = -math.inf
    deferred: bool = False
    """It was pending when approval was switched off, so switching that on again does not approve it."""


def decide(
    groupings: Iterable[Grouping],
    overrides: Sequence[Override],
    group_of: Mapping[str, Group],
    alike: Mapping[str, Sequence[Group]],
) -> list[Decided]:
    """`group_of` gives the group that each wording belongs to now. An override of no present wording lies dormant.

    `alike` gives the groups that say the same as a wording which is gone. Those that began after a decision had joined
    its insight and were held together by that wording, so the decision holds for each.
    """
    own = {group: Decided(grouping, [group]) for grouping in groupings for group in grouping.groups}
    owner = dict(own)
    for override in overrides:
        named = [group_of[name] for name in override.wordings if name in group_of]
        named += [g for name in override.wordings for g in alike.get(name, ()) if g.first.origin.time > override.time]
        targets = list(dict.fromkeys(owner[group] for group in named))
        for target in targets:
            match override.action:
                case "edit":
                    target.text = override.text
                case "merge":
                    if target is not targets[0] and target.grouping is targets[0].grouping:
                        targets[0].groups += target.groups
                        owner |= dict.fromkeys(target.groups, targets[0])
                        del target.groups[1:]
                case "split":
                    owner |= {group: own[group] for group in target.groups}
                    del target.groups[1:]
                case _:
                    for group in target.groups:  # each keeps a state of its own, for after a split
                        _change_state(own[group], override)
    return list(dict.fromkeys(owner.values()))


def _change_state(decided: Decided, override: Override) -> None:
    match override.action:
        case "retire":
            decided.retired = True
        case "approve":
            decided.approved = True
        case "defer":
            decided.deferred = True
        case "restore":
            decided.retired, decided.approved, decided.restored_at = False, True, override.time
