"""Turns into annotations the predictions for which a project's record supports a bound on errors; and undoes that."""

import hashlib
from collections.abc import Iterator, Sequence
from enum import StrEnum

import httpx

from insightseg.label_studio.client import LabelStudio, LabelStudioError, NotFoundError
from insightseg.label_studio.crowds import has_record
from insightseg.label_studio.messages import Task
from insightseg.label_studio.unseen import as_annotation
from insightseg.service.context import ServiceContext, policy_of
from insightseg.service.gate import Lane
from insightseg.service.learning import episode_key
from insightseg.service.predicting import draft, previous_of
from insightseg.service.served import Grade, newest_own
from insightseg_core.errors import InputError
from insightseg_core.evaluation.acceptance import Limit, checked_images


class Verdict(StrEnum):
    SAFE = "accepted"
    SAMPLED = "left for people at random"
    RISKY = "too doubtful"
    UNPREDICTED = "without a prediction of the local Worker"
    OUTDATED = "with an outdated prediction"
    CROWDED = "with more regions than the editor shows"
    IN_HAND = "skipped or being labelled"
    CHANGED = "changed meanwhile"


class Undoing(StrEnum):
    REMOVED = "removed"
    EDITED = "kept, since a person has saved them"
    IN_HAND = "kept, since their tasks have drafts"


class Acceptance:
    def __init__(self, context: ServiceContext, studio: LabelStudio, number: int) -> None:
        if context.grade is not Grade.LOCAL:
            raise InputError("only the local Worker's predictions can be accepted unseen, and INSIGHTSEG_VLM is set")
        found = studio.project(number)
        project = context.projects.find(found.uid)
        if project is None or project.config != found.label_config:
            raise InputError(
                f"project {number} has no predictions for its present labels in this database; "
                f"run `insightseg prelabel --project {number}`, and have people check some"
            )
        self._context, self._studio, self._project = context, studio, project
        memory = context.memory(project.memory)
        self._version_holds = context.projects.version_holds(project, memory.snapshot())
        self.title = found.title
        self.record = checked_images(memory.view(), episode_key(project.key, ""), policy_of(project).labels)
        self._predictions: dict[int, int] = {}

    def judge(self, task: Task, limit: Limit) -> Verdict:
        """A prediction that may be older than the memory is made again, and must come out the same."""
        if task.annotations or task.draft_exists:
            return Verdict.IN_HAND
        stored, served = newest_own(task), previous_of(self._context, self._project.key, task)
        if stored is None or served is None or served.shown.risk is None:
            return Verdict.UNPREDICTED
        if has_record(stored.result):
            return Verdict.CROWDED
        if not (self._version_holds and served.version == self._project.version) and served.shown.risk <= limit.risk:
            made = draft(self._context, self._project, task, Lane.BATCH)
            if not made.is_current:
                return Verdict.OUTDATED
            served = made.record
        if served.shown.risk is None or served.shown.risk > limit.risk:
            return Verdict.RISKY
        self._predictions[task.id] = stored.id
        return Verdict.SAFE

    def sampled(self, tasks: Sequence[int], share: float) -> set[int]:
        """Those to leave for people: a share, and at least one. Each task's lot is fixed, so a rerun takes none."""
        lots = {task: _lot(self._project.key, task) for task in tasks}
        return {task for task in tasks if lots[task] < share} or set(sorted(tasks, key=lots.__getitem__)[:1])

    def accept(self, number: int) -> Verdict:
        """Of a task that was judged safe. It is read again, since people may be at work."""
        try:
            task = self._studio.task(self._project.number, number)
            stored = newest_own(task)
            if task.annotations or task.draft_exists or stored is None or stored.id != self._predictions[number]:
                return Verdict.CHANGED
            self._studio.create_annotation(number, as_annotation(self._project.key, number, stored.id, stored.result))
        except NotFoundError:
            return Verdict.CHANGED
        except LabelStudioError as error:
            if error.status != httpx.codes.CONFLICT:
                raise
            return Verdict.CHANGED
        return Verdict.SAFE


def undo(studio: LabelStudio, project: int, task: Task, *, dry_run: bool) -> Iterator[Undoing]:
    """Delete what `accept` made of a task, unless someone has worked on it. It is read again first."""
    if not dry_run and any(annotation.unseen for annotation in task.annotations):
        try:
            task = studio.task(project, task.id)
        except NotFoundError:
            return
    for annotation in (annotation for annotation in task.annotations if annotation.made_by_accept):
        if not annotation.unseen or annotation.ground_truth:
            yield Undoing.EDITED
        elif task.draft_exists:
            yield Undoing.IN_HAND
        else:
            if not dry_run:
                studio.delete_annotation(annotation.id)
            yield Undoing.REMOVED


def _lot(project: str, task: int) -> float:
    """From 0 to 1, and unrelated to the task's image and its prediction."""
    return int.from_bytes(hashlib.sha256(f"{project}/{task}".encode()).digest()[:6]) / 2**48
