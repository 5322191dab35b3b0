"""Making a project and filling it with images."""

from collections.abc import Sequence

from insightseg.label_studio.client import LabelStudio
from insightseg.label_studio.messages import Project
from insightseg_core.guidelines.outline import to_html

_TITLE_LENGTH = 50


def create_project(studio: LabelStudio, title: str, label_config: str) -> Project:
    body = {"title": title[:_TITLE_LENGTH], "label_config": label_config}
    return Project.parse(studio.call("POST", "/api/projects/", json=body))


def set_label_config(studio: LabelStudio, project: int, label_config: str) -> None:
    studio.call("PATCH", f"/api/projects/{project}/", json={"label_config": label_config})


def set_instructions(studio: LabelStudio, project: int, guidelines: str) -> None:
    """Guidelines in Markdown, plain text or HTML. Label Studio shows HTML, and removes scripts from it."""
    studio.call("PATCH", f"/api/projects/{project}/", json={"expert_instruction": to_html(guidelines)})


def upload_images(studio: LabelStudio, project: int, files: Sequence[tuple[str, bytes]]) -> list[int]:
    """Make a task of each file name and content, and return the tasks' ids."""
    parts = [(f"file{index}", file) for index, file in enumerate(files)]
    reply = studio.call("POST", f"/api/projects/{project}/import", params={"return_task_ids": "true"}, files=parts)
    return list(reply["task_ids"])
