"""The controller: critique, fix, and again, until the masks are clean or the passes are used up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from insightseg_core.agents.protocols import Refinement
from insightseg_core.agents.vlm.boxes import View
from insightseg_core.agents.vlm.client import Consultation, Vlm
from insightseg_core.agents.vlm.context import VlmContext
from insightseg_core.agents.vlm.ledger import Payer
from insightseg_core.agents.vlm.outlines import Outlines
from insightseg_core.agents.vlm.supervisor import Issue, Supervisor
from insightseg_core.data.boxes import ious, stack
from insightseg_core.data.corrections import CorrectionKind, issue_count
from insightseg_core.data.episodes import Source
from insightseg_core.data.images import Picture
from insightseg_core.data.insights import Insight
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction, Region

if TYPE_CHECKING:
    from insightseg_core.memory.recall import Recollection

MOST_PASSES = 4  # the paper's
_SAME_OBJECT = 0.5  # IoU
_ADDED_SCORE = 0.7  # below a confident Worker's, so that a fix takes no pixels from what nobody faulted
_UNDOES = {
    CorrectionKind.FALSE: (CorrectionKind.MISSED, CorrectionKind.RELABELLED),
    CorrectionKind.RELABELLED: (CorrectionKind.MISSED, CorrectionKind.RELABELLED),
    CorrectionKind.PART_ADDED: (CorrectionKind.PART_ERASED,),
    CorrectionKind.PART_ERASED: (CorrectionKind.PART_ADDED,),
    CorrectionKind.BOUNDARY: (
        CorrectionKind.PART_ADDED,
        CorrectionKind.PART_ERASED,
    ),  # redrawing the object would lose what was done to its parts
}
"""For each fix to a region, the kinds of insight whose work it would undo."""


@dataclass(frozen=True)
class _Pass:
    regions: Mapping[int, Region]
    """A region of the first pass stays under its index there; added ones get later numbers."""
    removed: Mapping[int, str]
    """The reason for each that is gone."""

    @property
    def content(self) -> frozenset[tuple[str, Mask]]:
        return frozenset((region.label, region.mask) for region in self.regions.values())


@dataclass(frozen=True)
class VlmRefiner:
    vlm: Vlm
    context: VlmContext

    def refine(self, picture: Picture, policy: Policy, first: Prediction, recalled: Recollection) -> Refinement:
        calls = Consultation(self.vlm, Payer(recalled.memory_name, picture))
        view = View.of(self.vlm.convention, picture)
        taught = _taught_by_people(first, recalled)
        rules = self.context.rules_for(calls, picture, policy, view)
        supervisor = Supervisor(calls, picture, policy, view, rules, list(taught.values()))

        passes, counts = [_Pass(dict(enumerate(first.regions)), {})], []
        while True:
            regions = list(passes[-1].regions.values())
            issues = [i for i in supervisor.critique(regions) if not _overrules(i, regions, first, taught)]
            counts.append(issue_count(issue.kind for issue in issues))
            if not issues or len(passes) == MOST_PASSES:
                break
            fixed = self._apply(picture, passes[-1], issues)
            if any(fixed.content == earlier.content for earlier in passes):
                break  # stuck, or going round in a circle
            passes.append(fixed)

        index = counts.index(min(counts))
        best = passes[index]
        noted = (replace(region, note=best.removed.get(i, region.note)) for i, region in enumerate(first.regions))
        final = replace(
            first, regions=tuple(best.regions.values()), score=1 / (1 + counts[index]), usage=first.usage + calls.usage
        )
        return Refinement(replace(first, regions=tuple(noted)), final, tuple(counts), index)

    def _apply(self, picture: Picture, before: _Pass, issues: Sequence[Issue]) -> _Pass:
        outlines = Outlines(self.context.perception, picture, (issue.xyxy for issue in issues if issue.xyxy))
        keys, regions, removed = list(before.regions), dict(before.regions), dict(before.removed)
        # Whole objects are redrawn before their parts are touched, and missed ones meet what is left.
        for issue in sorted(
            issues, key=lambda issue: (issue.region is None, issue.kind is not CorrectionKind.BOUNDARY)
        ):
            if issue.region is None:
                new = outlines.region(issue.label, issue.xyxy) if issue.xyxy else None
                if new and all(new.mask.iou(region.mask) < _SAME_OBJECT for region in regions.values()):
                    regions[len(regions) + len(removed)] = replace(new, score=_ADDED_SCORE, note=issue.reason)
            elif (key := keys[issue.region]) in regions:
                if issue.kind is CorrectionKind.FALSE:
                    del regions[key]
                    removed[key] = issue.reason
                elif (changed := _changed(regions[key], issue, outlines)) != regions[key]:
                    regions[key] = replace(changed, note=issue.reason)
        return _Pass(regions, removed)


def _changed(region: Region, issue: Issue, outlines: Outlines) -> Region:
    if issue.kind is CorrectionKind.RELABELLED:
        return replace(region, label=issue.label)
    if issue.xyxy is None:
        return region
    if issue.kind is CorrectionKind.BOUNDARY:
        redrawn = outlines.region(region.label, issue.xyxy)
        return region if redrawn.box_only else replace(region, mask=redrawn.mask, box_only=False)
    return (outlines.add if issue.kind is CorrectionKind.PART_ADDED else outlines.cut)(region, issue.xyxy)


def _taught_by_people(first: Prediction, recalled: Recollection) -> dict[str, Insight]:
    """People's insights that were recalled for this image or shaped its first pass, by id."""
    ids = {insight.id for insight in recalled.for_prompt()}
    ids.update(*(region.insights for region in first.regions), *(s.insights for s in first.suppressed))
    known = sorted(recalled.snapshot.insights, key=lambda insight: insight.id) if recalled.snapshot else []
    return {insight.id: insight for insight in known if insight.id in ids and Source.PERSON in insight.sources}


def _overrules(issue: Issue, regions: Sequence[Region], first: Prediction, taught: Mapping[str, Insight]) -> bool:
    """Whether the fix would undo what a person's insight did. The person wins, so it is no issue."""
    if issue.region is not None:
        return any(taught[i].kind in _UNDOES[issue.kind] for i in regions[issue.region].insights if i in taught)
    ruled_out = stack(s.xyxy for s in first.suppressed if s.label == issue.label and taught.keys() & s.insights)
    return issue.xyxy is not None and bool((ious(stack([issue.xyxy]), ruled_out) >= _SAME_OBJECT).any())
