"""The Supervisor: one call critiques an overlay against the rules, and a second gives the boxes for its fixes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BaseModel, model_validator

from insightseg_core.agents.vlm.boxes import View
from insightseg_core.agents.vlm.client import Consultation
from insightseg_core.agents.vlm.context import numbered_rules
from insightseg_core.agents.vlm.prompting import quoted
from insightseg_core.agents.vlm.schema import Label, Line, Numbered, OwnBox, RuleNumber, Scope
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.images import Picture
from insightseg_core.data.insights import Insight
from insightseg_core.data.masks import Box
from insightseg_core.data.overlay import draw_overlay
from insightseg_core.data.policy import Policy, Rule
from insightseg_core.data.regions import Region


@dataclass(frozen=True)
class Issue:
    kind: CorrectionKind
    region: int | None
    """An index into the regions that were critiqued; None for a missed object."""
    label: str
    reason: str
    xyxy: Box | None
    """None where the fix needs no box, or the second call could not find the thing."""


class _Issue(BaseModel):
    kind: Literal[  # no fix splits or merges regions
        CorrectionKind.MISSED,
        CorrectionKind.FALSE,
        CorrectionKind.RELABELLED,
        CorrectionKind.PART_ADDED,
        CorrectionKind.PART_ERASED,
        CorrectionKind.BOUNDARY,
    ]
    region: Annotated[int, Numbered("region", least=0)] = 0
    label: Label
    what: Line = ""
    reason: Line
    rule: RuleNumber = 0

    @model_validator(mode="after")
    def _names_a_region(self) -> Self:
        if self.kind is CorrectionKind.MISSED:
            self.region = 0
        elif not self.region:
            raise ValueError(f"an issue of the kind {self.kind} needs a region's number")
        return self


class _Critique(BaseModel):
    issues: list[_Issue]


class _Located(BaseModel):
    number: Annotated[int, Numbered("wanted thing")]
    box: OwnBox


class _Boxes(BaseModel):
    boxes: list[_Located]


@dataclass(frozen=True)
class Supervisor:
    """Looks at one image, pass after pass."""

    calls: Consultation
    picture: Picture
    policy: Policy
    view: View
    rules: Sequence[Rule]
    insights: Sequence[Insight]
    """Those that people taught."""

    def critique(self, regions: Sequence[Region]) -> list[Issue]:
        numbers = range(1, len(regions) + 1)
        overlay = draw_overlay(self.picture.pixels, regions, [str(n) for n in numbers], labels=self.policy.labels)
        data = quoted(
            labels=self.policy.labels,
            rules=numbered_rules(self.rules),
            insights=[{"label": insight.label, "text": insight.directive} for insight in self.insights],
            regions=[
                {"number": number, "label": region.label, self.view.convention.key: self.view.write(region.mask.xyxy)}
                for number, region in zip(numbers, regions, strict=True)
            ],
        )
        scope = Scope(self.view, self.policy, {"region": len(regions), "rule": len(self.rules)})
        photos = self.view.photo(self.picture.pixels), self.view.photo(overlay)
        issues = self.calls.ask("critique", _Critique, scope, *photos, data).issues
        boxes = self._locate(issues, regions)
        return [
            Issue(issue.kind, issue.region - 1 if issue.region else None, issue.label, self._why(issue), boxes.get(i))
            for i, issue in enumerate(issues)
        ]

    def _locate(self, issues: Sequence[_Issue], regions: Sequence[Region]) -> dict[int, Box]:
        """Boxes by the index of the issue. The overlay is left out, since it would hide the edges."""
        indices = [
            i for i, issue in enumerate(issues) if issue.kind not in (CorrectionKind.FALSE, CorrectionKind.RELABELLED)
        ]
        if not indices:
            return {}
        wanted = []
        for number, issue in enumerate((issues[i] for i in indices), 1):
            near = {"near": self.view.write(regions[issue.region - 1].mask.xyxy)} if issue.region else {}
            wanted.append({"number": number, **issue.model_dump(include={"kind", "label", "what", "reason"}), **near})
        scope = Scope(self.view, self.policy, {"wanted thing": len(wanted)})
        found = self.calls.ask("locate", _Boxes, scope, self.view.photo(self.picture.pixels), quoted(wanted=wanted))
        return {indices[entry.number - 1]: entry.box for entry in found.boxes}

    def _why(self, issue: _Issue) -> str:
        return f"{issue.reason} Rule: {self.rules[issue.rule - 1].text}" if issue.rule else issue.reason
