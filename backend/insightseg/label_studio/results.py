"""Writing a prediction as the result that a project's config calls for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from insightseg.label_studio import remarks
from insightseg.label_studio.config import REPORT_TAG, LabelConfig, Tool
from insightseg.label_studio.shapes import Value, draw
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region

Result = list[dict[str, Any]]

MAX_PAINTED = 24
"""Brush and bitmask regions in a prediction. Each is a canvas of the image's size, and the editor stalls near 30."""

MAX_OUTLINED = 300
"""Polygons and rectangles in a prediction."""

_PAINTED = (Tool.BRUSH, Tool.BITMASK)


@dataclass(frozen=True)
class Encoded:
    result: Result
    shown: Prediction
    """Exactly what the annotator sees, and so the baseline for their corrections."""


def encode(
    prediction: Prediction,
    config: LabelConfig,
    id_prefix: str,
    sentences: Mapping[str, str] | None = None,
    unknown: Sequence[str] = (),
) -> Encoded:
    """Regions get the ids `<id_prefix>-<n>`. `sentences` gives the words for each insight's id.

    `unknown` are the labels that have yet to be taught.
    """
    sentences = sentences or {}
    regions = sorted((r for r in prediction.regions if r.mask and r.label in config.outputs), key=lambda r: -r.score)
    painted, notices = _fit([r for r in regions if config.outputs[r.label].tool in _PAINTED])
    outlined = [r for r in regions if config.outputs[r.label].tool not in _PAINTED]
    drawn, outlines = _draw_all(painted, config), _draw_all(outlined, config)
    if len(outlines) > MAX_OUTLINED:
        notices.append(f"The {len(outlines) - MAX_OUTLINED} weakest regions were dropped to keep the editor quick.")
    report = [*remarks.left_out(prediction.suppressed, sentences), *remarks.to_draw(unknown), *notices]

    result: Result = []
    shown: list[Region] = []
    for index, (value, region) in enumerate([*drawn, *outlines[:MAX_OUTLINED]]):
        lines = remarks.shaped_by(region.insights, sentences)
        if index == 0 and not config.has_report:
            lines += report
        shown.append(replace(region, id=f"{id_prefix}-{index}"))
        result += _entries(shown[-1], value, lines, config)
    if report and config.has_report:
        names = {"from_name": REPORT_TAG, "to_name": config.image_name}
        result.append({"id": f"{id_prefix}-{len(shown)}", **names, "type": "textarea", "value": {"text": report}})
    return Encoded(result, replace(prediction, regions=tuple(shown)))


def _draw_all(regions: Sequence[Region], config: LabelConfig) -> list[tuple[Value, Region]]:
    return [
        (value, replace(region, mask=mask, box_only=config.outputs[region.label].tool is Tool.RECTANGLE))
        for region in regions
        for value, mask in draw(region.mask, config.outputs[region.label].tool)
    ]


def _fit(regions: list[Region]) -> tuple[list[Region], list[str]]:
    """Bring regions, best first, within `MAX_PAINTED`, and say how.

    The commonest labels give way first, each by merging its weakest regions. Labels are dropped only as a last resort.
    """
    counts = Counter(region.label for region in regions)
    labels = list(counts)
    room = Counter({label: counts[label] for label in labels[:MAX_PAINTED]})
    for _ in range(room.total() - MAX_PAINTED):
        room[max(room, key=room.__getitem__)] -= 1
    fitted, notices = [], []
    for label, places in room.items():
        own = [region for region in regions if region.label == label]
        fitted += own[: places - 1]
        weakest = own[places - 1 :]
        fitted.append(weakest[0] if len(weakest) == 1 else _merge(weakest))
        if len(weakest) > 1:
            notices.append(f"{remarks.regions_of(len(weakest), label)} were merged into one.")
    if dropped := labels[MAX_PAINTED:]:
        notices.append(f"The weakest labels were dropped: {', '.join(dropped)}.")
    if notices:
        notices.append(f"The editor slows past {MAX_PAINTED} painted regions; polygons would keep each one apart.")
    return sorted(fitted, key=lambda region: -region.score), notices


def _merge(regions: Sequence[Region]) -> Region:
    mask = Mask.union(regions[0].mask.shape, (region.mask for region in regions))
    insights = tuple(dict.fromkeys(insight for region in regions for insight in region.insights))
    return Region(regions[0].label, mask, sum(r.score for r in regions) / len(regions), insights=insights)


def _entries(region: Region, value: Value, lines: Sequence[str], config: LabelConfig) -> Result:
    """One entry for a `…Labels` control; for a bare one, a second with the same id carries the label."""
    output = config.outputs[region.label]
    common = {
        "id": region.id,
        "to_name": config.image_name,
        "original_width": region.mask.shape[1],
        "original_height": region.mask.shape[0],
        "image_rotation": 0,
        "score": round(float(region.score), 4),
        **({"meta": remarks.to_meta(lines)} if lines else {}),
    }

    def labelled(control: str, kind: str) -> dict[str, Any]:
        return {**common, "from_name": control, "type": kind, "value": {**value, kind: [output.stored]}}

    if output.labels_control is None:
        return [labelled(output.control, f"{output.tool}labels")]
    bare = {**common, "from_name": output.control, "type": output.tool.value, "value": value}
    return [bare, labelled(output.labels_control, "labels")]
