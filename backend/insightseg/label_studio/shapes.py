"""The `value` of a result and the mask that it stands for. Outlines are in percent of the image's width and height."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from insightseg.label_studio.bitmask import from_bitmask, to_bitmask
from insightseg.label_studio.brush import from_brush, to_brush
from insightseg.label_studio.config import Tool
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.polygons import Vertices, edited_outlines, fill, simple_outlines

Value = dict[str, Any]


def draw(mask: Mask, tool: Tool) -> list[tuple[Value, Mask]]:
    """Values that show a mask with a tool, each with the pixels that it covers. Only polygons can need several."""
    if tool is Tool.BRUSH:
        return [({"format": "rle", "rle": to_brush(mask)}, mask)]
    if tool is Tool.BITMASK:
        return [({"imageDataURL": to_bitmask(mask)}, mask)]
    values = (
        [_polygon(one, mask.shape) for one in simple_outlines(mask)] if tool is Tool.POLYGON else [_rectangle(mask)]
    )
    return [(value, read_mask(value, mask.shape)) for value in values]


def can_redraw(value: Mapping[str, Any]) -> bool:
    """Whether it is a brush, a bitmask or a closed polygon, which can take any shape.

    What the magic wand added is in a draft only as `maskDataURL`, which is not read.
    """
    painted = is_painted(value) and not value.get("maskDataURL")
    return painted or bool(value.get("points") and value.get("closed", True))


def is_painted(value: Mapping[str, Any]) -> bool:
    return any(value.get(key) for key in ("rle", "touches", "imageDataURL"))


def redraw(value: Mapping[str, Any], mask: Mask) -> list[Value]:
    """The shapes that show a changed mask with the tool of a value that `can_redraw`."""
    if value.get("points"):
        return [_polygon(one, mask.shape) for one in edited_outlines(mask, to_pixels(value["points"], mask.shape))]
    return [drawn for drawn, _ in draw(mask, Tool.BITMASK if value.get("imageDataURL") else Tool.BRUSH)]


def has_area(value: Mapping[str, Any]) -> bool:
    return is_rectangle(value) or any(
        value.get(key) for key in ("rle", "imageDataURL", "points", "vertices", "radiusX")
    )


def is_rectangle(value: Mapping[str, Any]) -> bool:
    return "x" in value and "height" in value


def read_mask(value: Mapping[str, Any], shape: Shape) -> Mask:
    """The pixels of a value that `has_area`."""
    if value.get("rle"):
        return from_brush(list(value["rle"]), shape)
    if value.get("imageDataURL"):
        return from_bitmask(value["imageDataURL"], shape)
    if value.get("points"):
        return fill(to_pixels(value["points"], shape), shape)
    if value.get("vertices"):
        corners = [(vertex["x"], vertex["y"]) for vertex in value["vertices"]]
        return fill(to_pixels(corners, shape), shape) if value.get("closed") else Mask.empty(shape)
    origin = to_pixels([(value["x"], value["y"])], shape)
    if is_rectangle(value):
        outline = to_pixels([(value["width"], value["height"])], shape) * [(0, 0), (1, 0), (1, 1), (0, 1)]
        if not value.get("rotation"):
            (left, top), (right, bottom) = (origin + outline).min(axis=0), (origin + outline).max(axis=0)
            return Mask.from_box(shape, (left, top, right, bottom))
    else:
        angles = np.linspace(0, 2 * math.pi, 90)
        outline = to_pixels([(value["radiusX"], value["radiusY"])], shape) * np.c_[np.cos(angles), np.sin(angles)]
    turn = math.radians(value.get("rotation") or 0)  # clockwise, about a rectangle's first corner
    return fill(origin + outline @ [(math.cos(turn), math.sin(turn)), (-math.sin(turn), math.cos(turn))], shape)


def to_pixels(percents: ArrayLike, shape: Shape) -> NDArray[np.float64]:
    """Points x (x, y)."""
    points = np.asarray(percents, np.float64)
    if points.ndim != 2 or points.shape[1] != 2 or not (np.abs(points) <= 1000).all():
        raise ValueError("coordinates must be pairs of percentages")
    return points * (shape[1] / 100, shape[0] / 100)


def to_percents(pixels: ArrayLike, shape: Shape) -> Any:
    return (np.asarray(pixels) * (100 / shape[1], 100 / shape[0])).round(4).tolist()


def _rectangle(mask: Mask) -> Value:
    (x, y), (width, height) = to_percents([(mask.left, mask.top), mask.pixels.shape[::-1]], mask.shape)
    return {"x": x, "y": y, "width": width, "height": height, "rotation": 0}


def _polygon(vertices: Vertices, shape: Shape) -> Value:
    return {"points": to_percents(vertices, shape), "closed": True}
