"""The paper's Meta-Analyzer: one call turns an episode's corrections into directives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from insightseg_core.agents.protocols import Analysis
from insightseg_core.agents.vlm.boxes import View
from insightseg_core.agents.vlm.client import Consultation, Vlm
from insightseg_core.agents.vlm.context import VlmContext, numbered_rules
from insightseg_core.agents.vlm.ledger import Payer
from insightseg_core.agents.vlm.prompting import quoted
from insightseg_core.agents.vlm.provider import Photo
from insightseg_core.agents.vlm.schema import Line, Numbered, RuleNumber, Scope
from insightseg_core.data.corrections import Correction, CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.images import WORKING_SIDE, Picture, encode_jpeg, fitted
from insightseg_core.data.insights import Directive
from insightseg_core.data.policy import Rule
from insightseg_core.data.regions import Usage

# What one call holds. Corrections beyond these keep the plain sentence.
_MOST_CORRECTIONS = 40
_MOST_KEPT = 20
_MOST_RULES = 24
_CROP_SIDE = 384


class _Use(BaseModel):
    number: Annotated[int, Numbered("correction")]
    reason: Line = ""


class _Insight(BaseModel):
    directive: Annotated[Line, Field(min_length=1)]
    rule: RuleNumber = 0
    corrections: list[_Use]


class _Insights(BaseModel):
    insights: list[_Insight]


@dataclass(frozen=True)
class VlmAnalyzer:
    vlm: Vlm
    context: VlmContext
    crops: int = 6
    """The most corrections that are also shown close up."""

    def analyse(self, episode: Episode, memory_name: str) -> Analysis:
        teaching = [(i, edit) for i, edit in enumerate(episode.corrections) if edit.kind is not CorrectionKind.BOUNDARY]
        given = sorted(teaching, key=lambda pair: (not pair[1].note, -pair[1].mask.area))[:_MOST_CORRECTIONS]
        if not given:
            return Analysis({}, Usage())
        edits = [edit for _, edit in given]
        zoom = min(
            WORKING_SIDE / max(episode.picture.working_shape), 1
        )  # of an episode in detail, only close-ups keep it
        view, rules = View.of(self.vlm.convention, episode.picture, zoom=zoom), self._rules(episode, edits)
        calls = Consultation(self.vlm, Payer(memory_name, episode.picture))
        scope = Scope(view, episode.policy, {"correction": len(edits), "rule": len(rules)})
        answer = calls.ask("analyst", _Insights, scope, *self._parts(episode, edits, rules, view))

        directives: dict[int, Directive] = {}
        for insight in answer.insights:
            rule = rules[insight.rule - 1].text if insight.rule else ""
            for use in insight.corrections:
                index, edit = given[use.number - 1]
                directives.setdefault(index, Directive(insight.directive, rule, edit.note or use.reason, "vlm"))
        return Analysis(directives, calls.usage)

    def _rules(self, episode: Episode, edits: list[Correction]) -> list[Rule]:
        """Chosen by the corrections' own words, since a caption would be a second call."""
        labels = {None, *(label for edit in edits for label in (edit.label, edit.previous_label))}
        rules = [rule for rule in episode.policy.rules if rule.label in labels]
        return self.context.nearest(rules, [f"{edit.label} {edit.note}" for edit in edits], _MOST_RULES)

    def _parts(self, episode: Episode, edits: list[Correction], rules: list[Rule], view: View) -> list[str | Photo]:
        parts: list[str | Photo] = []
        for number, edit in enumerate(edits[: self.crops], 1):
            parts += [quoted(close_up_of_correction=number), _close_up(episode.picture, edit)]
        key = view.convention.key
        corrections = [
            {"number": number, "kind": edit.kind, "label": edit.label, key: view.write(edit.mask.xyxy)}
            | {name: value for name, value in (("previous_label", edit.previous_label), ("note", edit.note)) if value}
            for number, edit in enumerate(edits, 1)
        ]
        changed = [edit.mask for edit in edits if edit.kind in (CorrectionKind.MISSED, CorrectionKind.RELABELLED)]
        kept = [region for region in episode.submitted if region.mask and region.mask not in changed][:_MOST_KEPT]
        data = quoted(
            labels=episode.policy.labels,
            rules=numbered_rules(rules),
            corrections=corrections,
            kept=[{"label": region.label, key: view.write(region.mask.xyxy)} for region in kept],
        )
        return [*parts, view.photo(episode.picture.pixels), data]


def _close_up(picture: Picture, edit: Correction) -> Photo:
    crop = picture.crop(picture.surround(edit.mask.xyxy, 1.6, 64))
    return Photo(encode_jpeg(fitted(crop, _CROP_SIDE)), detailed=False)
