"""Typed views of what Label Studio sends, and the replies to it. Fields that hold secrets are never read."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import (
    AliasChoices,
    AliasPath,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
)

from insightseg.label_studio.results import Encoded, Result
from insightseg.label_studio.unseen import mark_of
from insightseg_core.errors import InputError

HEALTHY = {"status": "UP"}
TEACHER_PREFIX = "user "
TITLE = "InsightSeg"
"""The backend's title, and the model version of each task's newest prediction.

Label Studio's score column and Create Annotations From Predictions take only the version that equals the title.
"""


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value or []


def _id_of(value: Any) -> Any:
    """Some endpoints give an object where others give its id."""
    return value.get("id") if isinstance(value, dict) else value


def _object(value: Any) -> Any:
    value = json.loads(value) if isinstance(value, str) and value.strip() else value
    return value if isinstance(value, dict) else {}


Listed = BeforeValidator(_listed)
Id = Annotated[int, Field(ge=0, lt=2**63)]
OptionalId = Annotated[Id | None, BeforeValidator(_id_of)]
Text = Annotated[str, BeforeValidator(lambda value: value or "")]
ProjectUid = Annotated[str, Field(pattern=r"^[0-9]{1,18}(\.[0-9]{1,18})?$", coerce_numbers_to_str=True)]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, hide_input_in_errors=True)

    @classmethod
    def parse(cls, body: Any) -> Self:
        """Read JSON text or parsed JSON. An error names the field and does not repeat the body."""
        try:
            return cls.model_validate_json(body) if isinstance(body, bytes | str) else cls.model_validate(body)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"])) or "the body"
            raise InputError(f"not a valid Label Studio {cls.__name__}: {where}: {problem['msg']}") from None


class Annotation(Message):
    id: Id = 0
    task: OptionalId = None
    result: Annotated[Result, Listed] = Field(default=[], repr=False)
    was_cancelled: bool = False
    ground_truth: bool = False
    parent_prediction: OptionalId = None
    parent_annotation: OptionalId = None
    completed_by: OptionalId = None
    lead_time: float | None = None
    import_id: Annotated[int | None, BeforeValidator(lambda value: value if isinstance(value, int) else None)] = None
    created_at: AwareDatetime | None = None
    updated_at: AwareDatetime | None = None

    @property
    def time(self) -> float:
        """When this revision was saved, in seconds since 1970."""
        saved = self.updated_at or self.created_at
        return saved.timestamp() if saved else 0.0

    @property
    def created(self) -> float:
        """When it was first saved."""
        return self.created_at.timestamp() if self.created_at else self.time

    @property
    def seconds(self) -> float | None:
        """How long it was open in the editor."""
        return self.lead_time if self.lead_time and 0 < self.lead_time < math.inf else None

    @property
    def teacher(self) -> str:
        return "" if self.completed_by is None else f"{TEACHER_PREFIX}{self.completed_by}"

    @property
    def made_by_accept(self) -> bool:
        return self.import_id is not None and self.import_id < 0

    @property
    def unseen(self) -> bool:
        """`accept` made it, and nobody has saved or changed it since."""
        return self.made_by_accept and self.lead_time is None and self.import_id == mark_of(self.result)

    @property
    def reviewed(self) -> bool:
        """False for a skip, for copies made in bulk and for what is `unseen`. They all look like approval."""
        if self.was_cancelled or (self.lead_time is None and self.parent_annotation is not None):
            return False
        if self.made_by_accept:
            return not self.unseen
        from_editor = self.lead_time is not None or any("origin" in entry for entry in self.result)
        # Deleting a prediction clears the link to it, and then only the scores tell a conversion from an import.
        converted = self.parent_prediction is not None or any("score" in entry for entry in self.result)
        return from_editor or not converted


class StoredPrediction(Message):
    id: Id = 0
    model_version: Text = ""
    result: Annotated[Result, Listed] = Field(default=[], repr=False)
    score: float | None = None


class Task(Message):
    id: Id = 0
    data: dict[str, Any] = Field(default={}, repr=False)
    is_labeled: bool = False
    annotations: Annotated[list[Annotation], Listed] = []
    predictions: Annotated[list[StoredPrediction], Listed] = []
    drafts: Annotated[list[dict[str, Any]], Listed] = Field(default=[], repr=False)
    """Only those of the user who asked."""
    draft_exists: bool | None = None
    """Anyone's."""

    @property
    def name(self) -> str:
        return f"task {self.id}"

    def bare(self) -> Task:
        """Only what is needed to fetch the image."""
        return Task(id=self.id, data=self.data)


