"""A data set that Ultralytics trains on as it is: `images/`, `labels/`, a split and `data.yaml`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from insightseg.batch.per_image import Folders, bare, png, yolo_names
from insightseg.batch.written import WrittenFiles
from insightseg_core.data.images import Picture
from insightseg_core.data.regions import Prediction
from insightseg_core.formats.yolo import write_yolo

VAL_SHARE = 0.2
_PLAIN = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp"})  # it skips or misreads some files of every other kind


class YoloSet:
    def __init__(self, folder: Path, writer: str) -> None:
        self._record, self._labels = WrittenFiles(folder, writer), Folders(writer, yolo=folder / "labels")
        self._label_files = WrittenFiles(folder / "labels", writer)
        self._claimed: set[str] = set()
        self._places: dict[str, float] = {}

    def claim(self, names: Collection[str], labels: Sequence[str]) -> None:
        for name in ("data.yaml", "train.txt", "val.txt"):
            self._record.claim(self._record.folder / name)
        self._labels.claim([_flat(name) for name in names], labels)
        self._claimed = {_label_file(name) for name in names}

    def write(self, name: str, content: bytes, picture: Picture, regions: Prediction, labels: Sequence[str]) -> None:
        file = f"images/{_flat(name)}"
        if PurePosixPath(name).suffix.lower() not in _PLAIN:
            file, content = f"{bare(file)}.png", png(Image.fromarray(picture.pixels))
        self._record.put(file, content)
        self._label_files.put(_label_file(name), write_yolo(regions.regions, labels))
        self._places[file] = int(picture.digest, 16) / 2**256

    def split(self, labels: Sequence[str]) -> None:
        """By content, so that an image and its copies stay on their side as the project grows. Neither is empty."""
        places = sorted(set(self._places.values()))
        val = {place for place in places[:-1] if place < VAL_SHARE} or {places[0]}
        for name, side in {"train.txt": set(places) - val or val, "val.txt": val}.items():
            with self._record.replacing(name) as listing:
                listing.writelines(f"./{file}\n" for file, place in self._places.items() if place in side)
        with self._record.replacing("data.yaml") as file:
            file.write(f"train: train.txt\nval: val.txt\n{yolo_names(labels)}")

    def prune(self) -> None:
        """Delete the untouched labels of images that were not claimed."""
        self._label_files.prune(".txt", self._claimed)


def _label_file(name: str) -> str:
    return f"{bare(_flat(name))}.txt"


def _flat(name: str) -> str:
    """Ultralytics turns the last folder named `images` into `labels`, so there must be no other below ours."""
    return name.replace("/", "_")
