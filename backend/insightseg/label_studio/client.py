"""Label Studio's projects, tasks and predictions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import count, islice
from typing import Any

from insightseg.label_studio.messages import TEACHER_PREFIX, Project, StoredPrediction, Task
from insightseg.label_studio.session import LabelStudioError, NotFoundError, Session

__all__ = ["LabelStudio", "LabelStudioError", "NotFoundError"]

_PAGE = 50  # tasks come with every mask of every annotation and prediction
_ID_PAGE = 1000
_LIGHT_FIELDS = "id,is_labeled,total_annotations,cancelled_annotations"


class LabelStudio(Session):
    def project(self, project: int) -> Project:
        return Project.parse(self._get(f"/api/projects/{project}/", f"project {project}"))

    def projects(self) -> list[Project]:
        found: list[Project] = []
        for page in count(1):
            reply = self.call("GET", "/api/projects/", params={"page": page, "page_size": 100})
            found += map(Project.parse, reply["results"])
            if not reply["next"]:
                break
        return found

    def task(self, project: int, task: int) -> Task:
        """Read from the list, because opening a task by its id makes Label Studio ask the backend to predict."""
        for found in self.tasks(project, ids=[task]):
            return found
        raise NotFoundError(f"project {project} has no task {task}")

    def tasks(
        self, project: int, *, view: int | None = None, ids: Sequence[int] | None = None, annotated: bool = False
    ) -> Iterator[Task]:
        """Tasks with their annotations, predictions and drafts, and image addresses as stored.

        The ids are listed first, so that no task is passed over when the caller's own work changes a view's pages.
        """
        if view is not None or ids is None or annotated:
            ids = self.task_ids(project, view=view, ids=ids, annotated=annotated)
        for start in range(0, len(ids), _PAGE):
            batch = list(ids[start : start + _PAGE])
            query = json.dumps({"selectedItems": {"all": False, "included": batch}})
            rows = self._rows(project, {"query": query, "fields": "all", "page_size": _PAGE})
            found = {task.id: task for task in map(Task.parse, rows)}
            yield from (found[task] for task in batch if task in found)

    def task_ids(
        self,
        project: int,
        *,
        view: int | None = None,
        ids: Sequence[int] | None = None,
        annotated: bool = False,
        unlabelled: bool = False,
        changed_since: float | None = None,
    ) -> list[int]:
        """In the view's order. Those of `ids` that the project lacks are left out. A view overrides `changed_since`."""
        params: dict[str, Any] = {"include": _LIGHT_FIELDS, "page_size": _ID_PAGE}
        if view is not None:
            params["view"] = view
        if changed_since is not None:
            moment = datetime.fromtimestamp(changed_since, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            params["query"] = _query(("updated_at", "greater", "Datetime", moment))
        wanted = None if ids is None else set(ids)
        found = (
            row["id"]
            for row in self._rows(project, params)
            if (wanted is None or row["id"] in wanted)
            and (not annotated or row["total_annotations"] or row["cancelled_annotations"])
            and not (unlabelled and row["is_labeled"])
        )
        return list(dict.fromkeys(found))

    def upcoming(self, project: int, *, after: int, limit: int) -> list[Task]:
        """The first unlabelled tasks with an id above `after`, in one request."""
        query = _query(("id", "greater", "Number", after), ("completed_at", "empty", "Datetime", True))
        rows = self._rows(project, {"query": query, "fields": "all", "page_size": limit})
        return [Task.parse(row) for row in islice(rows, limit)]

    def model_versions(self, project: int) -> dict[int, list[str]]:
        """The versions of each task's predictions."""
        field = "predictions_model_versions"
        rows = self._rows(project, {"include": f"id,{field}", "fields": "all", "page_size": _ID_PAGE})
        return {row["id"]: [version.strip() for version in row[field].split(",")] for row in rows}

    def streams_by_id(self, project: int) -> bool:
        """Whether the label stream opens the tasks in the order of their ids, from whichever tab it is started."""
        tabs = (view["data"] or {} for view in self.call("GET", "/api/dm/views/", params={"project": project}))
        rearranged = any(tab.get("ordering") or (tab.get("filters") or {}).get("items") for tab in tabs)
        return not rearranged and self.project(project).sampling == "Sequential sampling"

    def prediction(self, prediction: int) -> StoredPrediction | None:
        try:
            return StoredPrediction.parse(self.call("GET", f"/api/predictions/{prediction}/"))
        except NotFoundError:
            return None

    def drafts(self, task: int) -> list[dict[str, Any]]:
        """Everyone's."""
        return list(self._get(f"/api/tasks/{task}/drafts", f"task {task}"))

    def email_of(self, teacher: str) -> str:
        """Of the user whom `Annotation.teacher` stands for."""
        return str(self.call("GET", f"/api/users/{teacher.removeprefix(TEACHER_PREFIX)}/").get("email") or "")

    def create_prediction(self, task: int, entry: Mapping[str, Any]) -> int:
        """Store a `prediction_entry`."""
        return int(self.call("POST", "/api/predictions/", json={**entry, "task": task})["id"])

    def restamp_prediction(self, prediction: int, version: str) -> None:
        """Change only the model version of a stored prediction."""
        self.call("PATCH", f"/api/predictions/{prediction}/", json={"model_version": version})

    def rescore_prediction(self, prediction: int, score: float) -> None:
        self.call("PATCH", f"/api/predictions/{prediction}/", json={"score": score})

    def create_annotation(self, task: int, body: Mapping[str, Any]) -> None:
        self.call("POST", f"/api/tasks/{task}/annotations/", json=body)

    def delete_annotation(self, annotation: int) -> None:
        self.call("DELETE", f"/api/annotations/{annotation}/")

    def _get(self, path: str, what: str, **options: Any) -> Any:
        try:
            return self.call("GET", path, **options)
        except NotFoundError:
            raise NotFoundError(f"Label Studio at {self.url} has no {what}") from None

    def _rows(self, project: int, params: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        what = f"project {project}" + (f" with a view {params['view']}" if "view" in params else "")
        seen = 0
        for page in count(1):
            query = {**params, "project": project, "resolve_uri": "false", "page": page}
            try:
                reply = self._get("/api/tasks/", what, params=query)
            except NotFoundError:
                if page == 1:
                    raise
                raise LabelStudioError(f"tasks of {what} went while they were being listed; try again") from None
            yield from reply["tasks"]
            seen += len(reply["tasks"])
            if seen >= reply["total"] or not reply["tasks"]:
                return


def _query(*filters: tuple[str, str, str, object]) -> str:
    """The Data Manager's filters, each a field, an operator, a type and a value."""
    items = [
        {"filter": f"filter:tasks:{field}", "operator": operator, "type": kind, "value": value}
        for field, operator, kind, value in filters
    ]
    return json.dumps({"filters": {"conjunction": "and", "items": items}, "ordering": ["tasks:id"]})
