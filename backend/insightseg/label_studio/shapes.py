"""The `value` of a result and the mask that it stands for. Outlines are in percent of the image's width and height."""

import math
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from insightseg.label_studio.bitmask import from_bitmask, to_bitmask
from insightseg.label_studio.brush import from_brush, to_brush
from insightseg.label_studio.config import Tool
from insightseg_core.data.masks import Mask, Shape

Value = dict[str, Any]

_TOLERANCE = 0.004  # of a piece's diagonal: few enough corners to drag by hand
_LEAST_PIECE = 0.03  # of the largest piece: specks are not worth a polygon each
_SUBPIXEL_BITS = 4


def draw(mask: Mask, tool: Tool) -> list[tuple[Value, Mask]]:
    """Values that show a mask with a tool, each with the pixels that it covers. Only polygons can need several."""
    if tool is Tool.BRUSH:
        return [({"format": "rle", "rle": to_brush(mask)}, mask)]
    if tool is Tool.BITMASK:
        return [({"imageDataURL": to_bitmask(mask)}, mask)]
    values = _polygons(mask) if tool is Tool.POLYGON else [_rectangle(mask)]
    return [(value, read_mask(value, mask.shape)) for value in values]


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
        return _fill(to_pixels(value["points"], shape), shape)
    if value.get("vertices"):
        corners = [(vertex["x"], vertex["y"]) for vertex in value["vertices"]]
        return _fill(to_pixels(corners, shape), shape) if value.get("closed") else Mask.empty(shape)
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
    return _fill(origin + outline @ [(math.cos(turn), math.sin(turn)), (-math.sin(turn), math.cos(turn))], shape)


def to_pixels(percents: ArrayLike, shape: Shape) -> NDArray[np.float64]:
    """Points x (x, y)."""
    points = np.asarray(percents, np.float64)
    if points.ndim != 2 or points.shape[1] != 2 or not (np.abs(points) <= 1000).all():
        raise ValueError("coordinates must be pairs of percentages")
    return points * (shape[1] / 100, shape[0] / 100)


def _to_percents(pixels: ArrayLike, shape: Shape) -> Any:
    return (np.asarray(pixels) * (100 / shape[1], 100 / shape[0])).round(4).tolist()


def _rectangle(mask: Mask) -> Value:
    (x, y), (width, height) = _to_percents([(mask.left, mask.top), mask.pixels.shape[::-1]], mask.shape)
    return {"x": x, "y": y, "width": width, "height": height, "rotation": 0}


def _polygons(mask: Mask) -> list[Value]:
    """An outline for each piece, largest first. A polygon has no holes."""
    pixels, corner = mask.pixels.view(np.uint8), (mask.left, mask.top)
    contours, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=corner)
    pieces = sorted(contours, key=cv2.contourArea, reverse=True)
    least = _LEAST_PIECE * cv2.contourArea(pieces[0])
    values = []
    for contour in [pieces[0], *(piece for piece in pieces[1:] if cv2.contourArea(piece) > least)]:
        x, y, width, height = cv2.boundingRect(contour)
        tolerance = max(0.8, _TOLERANCE * math.hypot(width, height))
        corners = cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0] + 0.5
        if len(corners) < 3:
            corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (width - 0.2, height - 0.2) + (x + 0.1, y + 0.1)
        values.append({"points": _to_percents(corners, mask.shape), "closed": True})
    return values


def _fill(corners: NDArray[np.float64], shape: Shape) -> Mask:
    limit = (shape[1], shape[0])
    left, top = np.floor(corners.min(axis=0)).clip(0, limit).astype(int).tolist()
    right, bottom = np.ceil(corners.max(axis=0)).clip(0, limit).astype(int).tolist()
    canvas = np.zeros((bottom - top, right - left), np.uint8)
    if len(corners) < 3 or not canvas.size:
        return Mask.empty(shape)
    fixed = ((corners - (left + 0.5, top + 0.5)) * (1 << _SUBPIXEL_BITS)).round().astype(np.int32)
    cv2.fillPoly(canvas, [fixed], 1, shift=_SUBPIXEL_BITS)
    return Mask.from_crop(shape, top, left, canvas)
