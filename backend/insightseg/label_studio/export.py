"""Label Studio's JSON files: reading an export, and writing tasks to import."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

from insightseg.label_studio.annotations import decode, labels_in, well_formed
from insightseg.label_studio.config import LabelConfig
from insightseg.label_studio.download import read_data_url
from insightseg.label_studio.messages import Annotation, Task, prediction_entry
from insightseg.label_studio.results import encode
from insightseg.label_studio.shapes import has_area
from insightseg_core.data.images import SUFFIXES
from insightseg_core.data.masks import Shape
from insightseg_core.data.policy import label_key, labels_on_offer
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.errors import InputError
from insightseg_core.formats.labelled import ImageFolder

_UPLOAD = re.compile(r"(^|/)upload/\d+/[^/]+$")
_DATE = re.compile(r"((19|20)\d\d[0-3]\d[0-3]\d|[0-3]\d[0-3]\d(19|20)\d\d|00\d{6})-")  # or a serial number
_PREFIXES = re.compile(r"^([0-9a-f]{8}__)?([0-9a-f]{8}-)?")  # a COCO export adds the first, and an upload the second
NO_IMAGE = (
    "its data names no image file, or several and not the one that was drawn on; "
    "name that field as its <Image> tag is named"
)


@dataclass(frozen=True)
class ExportedTask:
    name: str
    image_url: str
    """Empty if the task's data names no image file, or several and not which one was drawn on."""
    annotations: list[Annotation]
    """Those that a person reviewed; never empty. The last is the best: ground truth, or else the newest."""
    field: str = ""
    """Of the task's data, where that has several images to draw on. Each is an `ExportedTask` with its own regions."""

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
            if "completions" in item and not item.get("annotations"):
                with well_formed("a completion"):
                    fields["annotations"] = [_from_completion(old) for old in item["completions"] or ()]
            task = Task.parse({"id": number, **(fields if "data" in item else _from_json_min(item))})
        except InputError as error:
            raise InputError(f"{source}, item {number}: {error}") from error
        if reviewed := sorted((a for a in task.annotations if a.reviewed), key=lambda a: (a.ground_truth, a.time)):
            tasks.append((task, reviewed))
    tags = {tag for _, reviewed in tasks for tag in drawn_on(reviewed[-1])}
    return [part for task, reviewed in tasks for part in _by_image(task, reviewed, tags)]


def unasked_labels(
    tasks: Sequence[tuple[ExportedTask, Collection[str]]], labels: Iterable[str]
) -> list[frozenset[str]]:
    """For each task, given with its labels, the keys of those that its annotator may not have been offered.

    An export has no history of the config, so a label counts from its first use on that image of a task.
    """
    first_used: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for task, used in sorted(tasks, key=lambda pair: -pair[0].annotations[-1].time):
        first_used[task.field] |= dict.fromkeys(map(label_key, used), task.annotations[-1].time)
    keys = frozenset(map(label_key, labels))
    return [
        keys - {*labels_on_offer(first_used[task.field], task.annotations[-1].created), *map(label_key, used)}
        for task, used in tasks
    ]


def locate(tasks: Sequence[ExportedTask], images: Path) -> list[Path | bytes | InputError]:
    """Each task's image: a file, the content of a data URL, or why it was not found."""
    paths = {file_path(task.image_url) for task in tasks if not task.image_url.startswith("data:")} - {""}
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
        match = found.get(file_path(task.image_url), InputError(NO_IMAGE))
        return match if isinstance(match, Path) else InputError(f"{task.name}: {match}")

    return [source(task) for task in tasks]


def match_renamed(names: Iterable[str], folder: ImageFolder) -> dict[str, Path | InputError]:
    """Like `folder.match`, but also for the names that an upload or a COCO export gives to the same files."""
    found = folder.match(names)
    taken = {file for file in found.values() if isinstance(file, Path)}
    lost = {name: name.replace("\\", "/") for name, file in found.items() if not isinstance(file, Path)}
    renamed = {name: path for name, path in lost.items() if _is_prefixed(path.rpartition("/")[2])}
    rewritten = {_as_uploaded(file.name) for file in folder.files} - {file.name.casefold() for file in folder.files}
    renamed |= {name: path for name, path in lost.items() if path.casefold() in rewritten}
    originals = _match_uploads(set(renamed.values()), folder)
    return found | {name: originals[path] for name, path in renamed.items() if originals[path] not in taken}


def _is_prefixed(name: str) -> bool:
    """A date before a hyphen is no prefix, though one random prefix in forty is all digits too."""
    return _PREFIXES.sub("", name) != name and not _DATE.match(name)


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
    return {"data": config.data_for(image_url), "predictions": [entry]}


def _from_json_min(item: Mapping[str, Any]) -> dict[str, Any]:
    """JSON-MIN has a row for each annotation, with the task's data and each control's values side by side."""
    result = [
        {**value, "from_name": control, "to_name": control, "type": kind, "value": value}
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


def _from_completion(old: Mapping[str, Any]) -> dict[str, Any]:
    """What an annotation was called before Label Studio 1.0."""
    return {"was_cancelled": bool(old.get("skipped")), "ground_truth": bool(old.get("honeypot")), **old}


def drawn_on(annotation: Annotation) -> set[str]:
    """The names of the image tags that have regions."""
    shapes = (entry for entry in annotation.result if isinstance(entry.get("value"), dict) and has_area(entry["value"]))
    return {str(entry.get("to_name")) for entry in shapes}


def _by_image(task: Task, annotations: list[Annotation], tags: Collection[str]) -> list[ExportedTask]:
    """No label config names a tag's field. It is mostly called as the tag; `tags` are those of the whole file."""
    texts = {key: value for key, value in task.data.items() if isinstance(value, str)}
    urls = {
        key: text
        for key, text in texts.items()
        if text.startswith("data:image") or PurePath(file_path(text)).suffix.lower() in SUFFIXES or key == "image"
    }
    drawn, named = drawn_on(annotations[-1]), sorted(tag for tag in tags if tag in texts)
    if len({texts[tag] for tag in named}) > 1 and drawn.issubset(named):
        return [ExportedTask(task.name, texts[tag], [only_on(annotations[-1], {tag})], tag) for tag in named]
    if named and drawn.issubset(named):
        url = texts[named[0]]
    elif len(distinct := set(urls.values())) == 1:
        url = distinct.pop()
    else:
        url = urls.get("image", "") if len(tags) < 2 else ""
    return [ExportedTask(task.name, url, annotations)]


def only_on(annotation: Annotation, tags: Collection[str]) -> Annotation:
    return annotation.model_copy(update={"result": [e for e in annotation.result if str(e.get("to_name")) in tags]})


def without_prefix(path: str) -> str:
    """An upload's name as it was given, but for the characters that Label Studio drops. Other paths stay."""
    return _PREFIXES.sub("", path.rpartition("/")[2]) if _UPLOAD.search(path) else path


def file_path(url: str) -> str:
    try:
        parts = urlsplit(url[:4096])
    except ValueError:
        return ""
    query = parse_qs(parts.query)
    return (query.get("d") or query.get("filepath") or [unquote(parts.path)])[0].replace("\\", "/")


def _as_uploaded(name: str) -> str:
    """A file's name as an upload rewrites it."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", name).strip().replace(" ", "_")).casefold()
