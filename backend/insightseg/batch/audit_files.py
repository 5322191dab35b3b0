"""The subject of an audit, from files. A data set's regions do not carry COCO's ids, so they are put back here."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from insightseg.batch.auditing import Subject
from insightseg.batch.dataset import read_dataset
from insightseg.batch.running import Failures
from insightseg.label_studio.export import match_renamed
from insightseg_core.data.masks import Shape
from insightseg_core.formats.coco import CocoImage, read_coco
from insightseg_core.formats.labelled import Example, ImageFolder, Truth


def subject_of_files(
    images: Path, annotations: Path, labels: str | None, failures: Failures, *, complete: bool
) -> Subject:
    dataset = read_dataset(images, annotations, failures, complete=complete)
    policy, entries = dataset.policy(labels, None), _coco_entries(annotations)
    ids = (raw.get("id") for entry in entries for raw in entry.annotations)
    numeric = {str(id): int(id) for id in ids if isinstance(id, int | float) and float(id).is_integer()}
    examples = _with_coco_ids(dataset.examples, entries, images) if entries else dataset.examples
    return Subject(annotations.name, policy, examples, numeric_ids=numeric)


def _coco_entries(annotations: Path) -> Sequence[CocoImage]:
    """Of a file that `read_dataset` has accepted; none if it is not COCO."""
    try:
        document = json.loads(annotations.read_bytes())
    except (OSError, ValueError):
        return ()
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
