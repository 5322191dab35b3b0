"""Replays people's overrides over groups of lessons."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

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


def decide(
    groupings: Iterable[Grouping], overrides: Sequence[Override], group_of: Mapping[str, Group]
) -> list[Decided]:
    """`group_of` gives the group that each wording belongs to now. An override of no present wording lies dormant."""
    owner = {group: Decided(grouping, [group]) for grouping in groupings for group in grouping.groups}
    own_text: dict[Group, str] = {}
    for override in overrides:
        targets = list(dict.fromkeys(owner[group_of[name]] for name in override.wordings if name in group_of))
        for target in targets:
            match override.action:
                case "edit":
                    target.text = override.text
                case "retire":
                    target.retired = True
                case "approve":
                    target.approved = True
                case "restore":
                    target.retired, target.approved, target.restored_at = False, True, override.time
                case "merge" if target is not targets[0] and target.grouping is targets[0].grouping:
                    own_text[target.groups[0]] = target.text
                    targets[0].groups += target.groups
                    owner |= dict.fromkeys(target.groups, targets[0])
                case "split":
                    for group in target.groups[1:]:
                        owner[group] = replace(target, groups=[group], text=own_text.get(group, ""))
                    del target.groups[1:]
    return list(dict.fromkeys(owner.values()))
