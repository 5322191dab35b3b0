"""Outputs of version 0.1.0, which kept no record of what it wrote. Its COCO file stands in for one."""

from __future__ import annotations

import json
from contextlib import suppress
from itertools import count

from insightseg.batch.per_image import Folders
from insightseg.batch.running import writing
from insightseg.batch.written import WrittenFiles
from insightseg.terminal import warn
from insightseg_core.data.regions import Prediction
from insightseg_core.errors import InputError
from insightseg_core.formats.coco import read_coco

# How its files start. Any other program that saves one lays it out otherwise.
_COCO = b'{"info": {"description": "Pre-labelled by InsightSeg"},\n"licenses"'
_TASKS = b'[\n{"data": {'


def adopt_coco(record: WrittenFiles, name: str, folders: Folders) -> None:
    """Masks and YOLO files are untouched if they hold just what the COCO file does."""
    if content := _unrecorded(record, name, _COCO):
        with suppress(ValueError, OSError, InputError):  # edited into something else, and so refused
            document = json.loads(content)
            coco = read_coco(document)
            if all(raw.get("id") == number for number, raw in enumerate(document["annotations"], 1)):
                sized = [(image, image.shape) for image in coco.images if image.shape]
                predictions = (Prediction(shape, image.truth(shape).regions) for image, shape in sized)
                folders.adopt([image.file_name for image, _ in sized], predictions, coco.labels)
                _adopt_with_copy(record, name, content)


def adopt_tasks(record: WrittenFiles, name: str, config_name: str) -> None:
    if (content := _unrecorded(record, name, _TASKS)) and b'"annotations"' not in content:
        _adopt_with_copy(record, name, content)
        if config := _unrecorded(record, config_name, b"<View>"):
            _adopt_with_copy(record, config_name, config)


def _unrecorded(record: WrittenFiles, name: str, start: bytes) -> bytes:
    if name in record or not (path := record.folder / name).is_file():
        return b""
    with writing(path), path.open("rb") as file:
        return start + file.read() if file.read(len(start)) == start else b""


def _adopt_with_copy(record: WrittenFiles, name: str, content: bytes) -> None:
    """A change of one value in a text editor leaves no trace, so the file is not given up."""
    copy = next(path for number in count(1) if not (path := record.folder / f"{name}.{number}.bak").exists())
    with writing(copy):
        copy.write_bytes(content)
    record.adopt(name, content)
    warn(f"{record.folder / name} is from an earlier version, and may have been edited; it is kept as {copy.name}")
