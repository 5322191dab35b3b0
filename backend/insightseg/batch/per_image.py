"""The outputs that are a file for each image: PNG masks, YOLO segmentation and overlays."""

from __future__ import annotations

import io
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from insightseg.batch.running import OutputError
from insightseg.batch.written import WrittenFiles
from insightseg_core.data.images import Picture, encode_jpeg
from insightseg_core.data.overlay import draw_overlay, label_colour
from insightseg_core.data.polygons import outline
from insightseg_core.data.regions import Prediction
from insightseg_core.errors import InputError


@dataclass(frozen=True)
class Format:
    suffix: str
    encode: Callable[[Prediction, Sequence[str]], bytes] | None
    """None for overlays, which need the picture too."""
    legend: tuple[str, Callable[[Sequence[str]], str]] | None = None
    """The name and text of the file that says which label each number stands for."""


class Folders:
    """Where each kind of file goes, if it is wanted. Each folder mirrors the images' own."""

    def __init__(
        self,
        writer: str,
        masks: Path | None = None,
        instances: Path | None = None,
        yolo: Path | None = None,
        overlays: Path | None = None,
    ) -> None:
        if masks and instances and masks.resolve() == instances.resolve():
            raise InputError("--masks and --instances each need a folder of their own")
        wanted = {_MASKS: masks, _INSTANCES: instances, _YOLO: yolo, _OVERLAYS: overlays}
        self._records = {kind: WrittenFiles(folder, writer) for kind, folder in wanted.items() if folder}
        self._stems: dict[str, str] = {}

    def originals(self, root: Path, files: Iterable[Path]) -> list[Path]:
        """The files that are not pictures from an earlier run. Refuses folders where pictures would mix with them."""
        pictures = [record.folder for kind, record in self._records.items() if kind is not _YOLO]
        for folder in pictures:
            if root.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{folder} holds the images themselves; give masks and overlays a folder of their own")
        inside = [folder.resolve() for folder in pictures]
        return [file for file in files if not any(map(file.parent.resolve().is_relative_to, inside))]

    def claim(self, names: Collection[str], labels: Sequence[str]) -> None:
        """Refuse what could not be written without harm, and then write each folder's legend."""
        self._stems = stems(names)
        if _YOLO in self._records:
            _check_distinct(names)
        for kind, record in self._records.items():
            files = [self._file(kind, name) for name in names]
            for file in files:
                record.check(file)
            if kind.legend:
                _check_legend(record, kind.legend[0], kind.legend[1](labels), kind.suffix, files)
        for kind, record in self._records.items():
            if kind.legend:
                with record.replacing(kind.legend[0]) as legend:
                    legend.write(kind.legend[1](labels))

    def write(self, name: str, picture: Picture, prediction: Prediction, labels: Sequence[str]) -> None:
        for kind, record in self._records.items():
            content = kind.encode(prediction, labels) if kind.encode else _overlay(picture, prediction, labels)
            record.put(self._file(kind, name), content)

    def prune(self) -> None:
        """Delete untouched files of images that were not claimed."""
        for kind, record in self._records.items():
            record.prune(kind.suffix, {self._file(kind, name) for name in self._stems})

    def adopt(self, names: Collection[str], predictions: Iterable[Prediction], labels: Sequence[str]) -> None:
        """Put on record the files that hold just these earlier results, and the overlays of their images."""
        self._stems = stems(names)
        for name, prediction in zip(names, predictions, strict=True):
            for kind, record in self._records.items():
                if (path := record.folder / self._file(kind, name)).is_file():
                    found = path.read_bytes()
                    expected = kind.encode(prediction, labels) if kind.encode else found
                    if found == expected or (kind.suffix == ".png" and _same_pixels(found, expected)):
                        record.adopt(self._file(kind, name), found)
        for kind, record in self._records.items():
            if kind.legend:
                record.adopt(kind.legend[0], kind.legend[1](labels).encode())

    def _file(self, kind: Format, name: str) -> str:
        return f"{bare(name) if kind is _YOLO else self._stems[name]}{kind.suffix}"


