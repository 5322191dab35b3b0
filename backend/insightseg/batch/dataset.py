"""Finished labels in any format, paired with a folder of images."""

from __future__ import annotations

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from insightseg.batch.label_files import read_label_files
from insightseg.batch.running import Failures
from insightseg.batch.workbench import read_policy, split_labels
from insightseg.label_studio.annotations import decode_unfinished
from insightseg.label_studio.export import ExportedTask, is_export, locate, match_renamed, read_export, unasked_labels
from insightseg.terminal import progress, warn
from insightseg.wording import count
from insightseg_core.data.images import SUFFIXES, read_image_bytes
from insightseg_core.data.limits import MAX_LABELS
from insightseg_core.data.masks import Shape
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.errors import InputError, LimitError
from insightseg_core.formats.coco import is_results, read_coco
from insightseg_core.formats.labelled import Example, ImageFolder, Truth
from insightseg_core.formats.labelme import is_labelme
from insightseg_core.formats.layouts import YAML_SUFFIXES
from insightseg_core.formats.text_files import read_json
from insightseg_core.memory.controls import Controls


@dataclass(frozen=True)
class Dataset:
    path: Path
    labels: tuple[str, ...]
    examples: Sequence[Example]
    unused: frozenset[str] = frozenset()
    """Labels with no region in the file, which may never have been drawn, or been lost in an export."""
    masks: frozenset[Path] = frozenset()
    """The absolute paths of the image files that are labels. They may lie among the images."""

    def with_renames(self, controls: Controls, chosen: str | None) -> Dataset:
        """A file can have a label under its old name and its new one, as when a project was renamed half-way."""
        dataset, keys = self, {label_key(label): label for label in self.labels}
        named = set(map(label_key, split_labels(chosen or "", self.labels)))
        for label in (label for label in self.labels if label_key(label) not in named):
            (name,) = controls.present_names((label,), time.time())
            if (new := keys.get(label_key(name), label)) != label:
                warn(f"{label} counts as {new}, its new name; to keep them apart, name both with --labels")
                examples = [replace(it, truth=partial(_joined, it.truth, label, new)) for it in dataset.examples]
                unused = dataset.unused if label in dataset.unused else dataset.unused - {new}
                labels = tuple(it for it in dataset.labels if it != label)
                dataset = replace(self, labels=labels, examples=examples, unused=unused)
        return dataset

    def policy(self, chosen: str | None, guidelines: Path | None) -> Policy:
        """A label that the file lacks is refused or left out: memory would learn that no such object exists."""
        labels = self.labels if chosen is None else split_labels(chosen, self.labels)
        known = {label_key(label): label for label in self.labels}
        if unknown := [label for label in labels if label_key(label) not in known]:
            raise InputError(f"{self.path} has no label {unknown[0]}; it has {', '.join(self.labels[:50])}")
        if unused := [label for label in labels if known[label_key(label)] in self.unused]:
            notice = (
                f"left out {count(len(unused), 'label')} with no region in {self.path}: {', '.join(unused[:20])}. "
                "If the images hold none, give --complete"
            )
            if self.path.suffix.lower() == ".json":
                notice += (
                    ". Label Studio's COCO export drops brush regions; use its JSON export, or `insightseg export`"
                )
            if len(unused) == len(labels):
                raise InputError(notice)
            warn(notice)
            labels = [label for label in labels if known[label_key(label)] not in self.unused]
        if len(labels) > MAX_LABELS:
            raise LimitError(f"{self.path} has {len(labels)} labels; choose up to {MAX_LABELS} with --labels")
        return read_policy(labels, guidelines)


