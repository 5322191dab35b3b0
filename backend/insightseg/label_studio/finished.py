"""Which of a project's annotations are its finished labels, and what to call their images."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from insightseg.label_studio.annotations import group_by_region, stored_labels, well_formed
from insightseg.label_studio.config import LabelConfig
from insightseg.label_studio.export import NO_IMAGE, ExportedTask, drawn_on, file_path, only_on, without_prefix
from insightseg.label_studio.messages import Annotation, Task
from insightseg.label_studio.shapes import has_area
from insightseg_core.data.images import SUFFIXES
from insightseg_core.errors import InputError


def finished_images(task: Task, config: LabelConfig) -> list[ExportedTask]:
    """Each image of a finished task. A copy made in bulk counts only if no person labelled or skipped the task."""
    skipped = any(annotation.was_cancelled for annotation in task.annotations)
    if not (usable := [a for a in task.annotations if a.reviewed or not skipped]):
        return []
    best = max(usable, key=lambda a: (a.ground_truth, a.reviewed, a.time if a.reviewed else a.parent_prediction or 0))
    with well_formed("the annotation"):
        best = best.model_copy(update={"result": _as_meant(best, config)})
    others = drawn_on(best) & config.tag_names - {config.image_name}
    if not all(isinstance(task.data.get(tag), str) for tag in others):
        raise InputError(NO_IMAGE)
    # Regions on a tag that the config no longer has were drawn before its image was renamed.
    own = only_on(best, {config.image_name} | drawn_on(best) - others)
    first = ExportedTask(task.name, config.image_url(task.data), [own])
    return [first, *(ExportedTask(task.name, task.data[tag], [only_on(best, {tag})], tag) for tag in sorted(others))]


def file_names(urls: Mapping[tuple[int, str], str]) -> dict[tuple[int, str], str]:
    """A relative path for each task's image, as near to its first name as allows a distinct stem in one folder."""
    paths = {key: _safe_path(url) for key, url in urls.items()}

    def stem(path: PurePosixPath) -> str:
        return "_".join((*path.parts[:-1], path.stem)).casefold()

    claims = Counter(map(stem, paths.values()))
    names = {}
    for (task, field), path in paths.items():
        mark = "-".join(filter(None, (path.stem, f"task{task}", re.sub(r"\W", "", field))))
        unique = path.name and claims[stem(path)] == 1
        names[task, field] = str(path if unique else path.parent / f"{mark}{path.suffix}")
    return names


def _safe_path(url: str) -> PurePosixPath:
    """Below any folder, not hidden, and legal on Windows. Empty if the address does not end in an image's name."""
    parts = (re.sub(r'[\x00-\x1f<>:"|?*]', "_", part).strip(". ") for part in without_prefix(file_path(url)).split("/"))
    path = PurePosixPath(*parts)
    return path if path.suffix.lower() in SUFFIXES else PurePosixPath()


def _as_meant(annotation: Annotation, config: LabelConfig) -> list[dict[str, Any]]:
    """A result that reads without its config: an alias becomes its label, and a smart tool's prompt has none."""
    result = []
    for group in group_by_region(annotation.result, None):
        drawn = next((entry for entry in group if has_area(entry["value"])), {})
        prompts = drawn.get("from_name") in config.prompt_controls
        for entry in group:
            labels = [config.meaning(*stored) or stored[1] for stored in stored_labels([entry])]
            meant = {str(entry["type"]).lower(): [] if prompts else labels} if labels else {}
            result.append({**entry, "value": {**entry["value"], **meant}})
    return result
