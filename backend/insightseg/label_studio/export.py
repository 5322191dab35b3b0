"""Label Studio's JSON files: reading an export, and writing tasks to import."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from insightseg.label_studio.annotations import decode, labels_in
from insightseg.label_studio.config import LabelConfig
from insightseg.label_studio.download import read_data_url
from insightseg.label_studio.messages import Annotation, Task, prediction_entry
from insightseg.label_studio.results import encode
from insightseg_core.errors import InputError
from insightseg_core.images import SUFFIXES
from insightseg_core.labelled import ImageFolder
from insightseg_core.masks import Shape
from insightseg_core.regions import Prediction, Region

_UPLOAD = re.compile(r"(^|/)upload/\d+/[^/]+$")
_PREFIXES = re.compile(r"^([0-9a-f]{8}__)?([0-9a-f]{8}-)?")  # a COCO export adds the first, and an upload the second


@dataclass(frozen=True)
class ExportedTask:
    name: str
    image_url: str
    """Empty if the task's data names no image file."""
    annotations: list[Annotation]
    """Those that a person reviewed; never empty. The last is the best: ground truth, or else the newest."""

    @property
    def labels(self) -> list[str]:
        """As stored: an export has no label config to resolve an alias with."""
        return labels_in(self.annotations[-1].result)

    def regions(self, shape: Shape) -> tuple[Region, ...]:
        return decode(self.annotations[-1].result, None, shape)


def is_export(document: Any) -> bool:
    """A list of tasks, or one task as the editor shows its source."""
    if isinstance(document, dict):
        return "data" in document and "images" not in document
    return isinstance(document, list) and all(isinstance(item, dict) for item in document)


def read_export(document: list[dict[str, Any]] | dict[str, Any], source: str) -> list[ExportedTask]:
    """The tasks of a JSON or JSON-MIN export. Those that nobody reviewed say nothing and are left out."""
    tasks = []
    for number, item in enumerate([document] if isinstance(document, dict) else document, 1):
        fields = {key: item[key] for key in ("id", "data", "annotations") if key in item}
        try:
            task = Task.parse({"id": number, **(fields if "data" in item else _from_json_min(item))})
        except InputError as error:
            raise InputError(f"{source}, item {number}: {error}") from error
        if reviewed := sorted((a for a in task.annotations if a.reviewed), key=lambda a: (a.ground_truth, a.time)):
            tasks.append(ExportedTask(task.name, _image_url(task.data, reviewed[-1]), reviewed))
    return tasks


def locate(tasks: Sequence[ExportedTask], images: Path) -> list[Path | bytes | InputError]:
    """Each task's image: a file, the content of a data URL, or why it was not found."""
    paths = {_file_path(task.image_url) for task in tasks if not task.image_url.startswith("data:")} - {""}
    found: dict[str, Path | InputError] = {}
    if paths:
        folder = ImageFolder(images)
        uploads = {path for path in paths if _UPLOAD.search(path)}
        found = folder.match(paths - uploads) | _match_uploads(uploads, folder)

    def source(task: ExportedTask) -> Path | bytes | InputError:
        try:
            if task.image_url.startswith("data:"):
                return read_data_url(task.image_url)
        except InputError as error:
            return InputError(f"{task.name}: {error}")
        match = found.get(_file_path(task.image_url), InputError("its data names no image file"))
        return match if isinstance(match, Path) else InputError(f"{task.name}: {match}")

    return [source(task) for task in tasks]


def match_renamed(names: Iterable[str], folder: ImageFolder) -> dict[str, Path | InputError]:
    """Like `folder.match`, but also for the names that Label Studio's COCO export gives to the same files."""
    found = folder.match(names)
    taken = {file for file in found.values() if isinstance(file, Path)}
    lost = {name: name.replace("\\", "/") for name, file in found.items() if not isinstance(file, Path)}
    renamed = {name: path for name, path in lost.items() if _is_prefixed(path.rpartition("/")[2])}
    originals = _match_uploads(set(renamed.values()), folder)
    return found | {name: originals[path] for name, path in renamed.items() if originals[path] not in taken}


def _is_prefixed(name: str) -> bool:
    """Eight digits before a hyphen are more likely a date."""
    return _PREFIXES.sub("", name) != name and not re.match(r"\d{8}-", name)


def _match_uploads(paths: set[str], folder: ImageFolder) -> dict[str, Path | InputError]:
    """An upload keeps only a file's name, rewritten and behind a random prefix, so the name must be unique."""
    if not paths:
        return {}
    files: defaultdict[str, list[Path]] = defaultdict(list)
    for file in folder.files:
        files[_as_uploaded(file.name)].append(file)
    stored = {path: _as_uploaded(path.rpartition("/")[2]) for path in paths}
    names = {path: name if name in files else _PREFIXES.sub("", name) for path, name in stored.items()}
    claims = Counter(names.values())

    def match(name: str) -> Path | InputError:
        if name not in files:
            return InputError(f"its image {name} is not in {folder.path}")
        if len(files[name]) > 1 or claims[name] > 1:
            return InputError(
                f"several uploads or files are named {name}; use Label Studio's own copies, in media/upload"
            )
        return files[name][0]

    return {path: match(name) for path, name in names.items()}


def local_files_url(relative: PurePath) -> str:
    """The address of a file below Label Studio's LOCAL_FILES_DOCUMENT_ROOT."""
    return f"/data/local-files/?d={quote(relative.as_posix(), errors='surrogateescape')}"


def import_task(
    image_url: str,
    prediction: Prediction,
    config: LabelConfig,
    version: str,
    sentences: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """A pre-labelled task. A JSON list of these is what Label Studio imports."""
    entry = prediction_entry(encode(prediction, config, "imported", sentences), version)
    return {"data": {config.image_key: image_url}, "predictions": [entry]}


def _from_json_min(item: Mapping[str, Any]) -> dict[str, Any]:
    """JSON-MIN has a row for each annotation, with the task's data and each control's values side by side."""
    result = [
        {**value, "from_name": control, "type": kind, "value": value}
        for control, values in item.items()
        if isinstance(values, list)
        for value in values
        if isinstance(value, dict)
        for kind in value
        if kind.endswith("labels")
    ]
    annotation = {**item, "id": item.get("annotation_id") or 0, "completed_by": None, "result": result}
    task = {"data": item, "annotations": [annotation] if item.get("annotation_id") else []}
    return {"id": item["id"], **task} if "id" in item else task


def _image_url(data: Mapping[str, Any], annotation: Annotation) -> str:
    """No label config names the field. It is mostly called as the tag that was drawn on, or "image"."""
    texts = {key: value for key, value in data.items() if isinstance(value, str)}
    likely = {
        key: text
        for key, text in texts.items()
        if text.startswith("data:image") or PurePath(_file_path(text)).suffix.lower() in SUFFIXES
    }
    drawn_on = (likely.get(str(entry.get("to_name"))) for entry in annotation.result)
    return next(filter(None, drawn_on), None) or texts.get("image") or next(iter(likely.values()), "")


def _file_path(url: str) -> str:
    try:
        parts = urlsplit(url[:4096])
    except ValueError:
        return ""
    query = parse_qs(parts.query)
    return (query.get("d") or query.get("filepath") or [unquote(parts.path)])[0].replace("\\", "/")


def _as_uploaded(name: str) -> str:
    """A file's name as an upload rewrites it."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", name).strip().replace(" ", "_")).casefold()
