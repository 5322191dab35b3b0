"""The subject of an audit, from files. A data set's regions do not carry COCO's ids, so they are put back here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from insightseg.batch.auditing import Subject
from insightseg.batch.dataset import read_dataset
from insightseg.batch.running import Failures
from insightseg.label_studio.export import is_export, match_renamed
from insightseg.terminal import progress, warn
from insightseg.wording import count
from insightseg_core.data.masks import Shape
from insightseg_core.data.policy import Policy
from insightseg_core.errors import InputError
from insightseg_core.formats.coco import CocoImage, read_coco
from insightseg_core.formats.labelled import Example, ImageFolder, Truth
from insightseg_core.formats.text_files import read_json

_MOST_EMPTY = 0.25  # of the images; with more, the set is taken to be only partly labelled


def subject_of_files(
    images: Path, annotations: Path, labels: str | None, failures: Failures, *, complete: bool
) -> Subject:
    """An image with no annotations is where a missed object may be, so it is judged even if it may teach nothing."""
    document = _document(annotations)
    as_given = complete or is_export(document)  # an export says which tasks are finished
    dataset = read_dataset(images, annotations, failures, complete=complete or not as_given, labels=labels)
    policy, entries = dataset.policy(labels, None), _coco_entries(document)
    used = _labels_used(dataset.examples, policy, failures)
    if not (drawn := [label for label in policy.labels if any(label in own for own in used.values())]):
        raise InputError(f"{annotations} has no region to audit")
    empty = set() if as_given else {index for index, own in used.items() if not own}
    if len(empty) > _MOST_EMPTY * len(used):
        warn(
            f"left out {count(len(empty), 'image')} with no annotations in {annotations}, which may not have been "
            "labelled yet. To look for missed objects in them too, give --complete"
        )
        used = {index: own for index, own in used.items() if own}
    examples = [dataset.examples[index] for index in used]
    ids = (raw.get("id") for entry in entries for raw in entry.annotations)
    return Subject(
        annotations.name,
        policy.only(drawn),
        _with_coco_ids(examples, entries, images) if entries else examples,
        unreviewed={position for position, index in enumerate(used) if index in empty},
        numeric_ids={str(id): int(id) for id in ids if isinstance(id, int | float) and id % 1 == 0},
    )


def _labels_used(examples: Sequence[Example], policy: Policy, failures: Failures) -> dict[int, set[str]]:
    """By the index of each example that can be read."""
    used = {}
    with progress() as bar:
        for index, example in bar.track(enumerate(examples), len(examples), description="Reading"):
            with failures.guard(example.name):
                used[index] = {region.label for region in example.load(policy)[1].regions}
    return used


def _document(annotations: Path) -> Any:
    """None for a folder, or a file that is not JSON. `read_dataset` says what is wrong with it, if anything."""
    try:
        return read_json(annotations)
    except InputError:
        return None


def _coco_entries(document: Any) -> Sequence[CocoImage]:
    """Of a document that `read_dataset` has accepted; none if it is not COCO."""
    is_coco = isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()
    return read_coco(document).images if is_coco else ()


def _with_coco_ids(examples: Sequence[Example], entries: Sequence[CocoImage], images: Path) -> list[Example]:
    files = match_renamed((entry.file_name for entry in entries), ImageFolder(images))
    by_file: defaultdict[object, list[CocoImage]] = defaultdict(list)
    for entry in entries:
        by_file[files[entry.file_name]].append(entry)
    return [replace(it, truth=partial(_identified, it.truth, by_file[it.source])) for it in examples]


def _identified(read: Callable[[Shape], Truth], entries: Sequence[CocoImage], shape: Shape) -> Truth:
    """A region gets the id of the annotation that decodes to it. Copies get theirs in order."""
    truth, ids = read(shape), defaultdict(list)
    for entry in entries:
        for raw in entry.annotations:
            for region in replace(entry, annotations=[raw]).truth(shape).regions:
                ids[region.label, region.mask].append("" if raw.get("id") is None else str(raw["id"]))
    regions = (replace(it, id=own.pop(0)) if (own := ids[it.label, it.mask]) else it for it in truth.regions)
    return replace(truth, regions=tuple(regions))
