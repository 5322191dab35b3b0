"""The outputs of `label` that are a file for each image: PNG masks, YOLO segmentation and overlays."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from insightseg.files.batch import OutputError, replacing, writing
from insightseg_core.errors import InputError
from insightseg_core.images import Picture, encode_jpeg
from insightseg_core.outlines import outline
from insightseg_core.overlay import draw_overlay, label_colour
from insightseg_core.regions import Prediction


@dataclass(frozen=True)
class Folders:
    """Where each kind of file goes, if it is wanted. Each folder mirrors the images' own."""

    masks: Path | None = None
    yolo: Path | None = None
    overlays: Path | None = None

    def originals(self, root: Path, files: Iterable[Path]) -> list[Path]:
        """The files that are not pictures from an earlier run. Refuses folders where pictures would mix with them."""
        pictures = [folder for folder in (self.masks, self.overlays) if folder]
        for folder in pictures:
            if root.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"{folder} holds the images themselves; give masks and overlays a folder of their own")
        inside = [folder.resolve() for folder in pictures]
        return [file for file in files if not any(map(file.parent.resolve().is_relative_to, inside))]

    def claim(self, stems: Collection[str], labels: Sequence[str]) -> None:
        """Write each folder's legend. One that has labels for these images and no legend is someone's own work."""
        for folder, legend, suffix in (self.masks, "labels.json", ".png"), (self.yolo, "names.yaml", ".txt"):
            if folder and folder.is_dir() and not (folder / legend).exists():
                for own in filter(Path.exists, (folder / f"{stem}{suffix}" for stem in stems)):
                    raise OutputError(f"{own} would be replaced, and is not InsightSeg's; choose another folder")
        if self.masks:
            with replacing(self.masks / "labels.json") as file:
                json.dump(dict(enumerate(labels, 1)), file, indent=2, ensure_ascii=False)
        if self.yolo:
            with replacing(self.yolo / "names.yaml") as file:  # a JSON string is a YAML string, whatever is in it
                names = (f"  {index}: {json.dumps(label, ensure_ascii=False)}\n" for index, label in enumerate(labels))
                file.writelines(("names:\n", *names))

    def write(self, stem: str, picture: Picture, prediction: Prediction, labels: Sequence[str]) -> None:
        if self.masks:
            with writing(path := self.masks / f"{stem}.png"):
                _label_map(prediction, labels).save(path)
        if self.yolo:
            with writing(path := self.yolo / f"{stem}.txt"):
                path.write_text(_yolo(prediction, labels), newline="\n")
        if self.overlays:
            captions = [f"{region.label} {region.score:.2f}" for region in prediction.regions]
            with writing(path := self.overlays / f"{stem}.jpg"):
                path.write_bytes(encode_jpeg(draw_overlay(picture.pixels, prediction.regions, captions, labels=labels)))


def stems(names: Sequence[str]) -> dict[str, str]:
    """Each name without its suffix; or with it, where `a.jpg` and `a.png` would otherwise share their files."""
    bare = {name: str(PurePosixPath(name).with_suffix("")) for name in names}
    taken = Counter(text.casefold() for text in (*bare.values(), *names))
    return {name: stem if taken[stem.casefold()] == 1 else name for name, stem in bare.items()}


def _label_map(prediction: Prediction, labels: Sequence[str]) -> Image.Image:
    """A pixel's value is its label's number, from 1. The palette only makes the values visible."""
    values = np.zeros(prediction.shape, np.min_scalar_type(len(labels)))
    for region in reversed(prediction.regions):
        left, top, right, bottom = region.mask.xyxy
        values[top:bottom, left:right][region.mask.pixels] = labels.index(region.label) + 1
    image = Image.fromarray(values)
    if image.mode == "L":
        image.putpalette([0, 0, 0, *(channel for index in range(255) for channel in label_colour(index))])
    return image


def _yolo(prediction: Prediction, labels: Sequence[str]) -> str:
    lines = []
    for region in prediction.regions:
        points = outline(region.mask) / prediction.shape[::-1]
        lines.append(f"{labels.index(region.label)} {' '.join(f'{value:.6f}' for value in points.ravel())}\n")
    return "".join(lines)
