"""The output of `label` that Label Studio imports: tasks with their predictions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from insightseg.batch.first_release import adopt_tasks
from insightseg.batch.written import WrittenFiles
from insightseg.label_studio.config import LabelConfig, parse_config
from insightseg.label_studio.export import import_task, local_files_url
from insightseg.label_studio.messages import TITLE
from insightseg.label_studio.templates import template, with_polygons
from insightseg_core.data.regions import Prediction
from insightseg_core.errors import InputError
from insightseg_core.formats.coco import write_array
from insightseg_core.guidelines.reading import read_guidelines


def read_config(path: Path) -> LabelConfig:
    xml = read_guidelines(path)
    try:
        return parse_config(xml)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


class TasksFile:
    """Without a project's own label config, the brush template with polygons for crowds is written beside them."""

    def __init__(
        self, path: Path, writer: str, labels: Sequence[str], config: LabelConfig | None, image_url: str | None
    ) -> None:
        self._path, self._image_url, self._record = path, image_url, WrittenFiles(path.parent, writer)
        self._template = "" if config else with_polygons(template(labels))
        self._template_path = path.parent / f"{path.stem}.label_config.xml"
        self._config = config or parse_config(self._template)
        policy = self._config.policy()
        self._spellings = {label: policy.find(label) or "" for label in labels}
        if unknown := [label for label, own in self._spellings.items() if not own]:
            raise InputError(f"--label-config has no label {unknown[0]}; it has {', '.join(self._config.labels)}")
        adopt_tasks(self._record, path.name, self._template_path.name)
        self._record.claim(path)
        if self._template:
            self._record.claim(self._template_path)

    def write(self, results: Iterable[tuple[str, Prediction]], sentences: Mapping[str, str]) -> None:
        with self._record.replacing(self._path.name) as file:
            spelt = ((self._url(name), prediction.relabelled(self._spellings)) for name, prediction in results)
            write_array(file, (import_task(url, found, self._config, TITLE, sentences) for url, found in spelt))
        if self._template:
            with self._record.replacing(self._template_path.name) as file:
                file.write(f"{self._template}\n")

    def _url(self, name: str) -> str:
        if self._image_url is None:
            return local_files_url(PurePosixPath(name))
        base = self._image_url if self._image_url.endswith(("/", "=")) else f"{self._image_url}/"
        # Label Studio takes the key of a cloud object as it stands, and everything else as a URL.
        return base + (quote(name, errors="surrogateescape") if base.startswith(("/", "http")) else name)
