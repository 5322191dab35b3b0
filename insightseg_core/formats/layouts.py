"""Which files of a folder are its labels, and in which format."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from insightseg_core.data.images import SUFFIXES
from insightseg_core.errors import InputError
from insightseg_core.formats import yolo
from insightseg_core.formats.labelled import ImageFolder
from insightseg_core.formats.labelme import is_labelme
from insightseg_core.formats.legends import LEGEND_FILES, read_yaml
from insightseg_core.formats.pairing import absolute, files_below, is_named_as_labels, pair
from insightseg_core.formats.png_masks import INSTANCE_LABELS
from insightseg_core.formats.text_files import read_json

YAML_SUFFIXES = (".yaml", ".yml")
_CLASSES, _OBJECTS = "SegmentationClass", "SegmentationObject"  # as Pascal VOC, CVAT and LabelMe's converter have them


class Kind(StrEnum):
    LABELME = "LabelMe"
    YOLO = "YOLO"
    MASKS = "mask"


@dataclass(frozen=True)
class Layout:
    kind: Kind
    folder: Path
    files: Sequence[Path]
    """One for each image."""
    others: Sequence[Path] = ()
    """Among which a legend may be."""
    config: Path | None = None
    """A `data.yaml`."""
    objects: Sequence[Path] = ()
    """Instance masks, where `files` are the class masks of the same images."""

    @property
    def masks(self) -> frozenset[Path]:
        return frozenset(map(absolute, (*self.files, *self.objects) if self.kind is Kind.MASKS else ()))


def find_layout(path: Path, images: ImageFolder) -> Layout:
    """`path` is a folder, a `data.yaml` or one LabelMe file. Of several formats, that of the most images is taken."""
    if not path.is_dir():
        return (
            _yolo_set(path, images)
            if path.suffix.lower() in YAML_SUFFIXES
            else Layout(Kind.LABELME, path.parent, [path])
        )
    top = absolute(path).parent if absolute(path).name in (_CLASSES, _OBJECTS) else path
    if (top / _CLASSES).is_dir():
        classes, objects = (_pictures(files_below(top / name)) for name in (_CLASSES, _OBJECTS))
        return Layout(Kind.MASKS, top / _CLASSES, classes, files_below(top / _CLASSES), objects=objects)
    files = files_below(path)
    if config := _config_in(path):
        return _yolo_set(config, images)
    jsons = [it for it in files if it.suffix.lower() == ".json" and it.name not in (*LEGEND_FILES, INSTANCE_LABELS)]
    config = next(filter(None, map(_config_in, absolute(path).parents[:2])), None)
    layouts = [
        Layout(Kind.LABELME, path, jsons),
        Layout(Kind.YOLO, path, _yolo_files(files, path), files, config),
        Layout(Kind.MASKS, path, _masks_among(_pictures(files), path, images), files),
    ]
    best = max(layouts, key=lambda it: (_paired(it, images), len(it.files) * (it.kind is not Kind.LABELME)))
    if best.kind is Kind.LABELME and jsons and not _paired(best, images) and not is_labelme(read_json(jsons[0])):
        raise InputError(f"{path} has no file of labels for any image; for COCO or an export, give {jsons[0]} itself")
    if not best.files:
        raise InputError(f"{path} holds no masks, YOLO files or LabelMe files")
    return best


def _yolo_set(config: Path, images: ImageFolder) -> Layout:
    """The files of the splits. If those have moved, the files that lie by the config, or else by the images."""
    files = yolo.split_files(config, read_yaml(config))
    if not files and config.name in LEGEND_FILES:
        files = _yolo_files(files_below(config.parent), config.parent)
    files = files or [file for file in map(yolo.label_file_of, images.files) if file.is_file()]
    if not files:
        raise InputError(f"neither the splits of {config} nor the images in {images.path} have a folder of YOLO labels")
    return Layout(Kind.YOLO, config.parent, files, [it for it in config.parent.iterdir() if it.is_file()], config)


def _config_in(folder: Path) -> Path | None:
    named = (folder / f"{name}{suffix}" for name in ("data", "dataset") for suffix in YAML_SUFFIXES)
    return next((it for it in named if it.is_file() and {"names", "nc"} & read_yaml(it).keys()), None)


def _yolo_files(files: Sequence[Path], root: Path) -> list[Path]:
    texts = [file for file in files if yolo.is_label_file(file)]
    return [file for file in texts if "labels" in file.relative_to(root).parts] or texts


def _pictures(files: Sequence[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in SUFFIXES]


def _masks_among(pictures: Sequence[Path], folder: Path, images: ImageFolder) -> list[Path]:
    """In the images' own folder, a mask is named as one, or is a PNG beside a photo of the same name."""
    photos = {absolute(file) for file in images.files}
    if not all(absolute(file) in photos for file in pictures) or len(pictures) < len(photos):
        inside = absolute(folder).is_relative_to(absolute(images.path))
        return [file for file in pictures if inside or absolute(file) not in photos]
    stems = Counter(file.with_suffix("") for file in pictures)
    named = [file for file in pictures if is_named_as_labels(file, folder)]
    return named or [file for file in pictures if file.suffix.lower() == ".png" and stems[file.with_suffix("")] > 1]


def _paired(layout: Layout, images: ImageFolder) -> int:
    if not layout.files:
        return 0
    masks = layout.masks
    photos = [file for file in images.files if absolute(file) not in masks]
    return sum(isinstance(image, Path) for image in pair(layout.files, photos, images.root).values())
