"""One call turns guidelines into written rules, for a person to approve."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel

from insightseg_core.agents.vlm.boxes import View
from insightseg_core.agents.vlm.client import Consultation, Vlm
from insightseg_core.agents.vlm.context import numbered_rules
from insightseg_core.agents.vlm.ledger import Payer
from insightseg_core.agents.vlm.prompting import quoted
from insightseg_core.agents.vlm.schema import Label, Line, Numbered, Scope
from insightseg_core.data.images import Picture
from insightseg_core.data.policy import Policy
from insightseg_core.data.rules import Action
from insightseg_core.errors import LimitError

MAX_GUIDELINES = 200


class Proposal(BaseModel):
    """Its fields are those of `data.rules.read_rule`."""

    rule: Annotated[int, Numbered("rule")]
    label: Label
    action: Action
    target: Line = ""
    smaller_than: float = 0
    larger_than: float = 0
    beyond_largest: int = 0
    among_largest: int = 0
    min_count: int = 0
    max_count: int = 0
    place: Literal["any", "left", "right", "top", "bottom", "middle", "sides"] = "any"
    cut_off: Literal["any", "yes", "no"] = "any"
    relation: Literal["any", "on", "inside", "touching", "detected_as"] = "any"
    other: Line = ""
    negated: bool = False


class _Proposals(BaseModel):
    rules: list[Proposal]


def propose_rules(
    vlm: Vlm, policy: Policy, classes: Sequence[str], memory_name: str
) -> list[tuple[str, dict[str, object]]]:
    """Each guideline with the fields of a rule that stands for it, which have yet to be checked. No image is sent."""
    if len(policy.rules) > MAX_GUIDELINES:
        raise LimitError(f"the guidelines have {len(policy.rules):,} rules; one call takes {MAX_GUIDELINES}")
    nothing = Picture("the guidelines", "", (1, 1), np.zeros((1, 1, 3), np.uint8))
    scope = Scope(View.of(vlm.convention, nothing), policy, {"rule": len(policy.rules)})
    data = quoted(labels=policy.labels, classes=list(classes), rules=numbered_rules(policy.rules))
    answer = Consultation(vlm, Payer(memory_name, nothing)).ask("rules", _Proposals, scope, data)
    return [(policy.rules[it.rule - 1].text, it.model_dump(exclude_defaults=True)) for it in answer.rules]
