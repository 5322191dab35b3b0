"""Writing out a Label Studio project's finished labels."""

from __future__ import annotations

import io
import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from insightseg.batch.journal import Journal, open_journal
from insightseg.batch.per_image import Folders, stems
from insightseg.batch.running import Failures, ahead
from insightseg.batch.written import WrittenFiles
from insightseg.batch.yolo_set import YoloSet
from insightseg.label_studio.annotations import decode_unfinished, with_former_names
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.export import ExportedTask, unasked_labels
from insightseg.label_studio.fetch import FetchError, ImageFetcher
from insightseg.label_studio.finished import file_names, finished_images
from insightseg.label_studio.settings import LabelStudioSettings
from insightseg.terminal import out, plain, progress, warn
from insightseg.wording import count
from insightseg_core.data.images import Picture, decode_picture
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.regions import Prediction
from insightseg_core.errors import InputError
from insightseg_core.formats.coco import unfinished_field, write_coco
from insightseg_core.formats.labelled import Truth
from insightseg_core.formats.png_masks import INSTANCE_LABELS
from insightseg_core.memory.controls import Controls

_DOWNLOADS = 4  # at a time

_Key = tuple[int, str]
"""A task's id, and which of its images."""


@dataclass(frozen=True)
class Targets:
    coco: Path
    images: Path | None = None
    masks: Path | None = None
    instances: Path | None = None
    yolo: Path | None = None


