"""COCO instances: reading polygons, run lengths and boxes, and writing predictions."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Annotated, Any, TextIO

import cv2
import numpy as np
from pycocotools import mask as coco_rle
from pydantic import (
    AliasPath,
    BeforeValidator,
    Field,
    StringConstraints,
    field_validator,
)

from insightseg_core.data.limits import check_regions
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import KeyPoint, Prediction, Region
from insightseg_core.errors import InputError
from insightseg_core.formats.checks import check_box_pixels, check_outline, check_placed, check_shape
from insightseg_core.formats.labelled import Truth
from insightseg_core.formats.records import Record, parse

# A table with a gap in a column of ids, as in pandas, writes them all as 1.0, 2.0 and so on.
_Id = Annotated[str, BeforeValidator(lambda id: int(id) if isinstance(id, float) and id.is_integer() else id)]


class _Category(Record):
    id: _Id
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    supercategory: Any = None


class _Unfinished(Record):
    boxes: tuple[tuple[float, float, float, float], ...] = ()
    points: tuple[tuple[float, float], ...] = ()
    labels: tuple[str, ...] = ()


class _Image(Record):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None
    reviewed: Any = None
    unfinished: _Unfinished = _Unfinished()


class _Link(Record):
    image_id: _Id
    category_id: _Id | None = None


class _Annotation(Record):
    category_id: _Id
    segmentation: Any = None
    bbox: list[float] | None = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    box_only: bool | None = None
    attributes: Any = None
    rotation: float | None = Field(default=None, validation_alias=AliasPath("attributes", "rotation"))
    """CVAT's, of a box: degrees clockwise about its centre."""

    @field_validator("rotation", mode="before")
    @classmethod
    def _angle(cls, value: Any) -> Any:
        """A project's own attribute of that name may hold a word."""
        return value if any(map(str.isdigit, str(value))) or isinstance(value, float) else None

    @property
    def is_crowd(self) -> bool:
        """CVAT, which gives every annotation this attribute, sets `iscrowd` to say that a mask is run lengths."""
        from_cvat = isinstance(self.attributes, dict) and "occluded" in self.attributes
        return bool(self.ignore or (self.iscrowd and not from_cvat))


class _File(Record):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Any]
    contributor: Any = Field(default=None, validation_alias=AliasPath("info", "contributor"))


@dataclass(frozen=True)
class CocoImage:
    file_name: str
    shape: Shape | None
    annotations: Sequence[Mapping[str, Any]]
    categories: Mapping[str, str]
    unfinished: _Unfinished
    reviewed: bool | None
    """Whether a person finished the image, which only InsightSeg's own export says."""
    from_label_studio: bool

    def truth(self, shape: Shape) -> Truth:
        """Decode the masks, for the image of `shape` that was found on disk. Crowds become ignored areas."""
        # Label Studio's converter ignores EXIF: it gives a turned photo its stored sides, and scales polygons by them.
        turned = self.from_label_studio and self.shape == shape[::-1]
        stretch = (shape[1] / shape[0], shape[0] / shape[1]) if turned else (1, 1)
        if self.shape and not turned:
            check_shape("the annotations are", self.shape, shape)
        check_regions(len(self.annotations) + len(self.unfinished.boxes), "the image")
        regions: list[Region] = []
        ignored: list[Region] = []
        pixels = 0
        for raw in self.annotations:
            try:
                annotation = parse(_Annotation, raw)
                region = self._region(annotation, shape, stretch)
            except InputError as error:
                raise type(error)(f"annotation {raw.get('id', 'without an id')}: {error}") from error
            check_box_pixels(pixels := pixels + region.mask.pixels.size)
            if region.mask:
                (ignored if annotation.is_crowd else regions).append(region)
        unnamed = reduce(or_, (_from_bbox(box, 0, shape) for box in self.unfinished.boxes), Mask.empty(shape))
        ignored += [Region("", unnamed)] if unnamed else []
        points = tuple(KeyPoint("", x, y) for x, y in self.unfinished.points)
        unasked = {*map(label_key, self.unfinished.labels)} - {label_key(region.label) for region in regions}
        return Truth(tuple(regions), tuple(ignored), points, frozenset(unasked))

    def _region(self, annotation: _Annotation, shape: Shape, stretch: tuple[float, float]) -> Region:
        if (label := self.categories.get(annotation.category_id)) is None:
            raise InputError(f"category {annotation.category_id} is not among the categories")
        if annotation.segmentation and isinstance(annotation.segmentation, dict):
            return Region(label, _from_rle(annotation.segmentation, shape), box_only=bool(annotation.box_only))
        if annotation.segmentation and (polygons := _polygons(annotation.segmentation, shape, stretch)):
            return Region(label, _fill(polygons, shape))
        return Region(label, _from_bbox(annotation.bbox, annotation.rotation or 0, shape), box_only=True)


