"""Smart tools: the clicks and boxes that the editor sends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from insightseg.label_studio.annotations import Entries, group_by_region, stored_labels, well_formed
from insightseg.label_studio.config import LabelConfig
from insightseg.label_studio.messages import PredictRequest
from insightseg.label_studio.shapes import has_area, is_rectangle, read_mask, to_pixels
from insightseg_core.data.clicking import Point
from insightseg_core.data.limits import check_regions
from insightseg_core.data.masks import Box, Mask, Shape
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Prediction

_SAME_OBJECT = 0.5  # IoU of boxes, as detection benchmarks match objects


@dataclass(frozen=True)
class Prompt:
    label: str | None
    """None if it names none. Beside a `…Labels` tag, the editor lets go of the label when a smart tool is chosen."""
    box: Box | None
    points: tuple[Point, ...]
    id: str = field(default="", compare=False)
    """Of its box or first point. A draft that has it was saved after the prompt began."""
    has_active_label: bool = field(default=False, compare=False)
    """The editor gave it the active label of another control. That is also the only sign of a selected region."""


def read_prompt(request: PredictRequest, config: LabelConfig, shape: Shape) -> Prompt | None:
    """None if there is no point or box, as when the last point has just been deleted."""
    with well_formed("the smart tool's prompt"):
        groups = group_by_region(request.context, config)
        check_regions(len(groups), "the smart tool's prompt")
        if not groups:
            return None
        label = _label(groups[-1], config)
        points = _points(groups, config, shape)
        areas = [group[0] for group in groups if has_area(group[0]["value"])]
        area = read_mask(areas[-1]["value"], shape) if areas else None
        if points and not any(positive for *_, positive in points):
            # The editor sends the points of one label at a time. Where negative points have a label of their own,
            # the positive ones are only in the draft.
            earlier = group_by_region([entry for entry in _drafted(request) if "is_positive" in entry], config)
            same = [group for group in earlier if _label(group, config) == label]
            points = [point for point in _points(same, config, shape) if point[2]] + points
    if not area and not points:
        return None
    identity = str((areas[-1] if areas else groups[0][0]).get("id", ""))
    active = stored_labels([entry for entry in groups[-1] if entry.get("type") != "keypointlabels"])
    return Prompt(label, area.xyxy if area else None, tuple(points), identity, bool(active))


def waiting_box(result: Entries, config: LabelConfig, shape: Shape) -> Prompt | None:
    """The last smart box in a draft. Accepting or rejecting its suggestion would have removed it."""
    drawing = {output.control for output in config.outputs.values()}
    with well_formed("the draft"):
        for group in reversed(group_by_region(result, config)):
            value = group[0]["value"]
            if is_rectangle(value) and group[0].get("from_name") not in drawing:
                box = read_mask(value, shape)
                return Prompt(_label(group, config), box.xyxy, ()) if box else None
    return None


def guess_label(mask: Mask, shown: Prediction | None, request: PredictRequest, config: LabelConfig) -> str | None:
    """The label that this object was predicted or left out under, or else the one that the annotator drew last."""
    box = Mask.from_box(mask.shape, mask.xyxy)
    seen = (
        [*((r.label, r.mask.xyxy) for r in shown.regions), *((s.label, s.xyxy) for s in shown.suppressed)]
        if shown
        else []
    )
    alike = [(box.iou(Mask.from_box(mask.shape, xyxy)), label) for label, xyxy in seen if label in config.outputs]
    if alike and max(alike)[0] >= _SAME_OBJECT:
        return max(alike)[1]
    with well_formed("the draft"):
        return _label([entry for entry in reversed(_drafted(request)) if entry.get("origin") == "manual"], config)


def _drafted(request: PredictRequest) -> Entries:
    return [entry for task in request.tasks for draft in task.drafts for entry in draft.get("result") or ()]


def _points(groups: list[Entries], config: LabelConfig, shape: Shape) -> list[Point]:
    points = []
    for group in groups:
        value: Mapping[str, Any] = group[0]["value"]
        if "x" in value and not has_area(value):
            x, y = to_pixels([(value["x"], value["y"])], shape)[0].tolist()
            negative = any(_negated(stored, config) for _, stored in stored_labels(group))
            points.append((x, y, bool(group[0].get("is_positive", True)) and not negative))
    return points


def _label(entries: Entries, config: LabelConfig) -> str | None:
    """The first of the project's labels that the entries name."""
    named = (config.meaning(*key) or _negated(key[1], config) for key in stored_labels(entries))
    return next((label for label in named if label), None)


def _negated(stored: str, config: LabelConfig) -> str | None:
    """The label of which a point stored as `-<label>` is the negative."""
    return next((label for label in config.labels if label_key(stored) == f"-{label_key(label)}"), None)
