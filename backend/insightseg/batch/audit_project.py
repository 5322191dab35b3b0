"""The subject of an audit, from a Label Studio project: the labels that `export` would write."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from insightseg.batch.auditing import Subject, TaskLink
from insightseg.batch.running import Failures, ahead, writing
from insightseg.label_studio.annotations import decode_unfinished, with_former_names
from insightseg.label_studio.client import LabelStudio
from insightseg.label_studio.config import LabelConfig, parse_config
from insightseg.label_studio.export import ExportedTask, unasked_labels
from insightseg.label_studio.fetch import FetchError, ImageFetcher
from insightseg.label_studio.finished import file_names, finished_images
from insightseg.label_studio.messages import Project
from insightseg.label_studio.settings import LabelStudioSettings
from insightseg.terminal import progress
from insightseg_core.data.masks import Shape
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.errors import InputError
from insightseg_core.formats.labelled import Example, Truth
from insightseg_core.memory.controls import Controls

_DOWNLOADS = 4  # at a time


class _Downloaded(NamedTuple):
    task: int
    image: ExportedTask
    labels: list[str]
    file: Path


def subject_of_project(
    settings: LabelStudioSettings,
    project: Project,
    controls: Controls,
    folder: Path,
    is_purged: Callable[[str], bool],
    failures: Failures,
) -> Subject:
    """The images are downloaded into `folder`, except those whose digest `is_purged`.

    `controls` are those of the project's memory, for the labels that were renamed there.
    """
    studio, config = settings.require_client(), parse_config(project.label_config)
    config = with_former_names(config, controls.all_names(config.labels, time.time()))
    images = _finished(studio, project, config, failures)
    found = list(_download(ImageFetcher(settings), images, folder, is_purged, failures))
    labels = {label_key(label): label for it in found for label in it.labels}
    if not labels:
        raise InputError(f"project {project.id} has no finished task with a region")
    names = file_names({(it.task, it.image.field): it.image.image_url for it in found})
    unasked = unasked_labels([(it.image, it.labels) for it in found], labels.values())
    examples = [
        Example(names[it.task, it.image.field], it.file, partial(_truth, it.image, keys))
        for it, keys in zip(found, unasked, strict=True)
    ]
    tasks = {
        index: TaskLink(it.task, f"{studio.url}/projects/{project.id}/data?task={it.task}", it.image.image_url)
        for index, it in enumerate(found)
    }
    unreviewed = {index for index, it in enumerate(found) if not it.image.annotations[-1].reviewed}
    return Subject(f"project {project.id}", Policy(tuple(labels.values())), examples, tasks, unreviewed)


def _download(
    fetcher: ImageFetcher,
    images: Iterator[tuple[int, ExportedTask]],
    folder: Path,
    is_purged: Callable[[str], bool],
    failures: Failures,
) -> Iterator[_Downloaded]:
    def fetch(item: tuple[int, ExportedTask]) -> bytes:
        try:
            return fetcher.read(item[1].image_url, item[0])
        except FetchError as error:  # the next task's image may lie on another host
            raise InputError(str(error)) from error

    with closing(ahead(fetch, images, _DOWNLOADS)) as fetched:
        for (task, image), future in fetched:
            with failures.guard(image.name):
                content, labels = future.result(), image.labels
                if is_purged(digest := hashlib.sha256(content).hexdigest()):
                    continue
                with writing(file := folder / digest):
                    file.write_bytes(content)
                url = "" if image.image_url.startswith("data:") else image.image_url
                yield _Downloaded(task, replace(image, image_url=url), labels, file)


def _finished(
    studio: LabelStudio, project: Project, config: LabelConfig, failures: Failures
) -> Iterator[tuple[int, ExportedTask]]:
    ids = sorted(studio.task_ids(project.id, annotated=True))
    with progress() as bar:
        for task in bar.track(studio.tasks(project.id, ids=ids), len(ids), description="Reading"):
            images = []
            with failures.guard(task.name):
                images = finished_images(task, config)
            yield from ((task.id, image) for image in images)


def _truth(image: ExportedTask, unasked: frozenset[str], shape: Shape) -> Truth:
    regions = image.regions(shape)
    return Truth(regions, *decode_unfinished(image.annotations[-1].result, None, shape, regions), unasked)