@dataclass(frozen=True)
class Coco:
    labels: tuple[str, ...]
    images: tuple[CocoImage, ...]
    problems: tuple[str, ...]
    """Annotations that belong to no image, and the images that were left out on their account."""
    unused: frozenset[str]
    """The labels that have no annotation in the whole file."""


def is_results(data: Any) -> bool:
    """The bare list of annotations that detectors write for scoring."""
    first = data[0] if isinstance(data, list) and data else None
    return isinstance(first, dict) and {"image_id", "category_id"} <= first.keys()


def read_coco(data: Any) -> Coco:
    """Read parsed JSON. Masks are decoded and checked later, so that a bad one costs only its own image."""
    if not isinstance(data, dict):
        raise InputError("COCO is an object with images, annotations and categories")
    file = parse(_File, data)
    for what, records in (("image", file.images), ("category", file.categories)):
        if repeated := [key for key, count in Counter(record.id for record in records).items() if count > 1]:
            raise InputError(f"more than one {what} has the id {repeated[0]}")

    by_image: defaultdict[str, list[Any]] = defaultdict(list)
    used = set()
    for index, raw in enumerate(file.annotations):
        link = parse(_Link, raw, f"annotations.{index}")
        by_image[link.image_id].append(raw)
        used.add(link.category_id)

    spellings: dict[str, str] = {}
    parents = {str(c.supercategory) for c in file.categories if c.supercategory != c.name}
    for category in file.categories:
        if category.id in used or category.name not in parents:  # Roboflow lists the project's name as a category
            spellings.setdefault(label_key(category.name), category.name)
    names = {category.id: category.name for category in file.categories}
    drawn = {label_key(name) for key, name in names.items() if key in used}
    images = tuple(
        CocoImage(
            i.file_name,
            (i.height, i.width) if i.height and i.width else None,
            by_image.pop(i.id, ()),
            names,
            i.unfinished,
            i.reviewed if isinstance(i.reviewed, bool) else None,
            file.contributor == "Label Studio",
        )
        for i in file.images
    )
    problems = [f"image {key} has annotations but is not among the images" for key in by_image]
    if problems:  # they may be meant for an image that has none, whose objects would be learned as mistakes
        problems += (f"{i.file_name} is left out, as its annotations may be those" for i in images if not i.annotations)
        images = tuple(image for image in images if image.annotations)
    unused = frozenset(label for key, label in spellings.items() if key not in drawn)
    return Coco(tuple(spellings.values()), images, tuple(problems), unused)


