"""The output of `label` that Label Studio imports: tasks with their predictions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from insightseg.files.batch import check_writable, replacing
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.export import import_task, local_files_url
from insightseg.label_studio.templates import template
from insightseg_core.coco import write_array
from insightseg_core.errors import InputError
from insightseg_core.guidelines import read_guidelines
from insightseg_core.regions import Prediction


class TasksFile:
    """Without a project's own label config, the brush template is used, and written beside the tasks."""

    def __init__(self, path: Path, labels: Sequence[str], label_config: Path | None, image_url: str | None) -> None:
        self._path, self._image_url = path, image_url
        self._template = None if label_config else template(labels)
        xml = read_guidelines(label_config) if label_config else self._template or ""
        try:
            self._config = parse_config(xml)
        except InputError as error:
            raise InputError(f"{label_config or '--labels'}: {error}") from error
        policy = self._config.policy()
        self._spellings = {label: policy.find(label) or "" for label in labels}
        if unknown := [label for label, own in self._spellings.items() if not own]:
            raise InputError(f"{label_config} has no label {unknown[0]}; it has {', '.join(self._config.labels)}")
        check_writable(path)

    def write(self, results: Iterable[tuple[str, Prediction]], sentences: Mapping[str, str]) -> None:
        with replacing(self._path) as file:
            spelt = ((self._url(name), prediction.relabelled(self._spellings)) for name, prediction in results)
            write_array(file, (import_task(url, found, self._config, "insightseg", sentences) for url, found in spelt))
        if self._template:
            with replacing(self._path.with_name(f"{self._path.stem}.label_config.xml")) as file:
                file.write(f"{self._template}\n")

    def _url(self, name: str) -> str:
        if self._image_url is None:
            return local_files_url(PurePosixPath(name))
        base = self._image_url if self._image_url.endswith(("/", "=")) else f"{self._image_url}/"
        # Label Studio takes the key of a cloud object as it stands, and everything else as a URL.
        return base + (quote(name, errors="surrogateescape") if base.startswith(("/", "http")) else name)
