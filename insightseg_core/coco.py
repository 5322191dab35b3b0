"""COCO instances: reading polygons, run lengths and boxes, and writing predictions."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TextIO, TypeVar

import numpy as np
from pycocotools import mask as coco_rle
from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError

from insightseg_core.errors import InputError, LimitError
from insightseg_core.guidelines import label_key
from insightseg_core.labelled import Truth
from insightseg_core.limits import check_regions
from insightseg_core.masks import Mask, Shape
from insightseg_core.regions import Prediction, Region

SIGNATURE = '{"info": {"description": "Pre-labelled by InsightSeg"},\n"licenses"'
"""How `write_coco` starts. Any other program that saves the file lays it out otherwise."""
MAX_OUTLINE = 5_000_000  # pixels along the polygons of one region; rasterising costs about 100 bytes for each
MAX_BOX_PIXELS = 2 * 10**9  # in the boxes of one image's regions together, each of which costs a byte


# A table with a gap in a column of ids, as in pandas, writes them all as 1.0, 2.0 and so on.
_Id = Annotated[str, BeforeValidator(lambda id: int(id) if isinstance(id, float) and id.is_integer() else id)]


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


class _Category(_Record):
    id: _Id
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    supercategory: Any = None


class _Image(_Record):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Link(_Record):
    image_id: _Id
    category_id: _Id | None = None


class _Annotation(_Record):
    category_id: _Id
    segmentation: Any = None
    bbox: list[float] | None = None
    iscrowd: bool | None = None
    attributes: Any = None

    @property
    def is_crowd(self) -> bool:
        """CVAT, which gives every annotation this attribute, sets `iscrowd` to say that a mask is run lengths."""
        from_cvat = isinstance(self.attributes, dict) and "occluded" in self.attributes
        return bool(self.iscrowd) and not from_cvat


class _File(_Record):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Any]


_R = TypeVar("_R", bound=_Record)


@dataclass(frozen=True)
class CocoImage:
    file_name: str
    shape: Shape | None
    annotations: Sequence[Mapping[str, Any]]
    categories: Mapping[str, str]

    def truth(self, shape: Shape) -> Truth:
        """Decode the masks, for the image of `shape` that was found on disk. Crowds become ignored areas."""
        if self.shape:
            _check_shape("the annotations are", self.shape, shape)
        check_regions(len(self.annotations), "the image")
        regions: list[Region] = []
        ignored: list[Region] = []
        pixels = 0
        for raw in self.annotations:
            try:
                annotation = _parse(_Annotation, raw)
                region = self._region(annotation, shape)
            except InputError as error:
                raise type(error)(f"annotation {raw.get('id', 'without an id')}: {error}") from error
            pixels += region.mask.pixels.size
            if pixels > MAX_BOX_PIXELS:
                raise LimitError(f"the regions' boxes cover more than {MAX_BOX_PIXELS // 10**6} megapixels together")
            if region.mask:
                (ignored if annotation.is_crowd else regions).append(region)
        return Truth(tuple(regions), tuple(ignored))

    def _region(self, annotation: _Annotation, shape: Shape) -> Region:
        if (label := self.categories.get(annotation.category_id)) is None:
            raise InputError(f"category {annotation.category_id} is not among the categories")
        if annotation.segmentation and isinstance(annotation.segmentation, dict):
            return Region(label, _from_rle(annotation.segmentation, shape))
        if annotation.segmentation and (polygons := _polygons(annotation.segmentation, shape)):
            merged = coco_rle.merge(coco_rle.frPyObjects(polygons, *shape))
            return Region(label, Mask.from_rle({"size": shape, "counts": merged["counts"].decode()}))
        return Region(label, _from_bbox(annotation.bbox, shape), box_only=True)


@dataclass(frozen=True)
class Coco:
    labels: tuple[str, ...]
    images: tuple[CocoImage, ...]
    problems: tuple[str, ...]
    """Annotations that belong to no image, and the images that were left out on their account."""


def is_results(data: Any) -> bool:
    """The bare list of annotations that detectors write for scoring."""
    first = data[0] if isinstance(data, list) and data else None
    return isinstance(first, dict) and {"image_id", "category_id"} <= first.keys()


def read_coco(data: Any) -> Coco:
    """Read parsed JSON. Masks are decoded and checked later, so that a bad one costs only its own image."""
    if not isinstance(data, dict):
        raise InputError("COCO is an object with images, annotations and categories")
    file = _parse(_File, data)
    for what, records in (("image", file.images), ("category", file.categories)):
        if repeated := [key for key, count in Counter(record.id for record in records).items() if count > 1]:
            raise InputError(f"more than one {what} has the id {repeated[0]}")

    by_image: defaultdict[str, list[Any]] = defaultdict(list)
    used = set()
    for index, raw in enumerate(file.annotations):
        link = _parse(_Link, raw, f"annotations.{index}")
        by_image[link.image_id].append(raw)
        used.add(link.category_id)

    spellings: dict[str, str] = {}
    parents = {str(c.supercategory) for c in file.categories if c.supercategory != c.name}
    for category in file.categories:
        if category.id in used or category.name not in parents:  # Roboflow lists the project's name as a category
            spellings.setdefault(label_key(category.name), category.name)
    names = {category.id: category.name for category in file.categories}
    images = tuple(
        CocoImage(i.file_name, (i.height, i.width) if i.height and i.width else None, by_image.pop(i.id, ()), names)
        for i in file.images
    )
    problems = [f"image {key} has annotations but is not among the images" for key in by_image]
    if problems:  # they may be meant for an image that has none, whose objects would be learned as mistakes
        problems += (f"{i.file_name} is left out, as its annotations may be those" for i in images if not i.annotations)
        images = tuple(image for image in images if image.annotations)
    return Coco(tuple(spellings.values()), images, tuple(problems))


def write_coco(
    file: TextIO,
    labels: Sequence[str],
    results: Callable[[], Iterable[tuple[str, Prediction]]],
    insights: Mapping[str, str],
) -> None:
    """Stream (file name, prediction) pairs, which `results` yields anew on each call, as COCO with RLE masks.

    Beyond COCO's own fields, an image has its `score` and what memory `suppressed`, an annotation names its
    `insights`, and a top-level list gives their sentences.
    """

    def images() -> Iterator[dict[str, Any]]:
        for image_id, (name, prediction) in enumerate(results(), 1):
            height, width = prediction.shape
            suppressed = [
                {"category_id": labels.index(s.label) + 1, "bbox": _xywh(s.xyxy), "insights": s.insights}
                for s in prediction.suppressed
            ]
            size = {"width": width, "height": height}
            yield {"id": image_id, "file_name": name, **size, "score": prediction.score, "suppressed": suppressed}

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
                "score": region.score,
                "insights": region.insights,
            }

    sections = {
        "categories": ({"id": index, "name": label} for index, label in enumerate(labels, 1)),
        "insights": ({"id": key, "text": text} for key, text in insights.items()),
        "images": images(),
        "annotations": annotations(),
    }
    file.write(f"{SIGNATURE}: []")
    for name, items in sections.items():
        file.write(f',\n"{name}": ')
        write_array(file, items)
    file.write("}\n")


def write_array(file: TextIO, items: Iterable[Any]) -> None:
    """A JSON array with an item on each line, never held whole."""
    file.write("[")
    for index, item in enumerate(items):
        file.write(f"{',' if index else ''}\n{json.dumps(item)}")
    file.write("\n]")


def _xywh(xyxy: Sequence[float]) -> list[float]:
    return [round(value, 2) for value in (xyxy[0], xyxy[1], xyxy[2] - xyxy[0], xyxy[3] - xyxy[1])]


def _parse(model: type[_R], data: Any, *where: str) -> _R:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        cause = "Should be an object" if problem["type"] == "model_type" else problem["msg"]
        raise InputError(f"{'.'.join(map(str, (*where, *problem['loc'])))}: {cause}") from None


def _check_shape(what: str, claimed: Shape, shape: Shape) -> None:
    if claimed != shape:
        turned = (
            "; labels must be drawn on the image as its EXIF orientation shows it" if claimed == shape[::-1] else ""
        )
        raise InputError(f"{what} for {claimed[1]}x{claimed[0]} pixels, but the image is {shape[1]}x{shape[0]}{turned}")


def _from_rle(rle: Mapping[str, Any], shape: Shape) -> Mask:
    try:
        height, width = (int(side) for side in rle["size"])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError("its run lengths need a size of [height, width]") from None
    _check_shape("its mask is", (height, width), shape)
    return Mask.from_rle(rle)


def _polygons(segmentation: Any, shape: Shape) -> list[list[float]]:
    """The polygons that have an area, checked here because pycocotools trusts them with memory."""
    try:
        rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
        polygons = [points for ring in rings if len(points := np.array(ring, float).reshape(-1, 2)) > 2]
    except (TypeError, ValueError, OverflowError):
        raise InputError("a segmentation is run lengths, or lists of x and y in turn") from None
    size = np.array(shape[::-1])
    for points in polygons:
        if not ((points >= -size) & (points <= 2 * size)).all():
            raise InputError("a polygon has a point that is far outside the image, or not a number")
    if sum(np.abs(points - np.roll(points, 1, axis=0)).max(axis=1).sum() for points in polygons) > MAX_OUTLINE:
        raise LimitError(f"its outline is longer than {MAX_OUTLINE:,} pixels")
    if polygons:
        corners = np.concatenate(polygons)
        _check_placed([*corners.min(axis=0), *corners.max(axis=0)], shape)
    return [points.ravel().tolist() for points in polygons]


def _from_bbox(bbox: list[float] | None, shape: Shape) -> Mask:
    if not bbox or len(bbox) != 4 or min(bbox[2:]) < 0:
        raise InputError("it needs a segmentation, or a bbox of [x, y, width, height]")
    left, top, width, height = bbox
    xyxy = left, top, min(left + width, shape[1]), min(top + height, shape[0])
    _check_placed(xyxy, shape)
    return Mask.from_box(shape, xyxy)


def _check_placed(xyxy: Sequence[float], shape: Shape) -> None:
    """Such a region would vanish, and its object be learned as background."""
    left, top, right, bottom = xyxy
    if left > shape[1] or top > shape[0] or right < 0 or bottom < 0:
        raise InputError(f"it lies outside the image of {shape[1]}x{shape[0]} pixels")
    if min(left, top) >= 0 and 0 < max(right, bottom) <= 1 and right > left and bottom > top:
        raise InputError("its coordinates are fractions of the image; COCO's are pixels")
