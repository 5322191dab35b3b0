"""A file of finished labels, paired with a folder of images."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from insightseg.cli.terminal import progress, warn
from insightseg.files.batch import Failures
from insightseg.files.workbench import read_policy, split_labels
from insightseg.label_studio.export import ExportedTask, is_export, locate, match_renamed, read_export
from insightseg.wording import count
from insightseg_core.coco import is_results, read_coco
from insightseg_core.errors import InputError, LimitError
from insightseg_core.guidelines import Policy, label_key
from insightseg_core.images import read_image_bytes
from insightseg_core.labelled import Example, ImageFolder, Truth
from insightseg_core.limits import MAX_LABELS
from insightseg_core.masks import Shape

MAX_ANNOTATION_BYTES = 2**30  # COCO's own training set takes 450 MiB


@dataclass(frozen=True)
class Dataset:
    path: Path
    labels: tuple[str, ...]
    examples: Sequence[Example]

    def policy(self, chosen: str | None, guidelines: Path | None) -> Policy:
        """A label that the file lacks is refused: memory would learn that no such object exists."""
        labels = self.labels if chosen is None else split_labels(chosen)
        known = {label_key(label) for label in self.labels}
        if unknown := [label for label in labels if label_key(label) not in known]:
            raise InputError(f"{self.path} has no label {unknown[0]}; it has {', '.join(self.labels[:50])}")
        if len(labels) > MAX_LABELS:
            raise LimitError(f"{self.path} has {len(labels)} labels; choose up to {MAX_LABELS} with --labels")
        return read_policy(labels, guidelines)


def read_dataset(images: Path, annotations: Path, failures: Failures) -> Dataset:
    """An entry whose image cannot be found is a failure, unless `images` is one file. The others go on."""
    if annotations.is_dir():
        raise InputError(f"{annotations} is a folder; give the images first, and then the file of annotations")
    document = _read_json(annotations)
    if is_results(document):
        raise InputError(f"{annotations} is a list of COCO results, which names neither images nor categories")
    if is_export(document):
        labels, examples = _from_export(read_export(document, str(annotations)), images, failures)
    else:
        labels, examples = _from_coco(document, annotations, ImageFolder(images), failures)
    if not examples:
        raise InputError(f"{annotations} has no finished labels for any image in {images}")
    if not labels:
        raise InputError(f"{annotations} names no label")
    return Dataset(annotations, labels, examples)


def distinct(examples: Sequence[Example], failures: Failures) -> list[Example]:
    """One example for each image's content: ground truth, or else the newest, or else the last in the file."""
    copies: defaultdict[bytes, list[Example]] = defaultdict(list)
    with progress() as bar:
        for example in bar.track(examples, description="Reading"):
            with failures.guard(example.name):
                content = read_image_bytes(example.source) if isinstance(example.source, Path) else example.source
                copies[hashlib.sha256(content).digest()].append(example)
    if repeated := [group for group in copies.values() if len(group) > 1]:
        names = " and ".join(example.name for example in repeated[0][:2])
        warn(f"{count(len(repeated), 'image')} came more than once, such as {names}; the last labels of each are used")
    return [max(reversed(group), key=lambda e: (e.ground_truth, e.time or 0)) for group in copies.values()]


def _read_json(path: Path) -> Any:
    try:
        if (size := path.stat().st_size) > MAX_ANNOTATION_BYTES:
            raise LimitError(f"{path} is {size >> 20} MiB; the limit is {MAX_ANNOTATION_BYTES >> 20} MiB, so split it")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (at byte {error.start}); save it as UTF-8 JSON") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def _from_coco(
    document: Any, path: Path, folder: ImageFolder, failures: Failures
) -> tuple[tuple[str, ...], list[Example]]:
    try:
        coco = read_coco(document)
    except InputError as error:
        looks_right = isinstance(document, dict) and "images" in document
        verdict = "is not valid COCO" if looks_right else "is neither COCO instances nor a Label Studio export"
        raise InputError(f"{path} {verdict}: {error}") from error
    if coco.images and not any(image.annotations for image in coco.images):
        warn(f"{path} has no annotations, so it says that none of its images holds anything to label")
    failures.add_alike([f"{path}: {problem}" for problem in coco.problems])
    files = match_renamed((image.file_name for image in coco.images), folder)
    if folder.path.is_dir():
        failures.add_alike([file for file in files.values() if not isinstance(file, Path)])
    found = ((image, file) for image in coco.images if isinstance(file := files[image.file_name], Path))
    examples = [Example(folder.name_of(file), file, image.truth) for image, file in found]
    return coco.labels, examples


def _from_export(tasks: list[ExportedTask], images: Path, failures: Failures) -> tuple[tuple[str, ...], list[Example]]:
    labels: dict[str, str] = {}
    examples = []
    sources = locate(tasks, images)
    if images.is_dir():
        failures.add_alike([source for source in sources if isinstance(source, InputError)])
    for task, source in zip(tasks, sources, strict=True):
        if isinstance(source, InputError):
            continue
        with failures.guard(task.name):
            for label in task.labels:
                labels.setdefault(label_key(label), label)
            best = task.annotations[-1]
            name = f"{task.name} ({source.name})" if isinstance(source, Path) else task.name
            examples.append(Example(name, source, partial(_truth, task), best.teacher, best.time, best.ground_truth))
    return tuple(sorted(labels.values())), sorted(examples, key=lambda example: example.time or 0)


def _truth(task: ExportedTask, shape: Shape) -> Truth:
    return Truth(task.regions(shape))
