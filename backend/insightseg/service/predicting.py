"""One task's prediction, in the form that Label Studio takes."""

import hashlib
import json
import secrets
import time
from dataclasses import dataclass, replace
from typing import Any

from insightseg.label_studio.config import parse_config
from insightseg.label_studio.messages import PredictRequest, Task, prediction_entry
from insightseg.label_studio.prompts import guess_label, read_prompt, suggest
from insightseg.label_studio.results import Encoded, encode
from insightseg.service.context import ServiceContext, policy_of
from insightseg.service.gate import Lane
from insightseg.service.projects import ProjectRecord
from insightseg.service.served import Grade, Served, newest_own
from insightseg_core.data.images import Picture
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Prediction, Usage
from insightseg_core.memory.model import Snapshot
from insightseg_core.models.objects import ASKED

_FIRST_FEW = 3  # lessons about a label, after which annotators are no longer asked to draw it


@dataclass(frozen=True)
class Draft:
    """A prediction that has not been handed out yet."""

    encoded: Encoded
    record: Served
    is_current: bool
    """The task's newest prediction already has these masks."""


def previous_of(context: ServiceContext, project: str, task: Task) -> Served | None:
    return context.served.behind(project, task.id, newest_own(task))


def draft(
    context: ServiceContext, project: ProjectRecord, task: Task, lane: Lane, *, refine: bool = False, redo: bool = False
) -> Draft:
    config, policy, memory = parse_config(project.config), policy_of(project), context.memory(project.memory)
    picture = (context.open_images if lane is Lane.OPEN else context.batch_images).picture(task, config)
    previous = previous_of(context, project.key, task)
    grade = Grade.REFINED if refine else context.grade
    if project.lessons is None:
        context.settle(project)
    if previous and not redo and previous.grade > grade and _still_fits(previous, picture, policy.labels):
        prediction, grade = previous.shown, previous.grade
    else:
        with context.gate.slot(lane):
            engine = context.engine
            prediction = (
                engine.refine(picture, policy, memory).best if refine else engine.predict(picture, policy, memory)
            )
    prediction = replace(prediction, usage=Usage())

    # The id follows from the content, so that every server gives the same answer.
    content = json.dumps([project.key, task.id, project.config, picture.digest, prediction.to_json()], default=float)
    identity = hashlib.sha256(content.encode()).hexdigest()[:16]
    snapshot = memory.snapshot()
    sentences = {insight.id: insight.sentence for insight in snapshot.insights}
    found = {region.label for region in prediction.regions} | {gone.label for gone in prediction.suppressed}
    unknown = [
        name
        for name in config.labels
        if grade is Grade.LOCAL and name not in found and _is_unknown(context, snapshot, name)
    ]
    encoded = encode(prediction, config, identity, sentences, unknown)
    record = Served(identity, picture.digest, grade, encoded.shown, project.version)
    if previous is None or not previous.looks_like(record):
        return Draft(encoded, record, is_current=False)
    # Neither this version nor, if it found nothing to change, the Supervisor need be asked again.
    context.served.store(project.key, task.id, replace(previous, grade=grade, version=project.version))
    return Draft(encoded, record, is_current=True)


def hand_out(context: ServiceContext, project: ProjectRecord, task: Task, made: Draft, version: str) -> dict[str, Any]:
    if not context.memory(project.memory).is_purged(made.record.image):
        context.served.store(project.key, task.id, made.record)
    return prediction_entry(made.encoded, version)


def answer_click(
    context: ServiceContext, project: ProjectRecord, task: Task, request: PredictRequest
) -> dict[str, Any]:
    """A suggestion is not stored: memory did not predict it, so an object added with it still counts as missed."""
    config = parse_config(project.config)
    picture = context.open_images.picture(task, config, reuse=True)
    prompt = read_prompt(request, config, picture.shape)
    if prompt is None:
        return prediction_entry(Encoded([], Prediction(picture.shape)), project.announced)
    with context.gate.slot(Lane.CLICK):
        mask = context.engine.segment(picture, box=prompt.box, points=prompt.points)
    if prompt.label is None and mask:
        served = context.served.latest(project.key, task.id, time.time())
        prompt = replace(prompt, label=guess_label(mask, served.shown if served else None, request, config))
    return prediction_entry(suggest(prompt, mask, config, f"smart_{secrets.token_hex(5)}"), project.announced)


def _is_unknown(context: ServiceContext, snapshot: Snapshot, label: str) -> bool:
    """Whether no detector was trained on the label, and memory has yet to be taught it."""
    lessons = sum(insight.lessons for insight in snapshot.insights if label_key(insight.label) == label_key(label))
    return lessons < _FIRST_FEW and all(name.startswith(ASKED) for name in context.engine.perception.classes_for(label))


def _still_fits(previous: Served, picture: Picture, labels: tuple[str, ...]) -> bool:
    return previous.image == picture.digest and all(region.label in labels for region in previous.shown.regions)