class Export:
    """One run of `export`. Tasks are read twice, so that all names are checked first and no masks pile up in memory."""

    def __init__(
        self,
        settings: LabelStudioSettings,
        project: int,
        targets: Targets,
        failures: Failures,
        controls_of: Callable[[str], Controls],
    ) -> None:
        """`controls_of` gives those of the memory of a project's uid, for the labels that were renamed there."""
        self._studio, self._fetcher = settings.require_client(), ImageFetcher(settings)
        self._project, self._targets, self._failures = self._studio.project(project), targets, failures
        config = parse_config(self._project.label_config)
        self._config = with_former_names(config, controls_of(self._project.uid).all_names(config.labels, time.time()))
        writer = f"the export of project {self._project.uid}"
        self._record = WrittenFiles(targets.coco.parent, writer)
        self._images = WrittenFiles(targets.images, writer) if targets.images else None
        self._folders = Folders(writer, targets.masks, targets.instances)
        self._instances = WrittenFiles(targets.instances, writer) if targets.instances else None
        self._instance_labels: dict[str, list[str]] = {}
        self._yolo = YoloSet(targets.yolo, writer) if targets.yolo else None
        self._origins: dict[str, dict[str, Any]] = {}
        self._unasked: dict[_Key, frozenset[str]] = {}
        self._totals: Counter[str] = Counter()

    def run(self, home: Path) -> None:
        coco = self._targets.coco
        if self._targets.images:
            self._folders.originals(self._targets.images, ())
        self._record.claim(coco)
        names, policy = self._plan()
        if self._instances:
            self._instances.claim(self._instances.folder / INSTANCE_LABELS)
        self._folders.claim(names.values(), policy.labels)
        if self._yolo:
            self._yolo.claim(names.values(), policy.labels)
        with open_journal(home, coco) as journal:
            self._export(names, policy, journal)
            if not self._origins:
                raise InputError(f"no task could be exported, and {coco} was not written")
            with self._record.replacing(coco.name) as file:
                write_coco(file, policy.labels, lambda: ((n, journal[n]) for n in self._origins), {}, self._origins)
            journal.discard()
        if self._yolo:
            self._yolo.split(policy.labels)
        if self._instances:
            files = stems(names.values())
            masks = {f"{files[name]}.png": labels for name, labels in self._instance_labels.items()}
            with self._instances.replacing(INSTANCE_LABELS) as file:
                json.dump({"labels": policy.labels, "masks": masks}, file, ensure_ascii=False)
        if not self._failures.messages:
            self._folders.prune()
            if self._yolo:
                self._yolo.prune()
        self._summarise()

    def _finished(self, ids: Sequence[int], activity: str) -> Iterator[tuple[_Key, ExportedTask]]:
        with progress() as bar:
            for task in bar.track(self._studio.tasks(self._project.id, ids=ids), len(ids), description=activity):
                images = []
                with self._failures.guard(task.name):
                    images = finished_images(task, self._config)
                yield from (((task.id, image.field), image) for image in images)

    def _plan(self) -> tuple[dict[_Key, str], Policy]:
        """The name of each image, and the labels: the config's, and then those that it no longer has."""
        labels = {label_key(label): label for label in self._config.labels}
        urls, used = {}, []
        for key, image in self._finished(sorted(self._studio.task_ids(self._project.id, annotated=True)), "Reading"):
            with self._failures.guard(image.name):
                labels |= {label_key(label): label for label in image.labels if label_key(label) not in labels}
                urls[key] = "" if image.image_url.startswith("data:") else image.image_url
                dated = image.annotations[-1].model_copy(update={"result": []})
                used.append((replace(image, image_url="", annotations=[dated]), image.labels))
        if not urls:
            raise InputError(f"project {self._project.id} has no finished task")
        if former := [*labels.values()][len(self._config.labels) :]:
            warn(f"annotations also use {', '.join(former)}, which the label config does not; they are exported too")
        self._unasked = dict(zip(urls, unasked_labels(used, [it for _, own in used for it in own]), strict=True))
        return file_names(urls), Policy(tuple(labels.values()))

    def _export(self, names: Mapping[_Key, str], policy: Policy, journal: Journal) -> None:
        images = self._finished(sorted({task for task, _ in names}), "Exporting")
        with closing(ahead(self._fetch, (item for item in images if item[0] in names), _DOWNLOADS)) as fetched:
            for (key, image), future in fetched:
                with self._failures.guard(image.name):
                    content, picture = future.result()
                    best = image.annotations[-1]
                    regions = Truth(image.regions(picture.shape)).under(policy).regions
                    areas, points = decode_unfinished(best.result, None, picture.shape, regions)
                    loose = [point for point in points if not any(point.lies_on(r.mask) for r in regions)]
                    # Smallest first, so that in a PNG no region is hidden by a larger one.
                    labelled = Prediction(picture.shape, tuple(sorted(regions, key=lambda region: region.mask.area)))
                    name = self._write(names[key], content, picture, labelled, policy.labels)
                    journal.add(name, labelled)
                    unasked = [label for label in policy.labels if label_key(label) in self._unasked[key]]
                    unfinished = unfinished_field(areas, loose, unasked)
                    self._origins[name] = {"task_id": key[0], "reviewed": best.reviewed} | unfinished
                    self._totals.update(regions=len(regions), bulk=not best.reviewed, marks=len(areas) + len(loose))

    def _write(self, name: str, content: bytes, picture: Picture, labelled: Prediction, labels: Sequence[str]) -> str:
        """Write one image's files, and return its `file_name`."""
        file_name = _with_suffix(name, content)
        if self._images:
            self._images.put(file_name, content)
        self._folders.write(name, picture, labelled, labels)
        self._instance_labels[name] = [region.label for region in labelled.regions]
        if self._yolo:
            self._yolo.write(name, content, picture, labelled, labels)
        return file_name

    def _fetch(self, item: tuple[_Key, ExportedTask]) -> tuple[bytes, Picture]:
        (task, _), image = item
        try:
            content = self._fetcher.read(image.image_url, task)
        except FetchError as error:  # the next task's image may lie on another host
            raise InputError(str(error)) from error
        return content, decode_picture(content, image.name)

    def _summarise(self) -> None:
        totals, done = self._totals, count(len(self._origins), "image")
        bulk = f", {totals['bulk']:,} of them accepted in bulk," if totals["bulk"] else ""
        out.print(
            plain(f"Exported {done}{bulk} with {count(totals['regions'], 'region')}. Wrote {self._targets.coco}.")
        )
        folders = [str(it) for it in (self._targets.masks, self._targets.instances, self._targets.yolo) if it]
        if totals["bulk"] and folders:
            warn(
                f"{' and '.join(folders)} cannot mark what was accepted in bulk; do not judge a model by the images "
                f"that have `reviewed: false` in {self._targets.coco}"
            )
        if totals["marks"]:
            warn(f"left out {count(totals['marks'], 'mark')} with no label or no outline; see `unfinished` in the file")


def _with_suffix(name: str, content: bytes) -> str:
    """A data URL, or an address that ends in an id, does not say what kind of file it is."""
    if PurePosixPath(name).suffix:
        return name
    kind = str(Image.open(io.BytesIO(content)).format).lower()
    return f"{name}.{'jpg' if kind in ('jpeg', 'mpo') else kind}"
