"""Fitting a crowd into the editor, and the record of the regions for which it had no room.

The record is kept in the `meta` of the regions that are shown, which the editor hands back. So it is in every
annotation and export that started from the prediction, which tells their readers that nobody turned those down.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from insightseg.label_studio.shapes import to_percents, to_pixels
from insightseg_core.data.limits import MAX_REGIONS
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.regions import Region

MAX_PAINTED = 24
"""Brush and bitmask regions in a prediction. Each is a canvas of the image's size, and the editor stalls near 30."""

MAX_OUTLINED = 300
"""Polygons and rectangles in a prediction."""

_KEY = "insightseg_not_shown"


def split_painted(regions: Sequence[Region], room: int, movable: Collection[str]) -> tuple[list[Region], list[Region]]:
    """Of regions, best first, those that are painted and the others.

    The `movable` labels give way first, since polygons can show them; then the commonest, from their weakest regions.
    """
    places = Counter(region.label for region in regions)
    for _ in range(len(regions) - max(room, 0)):
        places[max(reversed(+places), key=lambda label: (label in movable, places[label]))] -= 1
    painted: list[Region] = []
    others: list[Region] = []
    for region in regions:
        places[region.label] -= 1
        (painted if places[region.label] >= 0 else others).append(region)
    return painted, others


def to_record(regions: Sequence[Region]) -> dict[str, Any]:
    """Keys for a region's `meta`: each label's boxes, as two corners in percent."""
    boxes: dict[str, list[Any]] = {}
    for region in regions[:MAX_REGIONS]:
        left, top, right, bottom = region.mask.xyxy
        boxes.setdefault(region.label, []).append(to_percents([(left, top), (right, bottom)], region.mask.shape))
    return {_KEY: boxes} if boxes else {}


def has_record(result: Sequence[Mapping[str, Any]]) -> bool:
    return any(_KEY in (entry.get("meta") or {}) for entry in result)


def not_shown(result: Sequence[Mapping[str, Any]], shape: Shape) -> list[Region]:
    """The filled boxes that a result's records name, once each."""
    records = ((entry.get("meta") or {}).get(_KEY, {}) for entry in result)
    boxes = dict.fromkeys(
        (str(label), tuple(a), tuple(b)) for record in records for label, own in record.items() for a, b in own
    )
    regions = []
    for label, first, second in list(boxes)[:MAX_REGIONS]:
        (left, top), (right, bottom) = to_pixels([first, second], shape).tolist()
        regions.append(Region(label, Mask.from_box(shape, (left, top, right, bottom))))
    return regions
