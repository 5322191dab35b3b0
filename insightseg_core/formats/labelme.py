"""LabelMe: a JSON file for each image. Shapes cover the pixels that LabelMe's own converters give them."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Field, StringConstraints

from insightseg_core.data.images import open_image
from insightseg_core.data.limits import check_regions
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.regions import KeyPoint, Region
from insightseg_core.errors import InputError
from insightseg_core.formats.checks import check_outline, check_placed, check_shape, within_limits
from insightseg_core.formats.labelled import Truth
from insightseg_core.formats.records import Record, parse
from insightseg_core.formats.text_files import read_json

_IGNORE, _BACKGROUND = "__ignore__", "_background_"
_LINE_WIDTH = 10  # pixels
_BOXES = ("rectangle", "oriented_rectangle", "rotation")
_POINTS = ("point", "points")
_LEAST_POINTS = {"polygon": 3, **dict.fromkeys((*_BOXES, "circle", "line", "linestrip", "mask"), 2)}


class _Shape(Record):
    label: Annotated[str, StringConstraints(strip_whitespace=True)]
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: str | None = None
    group_id: str | None = None
    mask: str | None = None


class LabelMeFile(Record):
    shapes: list[_Shape]
    image_path: str | None = Field(default=None, alias="imagePath")
    height: int | None = Field(default=None, alias="imageHeight")
    width: int | None = Field(default=None, alias="imageWidth")

    @property
    def image_name(self) -> str:
        return PureWindowsPath(self.image_path or "").name

    @property
    def labels(self) -> list[str]:
        """Those that have a region."""
        labels = (shape.label for shape in self.shapes if shape.shape_type not in _POINTS)
        return [label for label in labels if label not in ("", _IGNORE, _BACKGROUND)]


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document and bool({"imagePath", "imageData"} & document.keys())


def read_labelme(path: Path) -> LabelMeFile:
    document = read_json(path)
    if isinstance(document, dict) and isinstance(document.get("shapes"), list):
        check_regions(len(document["shapes"]), str(path))
    try:
        return parse(LabelMeFile, document)
    except InputError as error:
        raise InputError(f"{path} is not a LabelMe file: {error}") from error


def labelme_truth(path: Path, size: Shape) -> Truth:
    """Shapes with one label and `group_id` are one region. `_background_` cuts into the shapes before it."""
    file = read_labelme(path)
    if file.height and file.width:
        check_shape("the shapes are", (file.height, file.width), size)
    points = [KeyPoint(it.label, *point) for it in file.shapes if it.shape_type in _POINTS for point in it.points]
    areas = {number: it for number, it in enumerate(file.shapes, 1) if it.shape_type not in _POINTS}
    groups: dict[tuple[str, str | int], Region] = {}
    masks = within_limits(_numbered_mask(number, shape, size) for number, shape in areas.items())
    for (number, shape), mask in zip(areas.items(), masks, strict=True):
        if shape.label == _BACKGROUND:
            groups = {key: Region(it.label, it.mask - mask, box_only=it.box_only) for key, it in groups.items()}
            continue
        key = shape.label, shape.group_id or number
        label, box_only = "" if shape.label == _IGNORE else shape.label, shape.shape_type in _BOXES
        if (other := groups.get(key)) is None or (other.box_only and not box_only):  # a box beside its outline
            groups[key] = Region(label, mask, box_only=box_only)
        elif box_only == other.box_only:
            groups[key] = Region(label, other.mask | mask, box_only=box_only)
    regions = [region for region in groups.values() if region.mask]
    inside = tuple(point for point in points if 0 <= point.x < size[1] and 0 <= point.y < size[0])
    return Truth(tuple(it for it in regions if it.label), tuple(it for it in regions if not it.label), inside)


def _numbered_mask(number: int, shape: _Shape, size: Shape) -> Mask:
    try:
        return _mask(shape, size)
    except InputError as error:
        raise type(error)(f"shape {number}: {error}") from error


def _mask(shape: _Shape, size: Shape) -> Mask:
    kind, points = shape.shape_type or "polygon", np.array(shape.points)
    if kind not in _LEAST_POINTS:
        raise InputError(f"its type {kind} is not one of {', '.join((*_LEAST_POINTS, *_POINTS))}")
    if len(points) < _LEAST_POINTS[kind]:
        raise InputError(f"a {kind} needs at least {_LEAST_POINTS[kind]} points")
    if (np.abs(points) > 3 * max(size)).any():
        raise InputError("it has a point that is far outside the image")
    check_outline([points])
    if kind == "circle":
        points = points[0] + math.dist(points[0], points[1]) * np.array([[-1], [1]])
    low, high = points.min(axis=0), points.max(axis=0)
    check_placed([*low, *high], size, "LabelMe")
    left, top = np.floor(low - _LINE_WIDTH).clip(0).astype(int).tolist()
    right, bottom = np.ceil(high + _LINE_WIDTH).clip(0, size[::-1]).astype(int).tolist()
    canvas = Image.new("L", (right - left, bottom - top))
    pen, own = ImageDraw.Draw(canvas), (points - (left, top)).ravel().tolist()
    box: Sequence[float] = [*(low - (left, top)), *(high - (left, top))]
    if kind == "mask":
        canvas.paste(_bitmap(shape.mask), (int(low[0]) - left, int(low[1]) - top))
    elif kind == "circle":
        pen.ellipse(box, fill=1, outline=1)
    elif kind in ("line", "linestrip"):
        pen.line(own, fill=1, width=_LINE_WIDTH)
    elif len(points) == 2:
        pen.rectangle(box, fill=1, outline=1)
    else:
        pen.polygon(own, fill=1, outline=1)
    return Mask.from_crop(size, top, left, np.asarray(canvas))


def _bitmap(text: str | None) -> Image.Image:
    try:
        content = base64.b64decode(text or "")
    except ValueError as error:
        raise InputError(f"its mask is not base64: {error}") from error
    with open_image(content, "its mask") as image:
        return image.convert("L")
