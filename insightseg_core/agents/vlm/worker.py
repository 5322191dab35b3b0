"""The paper's Worker: a VLM reads the rules and the recalled insights and returns boxes, which SAM turns into masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, TypeVar

from pydantic import BaseModel, Field

from insightseg_core.agents.vlm.boxes import View
from insightseg_core.agents.vlm.client import Consultation, Vlm
from insightseg_core.agents.vlm.context import SMALL, VlmContext, numbered_rules, size, whole_in
from insightseg_core.agents.vlm.ledger import Payer
from insightseg_core.agents.vlm.outlines import Outlines
from insightseg_core.agents.vlm.prompting import quoted
from insightseg_core.agents.vlm.provider import Photo
from insightseg_core.agents.vlm.schema import AnyBox, Label, Numbered, OwnBox, Scope
from insightseg_core.data.boxes import ious, stack
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Source
from insightseg_core.data.images import Picture
from insightseg_core.data.insights import Insight
from insightseg_core.data.masks import Window
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction, Region, Suppression

if TYPE_CHECKING:
    from insightseg_core.memory.recall import Recollection

_ZOOM = 2
_SAME_OBJECT = 0.5  # IoU of two boxes from different views
_EXAMPLES_SHOW = {
    CorrectionKind.MISSED: "wanted: objects that must be labelled {label}",
    CorrectionKind.FALSE: "unwanted: objects that must not be labelled {label}",
    CorrectionKind.RELABELLED: "objects that must be labelled {label}, and not {previous}",
    CorrectionKind.PART_ADDED: "wanted: parts that belong in a mask of {label}",
    CorrectionKind.PART_ERASED: "unwanted: parts that must stay out of a mask of {label}",
    CorrectionKind.BOUNDARY: "wanted: objects labelled {label}, whose outline was corrected",
    CorrectionKind.SPLIT: "touching objects that must each be a {label} region of its own",
    CorrectionKind.MERGED: "touching pieces that must be one {label} region",
}

_InsightNumbers = list[Annotated[int, Numbered("insight")]]


class _LeftOut(BaseModel):
    label: Label
    box: OwnBox
    insights: _InsightNumbers = []


class _Object(BaseModel):
    label: Label
    box: OwnBox
    confidence: int = Field(default=80, ge=0, le=100)
    add: list[AnyBox] = []
    cut: list[AnyBox] = []
    insights: _InsightNumbers = []


class _Findings(BaseModel):
    objects: list[_Object]
    left_out: list[_LeftOut] = []


_Found = TypeVar("_Found", _Object, _LeftOut)


@dataclass(frozen=True)
class VlmWorker:
    vlm: Vlm
    context: VlmContext
    examples: int = 2
    """The most crops shown for each insight."""

    @property
    def name(self) -> str:
        return f"{self.vlm.name}:rules={self.context.rules}:close-ups={self.context.close_ups}:crops={self.examples}"

    def propose(self, picture: Picture, policy: Policy, recalled: Recollection) -> Prediction:
        calls = Consultation(self.vlm, Payer(recalled.memory_name, picture))
        whole = View.of(self.vlm.convention, picture)
        insights = sorted(recalled.for_prompt(), key=lambda insight: insight.id)  # their ranking asks nothing new
        lessons = self._lessons(insights, recalled)
        rules = numbered_rules(self.context.rules_for(calls, picture, policy, whole))

        def look(view: View) -> _Findings:
            scope = Scope(view, policy, {"insight": len(insights)})
            sizes = {"photograph": _full_size(picture, whole.window)}
            sizes |= {"close_up": _full_size(picture, view.window)} if view is not whole else {}
            task = quoted(labels=policy.labels, rules=rules, **sizes)
            return calls.ask("worker", _Findings, scope, *lessons, view.photo(picture.pixels), task)

        found = look(whole)
        objects, left_out = found.objects, found.left_out
        for window in self.context.windows(picture, policy):
            closer = look(View.of(self.vlm.convention, picture, window, _ZOOM))
            objects = _merged(picture, window, objects, closer.objects)
            left_out = _merged(picture, window, left_out, closer.left_out)

        regions = self._regions(picture, objects, insights)
        suppressed = (Suppression(s.label, s.box, _ids(s.insights, insights)) for s in left_out if s.insights)
        doubt = sum(1 - region.score for region in regions)
        return Prediction(picture.working_shape, regions, tuple(suppressed), 1 / (1 + doubt), calls.usage)

    def _lessons(self, insights: Sequence[Insight], recalled: Recollection) -> list[str | Photo]:
        parts: list[str | Photo] = []
        for number, insight in enumerate(insights, 1):
            teacher = "a person" if Source.PERSON in insight.sources else "the supervisor"
            told = {"number": number, "label": insight.label, "text": insight.directive, "taught_by": teacher}
            shown = _EXAMPLES_SHOW[insight.kind].format(label=insight.label, previous=insight.previous_label)
            parts.append(quoted(insight=told, examples_show=shown))
            crops = [crop for crop in recalled.crops(insight) if crop]  # a lesson may have been retracted just now
            parts += [Photo(crop, detailed=False, example=True) for crop in crops[: self.examples]]
        return parts

    def _regions(self, picture: Picture, objects: list[_Object], insights: Sequence[Insight]) -> tuple[Region, ...]:
        boxes = (box for found in objects for box in (found.box, *found.add, *found.cut))
        outlines = Outlines(self.context.perception, picture, boxes)
        regions = []
        for found in objects:
            region = outlines.region(found.label, found.box)
            for box in found.add:
                region = outlines.add(region, box)
            for box in found.cut:
                region = outlines.cut(region, box)
            regions.append(replace(region, score=found.confidence / 100, insights=_ids(found.insights, insights)))
        return tuple(sorted(regions, key=lambda region: -region.score))


def _full_size(picture: Picture, window: Window) -> dict[str, int]:
    """In pixels of the file, which are what a rule about size means."""
    down, across = (full / working for full, working in zip(picture.shape, picture.working_shape, strict=True))
    return {"width": round((window[2] - window[0]) * across), "height": round((window[3] - window[1]) * down)}


def _ids(numbers: Sequence[int], insights: Sequence[Insight]) -> tuple[str, ...]:
    return tuple(insights[number - 1].id for number in sorted(set(numbers)))


def _merged(picture: Picture, window: Window, earlier: list[_Found], closer: list[_Found]) -> list[_Found]:
    """A close-up has the last word on the small objects that it shows whole; larger ones need their surroundings."""

    def decides(found: _Found, largest: float) -> bool:
        return whole_in(picture, window, found.box) and size(picture, found.box) <= largest

    kept = [found for found in earlier if not decides(found, SMALL)]
    new = [found for found in closer if decides(found, 2 * SMALL)]  # the two views may differ on an object's size
    overlap = ious(stack(found.box for found in new), stack(found.box for found in kept)).max(axis=1, initial=0)
    return kept + [found for found, iou in zip(new, overlap, strict=True) if iou < _SAME_OBJECT]