def read_dataset(
    images: Path, annotations: Path, failures: Failures, *, complete: bool = False, labels: str | None = None
) -> Dataset:
    """An entry whose image cannot be found is a failure, unless `images` is one file. The others go on.

    Only in a `complete` file does an image or a label with no annotations say that there is nothing to label.
    `labels` is the option `--labels`, which names the classes of masks and YOLO files that come with no legend.
    """
    if annotations.is_dir() and images.is_file() and images.suffix.lower() not in SUFFIXES:
        raise InputError(f"{images} is no image; give the images first, and then the annotations")
    if annotations.is_file() and annotations.suffix.lower() in SUFFIXES:
        raise InputError(f"{annotations} is an image; give the images first, and then the folder of masks")
    per_image = annotations.is_dir() or annotations.suffix.lower() in YAML_SUFFIXES
    document: Any = None if per_image else read_json(annotations)
    if is_results(document):
        raise InputError(f"{annotations} is a list of COCO results, which names neither images nor categories")
    if per_image or is_labelme(document):
        files = read_label_files(images, annotations, failures, split_labels(labels or ""), complete=complete)
        dataset = Dataset(annotations, files.labels, files.examples, files.unused, files.masks)
    elif is_export(document):
        dataset = _from_export(read_export(document, str(annotations)), annotations, images, failures, complete)
    else:
        dataset = _from_coco(document, annotations, ImageFolder(images), failures, complete)
    if not dataset.examples:
        raise InputError(f"{annotations} has no finished labels for any image in {images}")
    if not dataset.labels:
        raise InputError(f"{annotations} names no label")
    return dataset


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


def _from_coco(document: Any, path: Path, folder: ImageFolder, failures: Failures, complete: bool) -> Dataset:
    try:
        coco = read_coco(document)
    except InputError as error:
        looks_right = isinstance(document, dict) and "images" in document
        verdict = "is not valid COCO" if looks_right else "is neither COCO instances nor a Label Studio export"
        raise InputError(f"{path} {verdict}: {error}") from error
    seen = [image for image in coco.images if image.reviewed is not False]
    if unseen := len(coco.images) - len(seen):
        warn(f"left out {count(unseen, 'image')} whose predictions were accepted in bulk, and so teach nothing")
    finished = [image for image in seen if image.annotations or image.reviewed or complete]
    if empty := len(seen) - len(finished):
        warn(
            f"left out {count(empty, 'image')} with no annotations in {path}, which may not have been labelled yet. "
            "If there is nothing to label in them, give --complete"
        )
    failures.add_alike([f"{path}: {problem}" for problem in coco.problems])
    files = match_renamed((image.file_name for image in coco.images), folder)
    found = [(image, files[image.file_name]) for image in finished]
    if folder.path.is_dir():
        failures.add_alike([file for _, file in found if not isinstance(file, Path)])
    examples = [Example(folder.name_of(file), file, image.truth) for image, file in found if isinstance(file, Path)]
    return Dataset(path, coco.labels, examples, frozenset() if complete else coco.unused)


def _from_export(tasks: list[ExportedTask], path: Path, images: Path, failures: Failures, complete: bool) -> Dataset:
    labels: dict[str, str] = {}
    usable = []
    sources = locate(tasks, images)
    if images.is_dir():
        failures.add_alike([source for source in sources if isinstance(source, InputError)])
    for task, source in zip(tasks, sources, strict=True):
        if not isinstance(source, InputError):
            with failures.guard(task.name):
                usable.append((task, source, [labels.setdefault(label_key(label), label) for label in task.labels]))
    unasked = unasked_labels([(task, used) for task, _, used in usable], () if complete else labels)
    if older := sum(map(bool, unasked)):
        warn(
            f"{count(older, 'image')} of {path} may have been labelled before a label was offered there, and teach "
            "nothing about that label. If every label was offered all along, give --complete"
        )
    examples = []
    for (task, source, _), keys in zip(usable, unasked, strict=True):
        best = task.annotations[-1]
        name = f"{task.name} ({source.name})" if isinstance(source, Path) else task.name
        truth = partial(_truth, task, keys)
        examples.append(Example(name, source, truth, best.teacher, best.time, best.ground_truth, best.seconds))
    return Dataset(path, tuple(sorted(labels.values())), sorted(examples, key=lambda example: example.time or 0))


def _truth(task: ExportedTask, unasked: frozenset[str], shape: Shape) -> Truth:
    regions = task.regions(shape)
    return Truth(regions, *decode_unfinished(task.annotations[-1].result, None, shape, regions), unasked)


def _joined(truth: Callable[[Shape], Truth], old: str, new: str, shape: Shape) -> Truth:
    return truth(shape).joined(old, new)