def bare(name: str) -> str:
    return str(PurePosixPath(name).with_suffix(""))


def stems(names: Collection[str]) -> dict[str, str]:
    """Each name without its suffix; or with it, where `a.jpg` and `a.png` would otherwise share their files."""
    taken = Counter(text.casefold() for text in (*map(bare, names), *names))
    return {name: bare(name) if taken[bare(name).casefold()] == 1 else name for name in names}


def yolo_names(labels: Sequence[str]) -> str:
    """A JSON string is a YAML string, whatever is in it."""
    return "names:\n" + "".join(f"  {i}: {json.dumps(label, ensure_ascii=False)}\n" for i, label in enumerate(labels))


def png(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()


def _same_pixels(first: bytes, second: bytes) -> bool:
    """Another version of Pillow may compress them otherwise."""
    return np.array_equal(np.asarray(Image.open(io.BytesIO(first))), np.asarray(Image.open(io.BytesIO(second))))


def _check_distinct(names: Iterable[str]) -> None:
    """Ultralytics finds an image's labels by its name without the suffix, and by nothing else."""
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(bare(name).casefold(), name)) != name:
            raise InputError(f"YOLO would give {other} and {name} the same labels; rename one, or leave out --yolo")


def _check_legend(record: WrittenFiles, name: str, text: str, suffix: str, rewritten: Iterable[str]) -> None:
    """Other labels would change the meaning of the numbers in the files that stay."""
    if (path := record.folder / name).is_file() and path.read_bytes() != text.encode(errors="replace"):
        record.check(name)
        if staying := {*record.folder.rglob(f"*{suffix}")} - {record.folder / file for file in rewritten}:
            raise OutputError(f"{min(staying)} is numbered by other labels, those of {path}; choose another folder")


def _number_map(prediction: Prediction, numbers: Sequence[int], largest: int) -> bytes:
    """A pixel's value is the number of the first region on it, or 0. The palette only makes the values visible."""
    values = np.zeros(prediction.shape, np.min_scalar_type(largest))
    for region, number in reversed([*zip(prediction.regions, numbers, strict=True)]):
        left, top, right, bottom = region.mask.xyxy
        values[top:bottom, left:right][region.mask.pixels] = number
    image = Image.fromarray(values)
    if image.mode == "L":
        image.putpalette([0, 0, 0, *(channel for index in range(255) for channel in label_colour(index))])
    return png(image)


def _label_map(prediction: Prediction, labels: Sequence[str]) -> bytes:
    return _number_map(prediction, [labels.index(region.label) + 1 for region in prediction.regions], len(labels))


def _label_numbers(labels: Sequence[str]) -> str:
    return json.dumps(dict(enumerate(labels, 1)), indent=2, ensure_ascii=False)


def _instance_map(prediction: Prediction, _: Sequence[str]) -> bytes:
    return _number_map(prediction, range(1, len(prediction.regions) + 1), len(prediction.regions))


def _yolo(prediction: Prediction, labels: Sequence[str]) -> bytes:
    lines = []
    for region in prediction.regions:
        points = outline(region.mask) / prediction.shape[::-1]
        lines.append(f"{labels.index(region.label)} {' '.join(f'{value:.6f}' for value in points.ravel())}\n")
    return "".join(lines).encode()


def _overlay(picture: Picture, prediction: Prediction, labels: Sequence[str]) -> bytes:
    captions = [f"{region.label} {region.score:.2f}" for region in prediction.regions]
    return encode_jpeg(draw_overlay(picture.pixels, prediction.regions, captions, labels=labels))


_MASKS = Format(".png", _label_map, ("labels.json", _label_numbers))
_INSTANCES = Format(".png", _instance_map)
_YOLO = Format(".txt", _yolo, ("names.yaml", yolo_names))
_OVERLAYS = Format(".jpg", None)
