"""Finished labels as the result of an annotation, in a project that was made from a template."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from insightseg.label_studio.config import PAINTED, LabelConfig, Tool
from insightseg.label_studio.crowds import MAX_PAINTED
from insightseg.label_studio.results import Result, encode
from insightseg.label_studio.shapes import draw, read_mask, to_percents
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.formats.bridged import exact_outline
from insightseg_core.formats.labelled import Truth

_BOX, _POINT = "box", "click"  # the templates' controls for prompts
_MOST_VERTICES = 200  # of a polygon in a crowd; a nucleus needs about 30


@dataclass(frozen=True)
class Drawn:
    result: Result
    ious: list[float]
    """Of each region that its control could not show exactly, with what it shows."""
    prompts: int
    """Boxes that are left to be outlined."""


def is_crowd(truth: Truth) -> bool:
    return sum(not region.box_only for region in truth.regions) + bool(truth.ignored) > MAX_PAINTED


def as_result(truth: Truth, config: LabelConfig, shape: Shape) -> Drawn:
    """Every region is drawn, however many. No entry has a score, by which it would pass for an unseen prediction.

    What is no outline teaches nothing either way: an ignored area has no label, and boxes and points are prompts.
    """
    boxes = [it for it in truth.regions if it.box_only and config.outputs[it.label].tool is not Tool.RECTANGLE]
    regions = [it for it in truth.regions if not it.box_only or config.outputs[it.label].tool is Tool.RECTANGLE]
    outlined = _outlined(regions, config, MAX_PAINTED - bool(truth.ignored))
    result: Result = []
    ious = []
    for index, region in enumerate(regions):
        entries, shown = _entries(region, config, f"loaded{index}", painted=index not in outlined)
        if index in outlined and (points := _exact_points(region.mask)):
            entries, shown = [{**entries[0], "value": {**entries[0]["value"], "points": points}}], region.mask
        result += entries
        ious += [shown.iou(region.mask)] if shown != region.mask else []
    if ignored := Mask.union(shape, (region.mask for region in truth.ignored)):
        for entry in _entries(Region(config.labels[0], ignored), config, "ignored", painted=True)[0]:
            value = {**entry["value"], entry["type"]: []}
            result.append({**entry, "value": value, "meta": {"text": ["Neither an object nor background"]}})

    def prompt(control: str, kind: str, value: Mapping[str, Any], label: str) -> dict[str, Any]:
        names = {"id": f"prompt{len(result)}", "from_name": control, "to_name": config.image_name, "type": kind}
        sides = {"original_width": shape[1], "original_height": shape[0], "image_rotation": 0}
        return {**names, **sides, "value": value, "meta": {"text": [f"To outline: {label or 'an object'}"]}}

    for box in boxes:
        result.append(prompt(_BOX, "rectangle", draw(box.mask, Tool.RECTANGLE)[0][0], box.label))
    for point in truth.points:
        x, y = to_percents((point.x, point.y), shape)
        result.append(prompt(_POINT, "keypoint", {"x": x, "y": y, "width": 1}, point.label))
    return Drawn(result, ious, len(boxes))


def _outlined(regions: list[Region], config: LabelConfig, room: int) -> set[int]:
    """Past the editor's room for painted regions, those that lose least by it become polygons."""
    painted = [index for index, region in enumerate(regions) if config.outputs[region.label].tool in PAINTED]
    if len(painted) <= room:
        return set()

    def fidelity(index: int) -> float:
        mask = regions[index].mask
        return 1 if _exact_points(mask) else draw(mask, Tool.POLYGON)[0][1].iou(mask)

    movable = [index for index in painted if regions[index].label in config.overflow]
    return set(sorted(movable, key=fidelity, reverse=True)[: len(painted) - room])


def _exact_points(mask: Mask) -> list[list[float]]:
    """The points of a polygon that covers just these pixels, or none if it would need too many or cannot."""
    vertices = np.floor(exact_outline(mask)) + 0.5
    points: list[list[float]] = to_percents(vertices, mask.shape) if len(vertices) <= _MOST_VERTICES else []
    return points if points and read_mask({"points": points}, mask.shape) == mask else []


def _entries(region: Region, config: LabelConfig, prefix: str, *, painted: bool) -> tuple[Result, Mask]:
    shape = region.mask.shape
    encoded = encode(Prediction(shape, (region,)), config, prefix, painted_room=int(painted))
    entries = [{key: it for key, it in entry.items() if key != "score"} for entry in encoded.result]
    return entries, Mask.union(shape, (shown.mask for shown in encoded.shown.regions))
