"""Choosing the project that a run of `studio` opens, and bringing it up to date."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from insightseg.label_studio import projects
from insightseg.label_studio.client import LabelStudio
from insightseg.label_studio.config import Tool, parse_config
from insightseg.label_studio.crowds import has_record
from insightseg.label_studio.messages import Project
from insightseg.label_studio.remarks import asks_to_draw
from insightseg.label_studio.results import Result
from insightseg.label_studio.templates import template, with_labels, with_polygons
from insightseg.launcher.loading import Finished, load_annotations
from insightseg.launcher.photos import SAMPLE_LABELS, for_browser, write_samples
from insightseg.launcher.state import Imported, StudioState
from insightseg.terminal import progress, warn
from insightseg_core.data.images import find_images
from insightseg_core.data.policy import label_key
from insightseg_core.errors import InputError
from insightseg_core.formats.legends import spellings


@dataclass(frozen=True)
class ProjectPlan:
    source: Path
    files: list[Path]
    labels: tuple[str, ...]
    resumable: list[Imported]
    """The one opened last comes first."""


class Workspace:
    def __init__(self, folder: Path) -> None:
        self._samples = folder / "samples"
        self._path = folder / "state.json"
        self.state = StudioState.read(self._path)
        self.state.write(self._path)  # the login must not be lost once Label Studio has it

    def plan(self, images: Path | None, labels: Sequence[str], loaded: Sequence[str] = ()) -> ProjectPlan:
        """The same images resume their projects, unless a label has gone. No arguments resume the last project.

        The labels of `loaded` annotations stand in for `labels`, and are added to those of a resumed project.
        """
        if images is None and not labels and self.state.projects:
            source = Path(self.state.projects[-1].source)
            try:
                files = find_images(source)
            except InputError:
                files = []  # Label Studio has copies, so the images may have been moved
        else:
            source = (images or write_samples(self._samples)).resolve()
            files = find_images(source)
        wanted = {label_key(label) for label in labels}
        resumable = [
            project
            for project in reversed(self.state.projects)
            if project.source == str(source) and (not labels or {*map(label_key, project.labels)} <= wanted)
        ]
        if loaded and not labels:
            labels = tuple(spellings([*(resumable[0].labels if resumable else ()), *loaded]).values())
        if images and not labels and not resumable:
            raise InputError(f"say what to label in {images}, as in --labels Person,Car")
        return ProjectPlan(
            source, files, tuple(labels or (resumable[0].labels if resumable else SAMPLE_LABELS)), resumable
        )

    def open(self, studio: LabelStudio, plan: ProjectPlan, control: str | None, default: str = Tool.BRUSH) -> Imported:
        """The latest project of the plan that draws with `control`, or a new one."""
        configs = {project.id: project.label_config for project in studio.projects()}
        fitting = (p for p in plan.resumable if p.id in configs and (not control or control in _tools(configs[p.id])))
        if project := next(fitting, None):
            if list(plan.labels) != project.labels:
                projects.set_label_config(studio, project.id, with_labels(configs[project.id], plan.labels))
                project.labels = list(plan.labels)
        else:
            title = f"InsightSeg: {plan.source.name}" + (f" ({control})" if control else "")
            created = projects.create_project(studio, title, template(plan.labels, control or default))
            project = Imported(id=created.id, source=str(plan.source), labels=list(plan.labels))
        project.control_chosen |= control is not None
        others = (other for other in self.state.projects if other is not project and other.id in configs)
        self.state.projects = [*others, project]
        self.state.write(self._path)
        return project

    def import_images(self, studio: LabelStudio, project: Imported, files: Sequence[Path]) -> None:
        """Upload the images that are new. A broken one is named, and the rest go on."""
        photos = [file for file in files if file.resolve() not in project.masks]
        try:
            with progress() as bar:
                for file in bar.track(photos, description="Importing new images"):
                    try:
                        with file.open("rb") as stream:
                            digest = hashlib.file_digest(stream, "sha256").hexdigest()
                        if digest not in project.digests:
                            (project.tasks[digest],) = projects.upload_images(studio, project.id, [for_browser(file)])
                            project.digests.add(digest)
                    except OSError as error:
                        warn(f"{file}: {error.strerror}; it is left out")
                    except InputError as error:
                        warn(f"{error}; it is left out")
        finally:
            self.state.write(self._path)

    def load_annotations(self, studio: LabelStudio, project: Imported, finished: Finished) -> None:
        try:
            load_annotations(studio, project, finished)
        finally:
            self.state.write(self._path)


def make_room_for_crowds(studio: LabelStudio, project: Project, results: Sequence[Result]) -> bool:
    """Add a polygon control if these predictions met a crowd, or cannot tell since a label is not learned yet.

    Only at a start: an editor that is open keeps its config, and would drop the regions of a control that it lacks.
    """
    if not any(has_record(result) or asks_to_draw(result) for result in results):
        return False
    config = with_polygons(project.label_config)
    if config != project.label_config:
        projects.set_label_config(studio, project.id, config)
    return config != project.label_config


def _tools(config: str) -> set[str]:
    return {output.tool for output in parse_config(config).outputs.values()}
