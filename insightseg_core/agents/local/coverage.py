"""What becomes of each guideline without a VLM: followed by a rule, only cited by insights, or neither."""

from collections.abc import Sequence
from dataclasses import dataclass

from insightseg_core.agents.local.following import Instruction
from insightseg_core.data.insights import Insight, InsightState
from insightseg_core.data.policy import Policy, Rule
from insightseg_core.data.sentences import rule_sentence


@dataclass(frozen=True)
class GuidelineUse:
    rule: Rule
    followed_as: tuple[str, ...]
    """The sentences of the written rules that stand for it."""
    cited_by: tuple[str, ...]
    """The ids of active insights."""

    @property
    def status(self) -> str:
        return "followed" if self.followed_as else "only cited" if self.cited_by else "not followed"


def guideline_uses(policy: Policy, unaided: Sequence[Instruction], insights: Sequence[Insight]) -> list[GuidelineUse]:
    """`unaided` has the rules that the Worker takes from the guidelines by itself."""
    uses = []
    for rule in policy.rules:
        citing = [it for it in insights if it.rule == rule.text and it.state is InsightState.ACTIVE]
        written = [it.rule for it in unaided if it.guideline == rule.text] + [it.written for it in citing if it.written]
        uses.append(GuidelineUse(rule, tuple(map(rule_sentence, written)), tuple(it.id for it in citing)))
    return uses
