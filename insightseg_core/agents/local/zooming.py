"""Answering a click or a box: from the whole image, or on a large one of small objects from the tile around it."""

from collections.abc import Callable, Sequence

from insightseg_core.data.clicking import Point
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.tiles import Tile, extent_of, tiles_across, tiles_of

Points = Sequence[Point]
Answer = Callable[[Picture, Box | None, Points], Mask]
"""Answers a prompt on a picture, all in its working pixels."""


def answer_prompt(segment: Answer, picture: Picture, box: Box | None, points: Points, across: int = 1) -> Mask:
    """Prompt and mask are in the picture's full size. `across` is the tiling that memory advises.

    Without that advice the object's own size decides: the box's, or that of a first answer from the whole image.
    """

    def ask(tile: Tile) -> Mask:
        own = _scaled(picture, tile.whole, box, points)
        inside = [(*tile.take_point(x, y), wanted) for x, y, wanted in own[1]]
        return tile.place(segment(tile.picture, own[0] and tile.take_box(own[0]), inside))

    (whole,), first = tiles_of(picture, 1), None
    if across == 1 and box:
        across = tiles_across(picture, max(box[2] - box[0], box[3] - box[1]) / max(picture.shape))
    elif across == 1 and (first := ask(whole)):
        across = tiles_across(picture, extent_of(first))
    if across > 1:
        detailed = picture.in_detail()
        span = _span(*_scaled(picture, detailed, box, points))
        for tile in tiles_of(
            detailed, across
        ):  # those of the first pass, so that a tile is encoded once for all clicks
            if tile.owns(span) and not tile.cuts(span) and (mask := ask(tile)) and not tile.cuts(mask.xyxy):
                return mask.resized(picture.shape)
    return (ask(whole) if first is None else first).resized(picture.shape)


def _scaled(picture: Picture, seen: Picture, box: Box | None, points: Points) -> tuple[Box | None, Points]:
    sy, sx = (working / full for working, full in zip(seen.working_shape, picture.shape, strict=True))
    box = box and (box[0] * sx, box[1] * sy, box[2] * sx, box[3] * sy)
    return box, [(x * sx, y * sy, inside) for x, y, inside in points]


def _span(box: Box | None, points: Points) -> Box:
    """The box around a whole prompt."""
    xs, ys = zip(*((box[:2], box[2:]) if box else ()), *(point[:2] for point in points), strict=True)
    return min(xs), min(ys), max(xs), max(ys)