def write_coco(
    file: TextIO,
    labels: Sequence[str],
    results: Callable[[], Iterable[tuple[str, Prediction]]],
    insights: Mapping[str, str],
    finished: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Stream (file name, prediction) pairs, which `results` yields anew on each call, as COCO with RLE masks.

    Beyond COCO's own fields, an image has its `score` and what memory `suppressed`, an annotation names its
    `insights`, and a top-level list gives their sentences. Labels that are `finished` have none of these; it holds
    the further fields of each image, by name.
    """

    def images() -> Iterator[dict[str, Any]]:
        for image_id, (name, prediction) in enumerate(results(), 1):
            height, width = prediction.shape
            suppressed = [
                {"category_id": labels.index(s.label) + 1, "bbox": _xywh(s.xyxy), "insights": s.insights}
                | ({"rule": s.rule} if s.rule else {})
                for s in prediction.suppressed
            ]
            more = finished[name] if finished else {"score": prediction.score, "suppressed": suppressed}
            yield {"id": image_id, "file_name": name, "width": width, "height": height, **more}

    def annotations() -> Iterator[dict[str, Any]]:
        regions = ((image_id, r) for image_id, (_, prediction) in enumerate(results(), 1) for r in prediction.regions)
        for annotation_id, (image_id, region) in enumerate(regions, 1):
            yield {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": labels.index(region.label) + 1,
                "segmentation": region.mask.to_rle(),
                "area": region.mask.area,
                "bbox": _xywh(region.mask.xyxy),
                "iscrowd": 0,
                **({"box_only": True} if region.box_only else {}),
                **({} if finished else {"score": region.score, "insights": region.insights}),
            }

    sections = {
        "categories": ({"id": index, "name": label} for index, label in enumerate(labels, 1)),
        **({} if finished else {"insights": ({"id": key, "text": text} for key, text in insights.items())}),
        "images": images(),
        "annotations": annotations(),
    }
    info = {"description": f"{'Exported' if finished else 'Pre-labelled'} by InsightSeg", "contributor": "InsightSeg"}
    file.write(f'{{"info": {json.dumps(info)},\n"licenses": []')
    for name, items in sections.items():
        file.write(f',\n"{name}": ')
        write_array(file, items)
    file.write("}\n")


def unfinished_field(areas: Sequence[Region], points: Sequence[KeyPoint], labels: Sequence[str]) -> dict[str, Any]:
    """An image's marks that are no regions, and the labels that were not on offer. Neither is an absence."""
    marks = {"boxes": [_xywh(area.mask.xyxy) for area in areas], "points": [(point.x, point.y) for point in points]}
    return {"unfinished": {**marks, "labels": labels}} if areas or points or labels else {}


def write_array(file: TextIO, items: Iterable[Any]) -> None:
    """A JSON array with an item on each line, never held whole."""
    file.write("[")
    for index, item in enumerate(items):
        file.write(f"{',' if index else ''}\n{json.dumps(item)}")
    file.write("\n]")


def _xywh(xyxy: Sequence[float]) -> list[float]:
    return [round(value, 2) for value in (xyxy[0], xyxy[1], xyxy[2] - xyxy[0], xyxy[3] - xyxy[1])]


def _from_rle(rle: Mapping[str, Any], shape: Shape) -> Mask:
    try:
        height, width = (int(side) for side in rle["size"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError("its run lengths need a size of [height, width]") from None
    check_shape("its mask is", (height, width), shape)
    return Mask.from_rle(rle)


def _polygons(segmentation: Any, shape: Shape, stretch: tuple[float, float] = (1, 1)) -> list[list[float]]:
    """The polygons that have an area, checked here because pycocotools trusts them with memory."""
    try:
        rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
        polygons = [points * stretch for ring in rings if len(points := np.array(ring, float).reshape(-1, 2)) > 2]
    except (TypeError, ValueError, OverflowError):
        raise InputError("a segmentation is run lengths, or lists of x and y in turn") from None
    size = np.array(shape[::-1])
    for points in polygons:
        if not ((points >= -size) & (points <= 2 * size)).all():
            raise InputError("a polygon has a point that is far outside the image, or not a number")
    check_outline(polygons)
    if polygons:
        corners = np.concatenate(polygons)
        check_placed([*corners.min(axis=0), *corners.max(axis=0)], shape, "COCO")
    return [points.ravel().tolist() for points in polygons]


def _fill(polygons: list[list[float]], shape: Shape) -> Mask:
    merged = coco_rle.merge(coco_rle.frPyObjects(polygons, *shape))
    return Mask.from_rle({"size": shape, "counts": merged["counts"].decode()})


def _from_bbox(bbox: Sequence[float] | None, rotation: float, shape: Shape) -> Mask:
    if not bbox or len(bbox) != 4 or min(bbox[2:]) < 0:
        raise InputError("it needs a segmentation, or a bbox of [x, y, width, height]")
    left, top, width, height = bbox
    if rotation:
        corners = cv2.boxPoints(((left + width / 2, top + height / 2), (width, height), rotation))
        return _fill(_polygons([corners.tolist()], shape), shape)
    xyxy = left, top, min(left + width, shape[1]), min(top + height, shape[0])
    check_placed(xyxy, shape, "COCO")
    return Mask.from_box(shape, xyxy)
