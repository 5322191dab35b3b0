"""YOLO segmentation: a line for each region, with its class and a polygon in fractions of the image's sides."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.images import SUFFIXES
from insightseg_core.data.limits import check_regions
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.regions import Region
from insightseg_core.errors import InputError
from insightseg_core.formats.bridged import exact_outline, fill_bridged
from insightseg_core.formats.checks import check_outline, within_limits
from insightseg_core.formats.labelled import Truth
from insightseg_core.formats.pairing import absolute, files_below
from insightseg_core.formats.text_files import read_text

MAX_YOLO_BYTES = 2**26  # of one image's file
SPLITS = ("train", "val", "valid", "validation", "test")
_MARGIN = 0.25  # of a side, by which a point may lie outside the image


@dataclass(frozen=True)
class YoloLine:
    number: int
    """Of its class."""
    points: NDArray[np.float64]
    """Points x (x, y), as fractions. A box has two: its corners."""


def write_yolo(regions: Sequence[Region], labels: Sequence[str]) -> bytes:
    """Polygons that `yolo_truth` turns into the same pixels."""
    lines = []
    for region in regions:
        points = exact_outline(region.mask) / region.mask.shape[::-1]
        lines.append(f"{labels.index(region.label)} {' '.join(f'{value:.6f}' for value in points.ravel())}\n")
    return "".join(lines).encode()


def read_yolo(path: Path) -> list[YoloLine]:
    rows = [(at, line) for at, line in enumerate(read_text(path, MAX_YOLO_BYTES).splitlines(), 1) if line.strip()]
    check_regions(len(rows), str(path))
    lines = []
    for at, row in rows:
        try:
            lines.append(_parse(row))
        except InputError as error:
            raise InputError(f"{path}, line {at}: {error}") from error
    return lines


def yolo_truth(path: Path, names: Mapping[int, str], shape: Shape) -> Truth:
    lines = read_yolo(path)
    masks = within_limits(_mask(line.points * shape[::-1], shape) for line in lines)
    regions = (
        Region(names[it.number], mask, box_only=len(it.points) == 2) for it, mask in zip(lines, masks, strict=True)
    )
    return Truth(tuple(region for region in regions if region.mask))


def label_file_of(image: Path) -> Path:
    """Where Ultralytics looks: the last folder named `images` becomes `labels`."""
    folders = list(absolute(image).parent.parts)
    if "images" in folders:
        folders[-1 - folders[::-1].index("images")] = "labels"
    return Path(*folders, f"{image.stem}.txt")


def split_files(path: Path, config: Mapping[str, Any]) -> list[Path]:
    """The label files of the splits in a `data.yaml`. Its `path` often names another machine's folder."""
    roots = (path.parent / str(config.get("path", "")), path.parent)
    splits = (config.get(split) or [] for split in SPLITS)
    entries = [str(one).replace("\\", "/") for it in splits for one in (it if isinstance(it, list) else [it])]
    files: list[Path] = []
    for entry in entries:
        places = (root / name for root in roots for name in (entry.removeprefix("../"), entry))  # Roboflow adds the ..
        if place := next((it for it in places if it.exists() or label_file_of(it / "_").parent.is_dir()), None):
            files += _files_of(place)
    return [*dict.fromkeys(files)]


def is_label_file(file: Path) -> bool:
    return file.suffix.lower() == ".txt" and not re.fullmatch(
        rf"(?i)(readme.*|licen[cs]e|classes|class_names|labels|labelmap|trainval|{'|'.join(SPLITS)})", file.stem
    )


def _files_of(split: Path) -> Iterator[Path]:
    if split.is_file():
        names = (line.strip().replace("\\", "/") for line in read_text(split).splitlines())
        files = (label_file_of(split.parent / name) for name in names if Path(name).suffix.lower() in SUFFIXES)
        return (file for file in files if file.is_file())
    return filter(is_label_file, files_below(label_file_of(split / "_").parent))


def _parse(row: str) -> YoloLine:
    try:
        number, *values = map(float, row.split())
    except ValueError:
        raise InputError("it should be numbers between spaces: a class, and then x and y in turn") from None
    if not (number >= 0 and number.is_integer()) or len(values) < 4:
        raise InputError("it should be a class from 0 up, and then a box or at least three points")
    points = np.array(values[: len(values) // 2 * 2]).reshape(-1, 2)  # a prediction ends with its confidence
    if not all(-_MARGIN <= value <= 1 + _MARGIN for value in values):
        raise InputError("its coordinates should be fractions of the image's sides, from 0 to 1")
    if len(points) == 2:
        points = points[0] + points[1] * [[-0.5], [0.5]]
    return YoloLine(int(number), points)


def _mask(points: NDArray[np.float64], shape: Shape) -> Mask:
    if len(points) == 2:
        left, top, right, bottom = points.ravel().tolist()
        return Mask.from_box(shape, (left, top, right, bottom))
    check_outline([points])
    return fill_bridged(points, shape)
