"""Answering a click or a box with the learned prompt, and with what the first pass sees at that spot."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from insightseg_core.data.clicking import Point
from insightseg_core.data.masks import Box, Mask
from insightseg_core.learning.adapters.model import Adapters
from insightseg_core.learning.pixels.classifier import SURE
from insightseg_core.models.outlines import Outline, Outliner

_REACH = 0.006  # of the image's longer side: a click so near to a thin region means that region
_DOUBT = 0.5  # what the first pass's weight is multiplied by for each click that says that it is wrong


def adapted_mask(
    outliner: Outliner,
    adapters: Adapters,
    label: str,
    box: Box | None,
    points: Sequence[Point],
    first_pass: Callable[[], Sequence[Mask]],
) -> Mask:
    """`first_pass` gives the label's regions in the image. It is called only if they are wanted."""
    use = adapters.use(label)
    learned, lean = (use.boxes, use.box_lean) if box else (use.clicks, use.click_lean)
    outline = outliner.prompted_outline(box, points, adapters.prompt(label) if learned else None)
    if lean:
        outline = with_first_pass(outline, first_pass(), box, points, lean)
    return outline.mask()


def with_first_pass(
    outline: Outline, regions: Sequence[Mask], box: Box | None, points: Sequence[Point], weight: float
) -> Outline:
    """An outline, drawn towards the regions that its prompt points at, if there are any."""
    if box:
        inside = Mask.from_box(outline.shape, box)
        seen = Mask.union(outline.shape, (it for it in regions if 2 * it.overlap(inside) > it.area)) & inside
    else:
        spots = [_spot(outline, x, y) for x, y, wanted in points if wanted]
        nearest = ((max(regions, key=spot.overlap), spot) for spot in spots if regions)
        seen = Mask.union(outline.shape, (region for region, spot in nearest if spot.overlap(region)))
    if not seen:
        return outline
    # A click after the first corrects an answer that leant on the first pass already.
    weight *= _DOUBT ** (len(points) - (box is None))
    return replace(
        outline, logits=outline.logits.clip(-SURE, SURE) + np.where(seen.window(outline.xyxy), weight, -weight)
    )


def _spot(outline: Outline, x: float, y: float) -> Mask:
    reach = max(_REACH * max(outline.shape), 1)
    return Mask.from_box(outline.shape, (x - reach, y - reach, x + reach, y + reach))
