"""`studio --annotations`: finished labels become the annotations of their images' tasks."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from insightseg.batch.dataset import Dataset, distinct, read_dataset
from insightseg.batch.running import Failures
from insightseg.batch.workbench import split_labels
from insightseg.label_studio import projects
from insightseg.label_studio.client import LabelStudio
from insightseg.label_studio.config import Tool, parse_config
from insightseg.label_studio.crowds import MAX_PAINTED
from insightseg.label_studio.export import ExportedTask, locate
from insightseg.label_studio.shapes import is_painted
from insightseg.label_studio.templates import with_polygons
from insightseg.launcher.drawing import as_result, is_crowd
from insightseg.launcher.state import Imported
from insightseg.terminal import err, plain, progress, warn
from insightseg.wording import count
from insightseg_core.data.images import read_image_bytes
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.errors import InputError
from insightseg_core.formats.labelled import Example

_IMAGES_TO_JUDGE = 20  # whether a set has outlines


@dataclass(frozen=True)
class Finished:
    dataset: Dataset
    tool: Tool
    """The one that suits its regions."""
    masks: set[Path]


@dataclass
class _Totals:
    images: int = 0
    regions: int = 0
    kept: int = 0
    """Tasks that already had someone's work."""
    prompts: int = 0
    crowds: int = 0
    """Images with more painted regions than the editor takes."""


def read_finished(images: Path | None, annotations: Path, labels: str | None, *, complete: bool) -> Finished:
    """Labels that cannot be read are named, and the rest go on. With `labels`, only those are loaded."""
    if images is None:
        raise InputError("--annotations needs the images too, as in `studio photos/ --annotations masks/`")
    dataset = read_dataset(images, annotations, Failures(), complete=complete, labels=labels)
    chosen = {*map(label_key, split_labels(labels or "", dataset.labels))}
    if chosen and not chosen.intersection(map(label_key, dataset.labels)):
        raise InputError(f"{annotations} has none of --labels; it has {', '.join(dataset.labels[:50])}")
    tool = Tool.RECTANGLE if _has_only_boxes(dataset) else Tool.BRUSH
    return Finished(dataset, tool, {mask.resolve() for mask in dataset.masks})


def _has_only_boxes(dataset: Dataset) -> bool:
    """Judged by the first images that have regions."""
    policy, boxes = Policy(dataset.labels[:1]), 0
    for example in dataset.examples:
        try:
            regions = example.truth(example.load(policy)[0].shape).regions
        except InputError:
            continue  # it is reported when it is loaded
        if not all(region.box_only for region in regions):
            return False
        if (boxes := boxes + bool(regions)) == _IMAGES_TO_JUDGE:
            break
    return boxes > 0


def load_annotations(studio: LabelStudio, project: Imported, finished: Finished) -> None:
    """Each image is loaded once, and never into a task that has an annotation or a draft."""
    dataset, failures, xml = finished.dataset, Failures(), studio.project(project.id).label_config
    policy, totals, ious = Policy(parse_config(xml).labels), _Totals(), []
    examples = {_digest(example): example for example in distinct(dataset.examples, failures)}
    _find_tasks(studio, project, examples)
    with progress() as bar:
        for digest, example in bar.track(examples.items(), description="Loading annotations"):
            if digest in project.loaded:
                continue
            with failures.guard(example.name):
                if digest not in project.tasks:
                    raise InputError("the project has no task for this image, so its labels are left out")
                task = next(studio.tasks(project.id, ids=[project.tasks[digest]]), None)
                if task is None:  # it was deleted on purpose
                    continue
                if task.annotations or studio.drafts(task.id):
                    totals.kept += 1
                    continue
                picture, truth = example.load(policy)
                if is_crowd(truth) and not project.control_chosen and (roomy := with_polygons(xml)) != xml:
                    projects.set_label_config(studio, project.id, xml := roomy)
                drawn = as_result(truth, parse_config(xml), picture.shape)
                studio.create_annotation(task.id, {"result": drawn.result})
                project.loaded.add(digest)
                totals.images += 1
                totals.regions += len(truth.regions)
                totals.prompts += drawn.prompts
                totals.crowds += sum(is_painted(entry["value"]) for entry in drawn.result) > MAX_PAINTED
                ious += drawn.ious
    _report(dataset, policy, totals, ious)


def _digest(example: Example) -> str:
    content = read_image_bytes(example.source) if isinstance(example.source, Path) else example.source
    return hashlib.sha256(content).hexdigest()


def _find_tasks(studio: LabelStudio, project: Imported, examples: Mapping[str, Example]) -> None:
    """Earlier versions did not note which task an image became. Those are found by the upload's name."""
    unknown = project.digests - project.tasks.keys()
    if files := {
        it.source.resolve(): key for key, it in examples.items() if key in unknown and isinstance(it.source, Path)
    }:
        tasks = list(studio.tasks(project.id, ids=sorted({*studio.task_ids(project.id)} - {*project.tasks.values()})))
        uploads = [ExportedTask(task.name, str(next(iter(task.data.values()), "")), []) for task in tasks]
        for task, file in zip(tasks, locate(uploads, Path(project.source)), strict=True):
            if isinstance(file, Path) and file.resolve() in files:
                project.tasks[files[file.resolve()]] = task.id


def _report(dataset: Dataset, policy: Policy, totals: _Totals, ious: Sequence[float]) -> None:
    loaded = f"{count(totals.images, 'annotation')} with {count(totals.regions, 'region')}"
    err.print(plain(f"Loaded {loaded} from {dataset.path}."))
    if totals.kept:
        warn(f"loaded nothing into {count(totals.kept, 'task')} with an annotation or a draft")
    if ious:
        warn(
            f"{count(len(ious), 'region')} changed to fit a polygon or rectangle, with a mean IoU of "
            f"{sum(ious) / len(ious):.2f} to the masks; --control brush keeps every pixel"
        )
    if totals.crowds:
        warn(f"the editor will be slow on {count(totals.crowds, 'image')} with more than {MAX_PAINTED} painted regions")
    if totals.prompts:
        warn(f"loaded {count(totals.prompts, 'region')} with only a box as prompts, for someone to outline")
    drawn = {label_key(label) for label in dataset.labels if label not in dataset.unused}
    if totals.images and (missing := [label for label in policy.labels if label_key(label) not in drawn]):
        warn(f"the loaded annotations have no {', '.join(missing[:20])}; add any that their images hold")
