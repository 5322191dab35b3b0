"""Writing a prediction as the result that a project's config calls for."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from insightseg.label_studio import remarks
from insightseg.label_studio.config import PAINTED, REPORT_TAG, LabelConfig, Output, Tool
from insightseg.label_studio.crowds import MAX_OUTLINED, MAX_PAINTED, split_painted, to_record
from insightseg.label_studio.shapes import Value, draw
from insightseg_core.data.regions import Prediction, Region

Result = list[dict[str, Any]]

_RECORD_COPIES = MAX_PAINTED  # regions that carry the record of a crowd; it is lost only if all of them are deleted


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
    *,
    painted_room: int = MAX_PAINTED,
) -> Encoded:
    """Regions get the ids `<id_prefix>-<n>`. `sentences` gives the words for each insight's id.

    `unknown` are the labels that have yet to be taught. Regions past `painted_room` become polygons where the config
    allows, and are otherwise left out.
    """
    sentences = sentences or {}
    regions = sorted((r for r in prediction.regions if r.mask and r.label in config.outputs), key=lambda r: -r.score)
    to_paint = [r for r in regions if config.outputs[r.label].tool in PAINTED]
    painted, crowd = split_painted(to_paint, painted_room, config.overflow)
    outlines = _draw_all([r for r in regions if config.outputs[r.label].tool not in PAINTED], config.outputs)
    outlines += _draw_all([r for r in crowd if r.label in config.overflow], config.overflow)
    unpainted = [region for region in crowd if region.label not in config.overflow]
    dropped = [region for *_, region in outlines[MAX_OUTLINED:]]
    report = [
        *_say_not_shown(unpainted, f"{MAX_PAINTED} painted regions. A PolygonLabels control would show them"),
        *_say_not_shown(dropped, f"{MAX_OUTLINED} polygons and rectangles"),
        *remarks.left_out(prediction.suppressed, sentences),
        *remarks.to_draw(unknown),
    ]

    result: Result = []
    shown: list[Region] = []
    record = to_record([*unpainted, *dropped])
    for index, (value, output, region) in enumerate([*_draw_all(painted, config.outputs), *outlines[:MAX_OUTLINED]]):
        lines = remarks.shaped_by(region.insights, sentences)
        if index == 0 and not config.has_report:
            lines += report
        meta = (remarks.to_meta(lines) if lines else {}) | (record if index < _RECORD_COPIES else {})
        shown.append(replace(region, id=f"{id_prefix}-{index}"))
        result += _entries(shown[-1], value, meta, output, config)
    if report and config.has_report:
        names = {"from_name": REPORT_TAG, "to_name": config.image_name}
        result.append({"id": f"{id_prefix}-{len(shown)}", **names, "type": "textarea", "value": {"text": report}})
    return Encoded(result, replace(prediction, regions=tuple(shown)))


def _draw_all(regions: Sequence[Region], outputs: Mapping[str, Output]) -> list[tuple[Value, Output, Region]]:
    return [
        (value, output, replace(region, mask=mask, box_only=output.tool is Tool.RECTANGLE))
        for region in regions
        for output in [outputs[region.label]]
        for value, mask in draw(region.mask, output.tool)
    ]


def _say_not_shown(regions: Sequence[Region], limit: str) -> list[str]:
    counts = Counter(region.label for region in regions)
    named = ", ".join(remarks.regions_of(count, label) for label, count in counts.most_common())
    return [f"Found but not shown: {named}. The editor slows past {limit}."] if regions else []


def _entries(region: Region, value: Value, meta: Mapping[str, Any], output: Output, config: LabelConfig) -> Result:
    """One entry for a `…Labels` control; for a bare one, a second with the same id carries the label."""
    common = {
        "id": region.id,
        "to_name": config.image_name,
        "original_width": region.mask.shape[1],
        "original_height": region.mask.shape[0],
        "image_rotation": 0,
        "score": round(float(region.score), 4),
        **({"meta": meta} if meta else {}),
    }

    def labelled(control: str, kind: str) -> dict[str, Any]:
        return {**common, "from_name": control, "type": kind, "value": {**value, kind: [output.stored]}}

    if output.labels_control is None:
        return [labelled(output.control, f"{output.tool}labels")]
    bare = {**common, "from_name": output.control, "type": output.tool.value, "value": value}
    return [bare, labelled(output.labels_control, "labels")]
