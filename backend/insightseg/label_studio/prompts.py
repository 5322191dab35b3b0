"""Smart tools: the clicks and boxes that the editor sends, and the suggestion that answers them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from insightseg.label_studio.annotations import Entries, group_by_region, stored_labels, well_formed
from insightseg.label_studio.config import LabelConfig
from insightseg.label_studio.messages import PredictRequest
from insightseg.label_studio.results import Encoded, encode
from insightseg.label_studio.shapes import has_area, read_mask, to_pixels
from insightseg_core.data.limits import check_regions
from insightseg_core.data.masks import Box, Mask, Shape
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Prediction, Region

_SAME_OBJECT = 0.5  # IoU of boxes, as detection benchmarks match objects

Point = tuple[float, float, bool]
"""x and y in pixels, and whether the object is there."""


@dataclass(frozen=True)
class Prompt:
    label: str | None
    """None if it names none. Beside a `…Labels` tag, the editor lets go of the label when a smart tool is chosen."""
    box: Box | None
    points: tuple[Point, ...]


def read_prompt(request: PredictRequest, config: LabelConfig, shape: Shape) -> Prompt | None:
    """None if nothing says where an object is, as when the last point has just been deleted."""
    with well_formed("the smart tool's prompt"):
        groups = group_by_region(request.context, config)
        check_regions(len(groups), "the smart tool's prompt")
        if not groups:
            return None
        label = _label(groups[-1], config)
        points = _points(groups, config, shape)
        areas = [group[0]["value"] for group in groups if has_area(group[0]["value"])]
        area = read_mask(areas[-1], shape) if areas else None
        if points and not any(positive for *_, positive in points):
            # The editor sends the points of one label at a time. Where negative points have a label of their own,
            # the positive ones are only in the draft.
            earlier = group_by_region([entry for entry in _drafted(request) if "is_positive" in entry], config)
            same = [group for group in earlier if _label(group, config) == label]
            points = [point for point in _points(same, config, shape) if point[2]] + points
    if not area and not any(positive for *_, positive in points):
        return None
    return Prompt(label, area.xyxy if area else None, tuple(points))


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


def suggest(prompt: Prompt, mask: Mask, config: LabelConfig, id_prefix: str) -> Encoded:
    """Give each suggestion a new `id_prefix`: one whose id is in use replaces that region when it is accepted."""
    return encode(Prediction(mask.shape, (Region(prompt.label or config.labels[0], mask),)), config, id_prefix)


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