class Project(Message):
    id: Id
    title: Text = ""
    label_config: Text = ""
    instructions: Text = Field(default="", validation_alias="expert_instruction")
    created_at: AwareDatetime | None = None
    model_version: Text = ""
    """Whose predictions the label stream shows."""
    sampling: Text = ""
    trains_on_save: int | None = Field(default=None, validation_alias="min_annotations_to_start_training")
    """If set, Label Studio sends START_TRAINING before the event of each saved annotation."""

    @property
    def uid(self) -> str:
        """The name in /setup and /predict. The time of creation tells apart projects of different instances."""
        return f"{self.id}.{int(self.created_at.timestamp())}" if self.created_at else str(self.id)


class SetupRequest(Message):
    """Its `hostname` and `access_token` are not read: anyone can claim a host."""

    project: ProjectUid
    label_config: str = Field(validation_alias=AliasChoices("schema", "label_config"))
    extra_params: Annotated[dict[str, Any], BeforeValidator(_object)] = {}

    @property
    def memory(self) -> str | None:
        name = self.extra_params.get("memory")
        return str(name) if name else None


class PredictRequest(Message):
    project: ProjectUid
    label_config: Text = ""
    tasks: list[Task]
    smart: dict[str, Any] | None = Field(default=None, validation_alias=AliasPath("params", "context"), repr=False)

    @property
    def interactive(self) -> bool:
        return bool(self.smart)

    @property
    def context(self) -> Result:
        return (self.smart or {}).get("result") or []


class Event(Message):
    """A webhook. Label Studio gives `annotation` and `task` as objects or as lists, by the action."""

    action: str
    project: Project | None = None
    annotation: Annotated[list[Annotation], Listed] = []
    annotations: Annotated[list[Annotation], Listed] = []
    task: Annotated[list[Task], Listed] = []
    tasks: Annotated[list[Task], Listed] = []

    @property
    def annotated(self) -> list[tuple[Task, Annotation]]:
        """Created and updated annotations, reviewed or not."""
        if self.action not in ("ANNOTATION_CREATED", "ANNOTATION_UPDATED", "ANNOTATIONS_CREATED"):
            return []
        if not self.annotation or not self.task:
            raise InputError(f'{self.action} lacks its annotation or task; turn on "Send payload" for the webhook')
        tasks: dict[int | None, Task] = {None: self.task[0]} | {task.id: task for task in self.task}
        return [(tasks[annotation.task], annotation) for annotation in self.annotation if annotation.task in tasks]

    @property
    def deleted_annotations(self) -> list[int]:
        return [annotation.id for annotation in self.annotations] if self.action == "ANNOTATIONS_DELETED" else []

    @property
    def created_tasks(self) -> list[Task]:
        return self.tasks if self.action == "TASKS_CREATED" else []

    @property
    def starts_training(self) -> bool:
        return self.action == "START_TRAINING"


def project_id(uid: str) -> int:
    return int(uid.partition(".")[0])


def predict_request(project: Project, task: Task) -> dict[str, Any]:
    """What Label Studio sends when the task is opened."""
    return {"project": project.uid, "label_config": project.label_config, "tasks": [task.model_dump(mode="json")]}


def setup_reply(version: str) -> dict[str, Any]:
    return {"model_version": version}


def prediction_entry(encoded: Encoded, version: str) -> dict[str, Any]:
    return {"result": encoded.result, "score": round(float(encoded.shown.score), 4), "model_version": version}


def predict_reply(entries: Iterable[dict[str, Any] | None]) -> dict[str, Any]:
    """One entry for each task, in order. For None, Label Studio stores nothing and asks again later."""
    return {"results": [[] if entry is None else entry for entry in entries]}
