"""One task's prediction, in the form that Label Studio takes."""

import hashlib
import json
import time
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from insightseg.label_studio.annotations import Entries
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.messages import PredictRequest, Task, prediction_entry
from insightseg.label_studio.prompts import guess_label, read_prompt
from insightseg.label_studio.results import Encoded, encode
from insightseg.label_studio.screen import Screen, draft_with, last_saved, read_screen
from insightseg.service import autosave
from insightseg.service.context import ServiceContext, policy_of
from insightseg.service.gate import Lane
from insightseg.service.projects import ProjectRecord
from insightseg.service.served import Grade, Served, newest_own
from insightseg.service.smart_tools import SmartTools
from insightseg_core.data.arrays import Floats
from insightseg_core.data.clicking import Point, lies_on
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Prediction, Usage
from insightseg_core.errors import InputError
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
        prediction, grade = previous.source or previous.shown, previous.grade
    else:
        with context.gate.slot(lane):
            engine = context.engine
            prediction = (
                engine.refine(picture, policy, memory).best if refine else engine.predict(picture, policy, memory)
            )
    prediction = replace(prediction, usage=Usage(), risk=prediction.risk if grade is Grade.LOCAL else None)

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
    source = prediction if grade > Grade.LOCAL else None
    record = Served(identity, picture.digest, grade, encoded.shown, project.version, source)
    if previous is None or not previous.looks_like(record):
        return Draft(encoded, record, is_current=False)
    # Neither this version nor, if it found nothing to change, the Supervisor need be asked again.
    rescored = replace(previous.shown, score=prediction.score, risk=prediction.risk)
    kept = replace(previous, shown=rescored, grade=grade, version=project.version, source=source)
    context.served.store(project.key, task.id, kept)
    return Draft(encoded, record, is_current=True)


def hand_out(context: ServiceContext, project: ProjectRecord, task: Task, made: Draft, version: str) -> dict[str, Any]:
    if not context.memory(project.memory).is_purged(made.record.image):
        context.served.store(project.key, task.id, made.record)
    return prediction_entry(made.encoded, version)


def answer_click(
    context: ServiceContext, project: ProjectRecord, task: Task, request: PredictRequest
) -> dict[str, Any]:
    """A suggestion is not stored: memory did not predict it, so an object added with it still counts as missed."""
    config, started = parse_config(project.config), time.monotonic()
    picture = context.open_images.picture(task, config, reuse=True)
    prompt = read_prompt(request, config, picture.shape)
    if prompt is None:
        return prediction_entry(Encoded([], Prediction(picture.shape)), project.announced)

    @cache
    def segment(label: str | None, box: Box | None, points: tuple[Point, ...]) -> Mask:
        policy, memory = policy_of(project), context.memory(project.memory)
        with context.gate.slot(Lane.CLICK):
            return context.engine.segment(picture, box=box, points=points, label=label, policy=policy, memory=memory)

    def patches() -> Floats:
        with context.gate.slot(Lane.CLICK):
            return context.engine.perception.fine_patches(picture)

    def guess(mask: Mask) -> str | None:
        return guess_label(mask, _shown(context, project, task, picture), request, config)

    tools = SmartTools(prompt, config, picture, segment, patches, guess)
    answer = _answer_on_screen(context, project, task, tools, started) or tools.alone()
    suggested = answer.shown.regions[0].mask.xyxy if answer.shown.regions else None
    autosave.remember(project.key, task.id, autosave.Recent(prompt.box, suggested))
    return prediction_entry(answer, project.announced)


def _answer_on_screen(
    context: ServiceContext, project: ProjectRecord, task: Task, tools: SmartTools, started: float
) -> Encoded | None:
    """Try the prompt on what was last saved. If that matters, wait for the editor's next draft, and try again."""
    prompt, config, picture = tools.prompt, tools.config, tools.picture
    if (current := draft_with(prompt, task.drafts)) is not None:
        return tools.on(_screen(current, tools))
    if (saved := last_saved(task)) is not None:
        screen = _screen(saved, tools)
    else:
        shown = _shown(context, project, task, picture)
        screen = Screen(tuple(r for r in shown.regions if r.label in config.outputs) if shown else ())
    answer = tools.on(screen)
    if answer is None and not tools.expects_more(autosave.recall(project.key, task.id)):
        return None
    studio = context.studio_of(project)
    if studio and (current := autosave.wait_for_draft(studio, task.id, prompt, started, context.stopping)) is not None:
        return tools.on(_screen(current, tools))
    # Nothing says that the region is still there, and a lone click on a deleted one is how it is drawn again.
    lone = len(prompt.points) == 1 and prompt.points[0][2] and not screen.box
    return None if lone and any(lies_on(prompt.points[0], region.mask) for region in screen.regions) else answer


def _screen(result: Entries, tools: SmartTools) -> Screen:
    """A region that cannot be read must not keep the annotator from adding others."""
    try:
        return read_screen(result, tools.prompt, tools.config, tools.picture.shape)
    except InputError:
        return Screen()


def _shown(context: ServiceContext, project: ProjectRecord, task: Task, picture: Picture) -> Prediction | None:
    served = context.served.latest(project.key, task.id, time.time())
    return served.shown if served and served.image == picture.digest else None


def _is_unknown(context: ServiceContext, snapshot: Snapshot, label: str) -> bool:
    """Whether no detector was trained on the label, and memory has yet to be taught it."""
    lessons = sum(insight.lessons for insight in snapshot.insights if label_key(insight.label) == label_key(label))
    return lessons < _FIRST_FEW and all(name.startswith(ASKED) for name in context.engine.perception.classes_for(label))


def _still_fits(previous: Served, picture: Picture, labels: tuple[str, ...]) -> bool:
    return previous.image == picture.digest and all(region.label in labels for region in previous.shown.regions)
