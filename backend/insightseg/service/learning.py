"""Jobs that turn annotations into episodes, and take them back."""

import time
from collections.abc import Iterable
from contextlib import suppress

from insightseg.jobs.model import Job, JobFilter, Priority
from insightseg.jobs.runner import NotNow
from insightseg.label_studio.annotations import decode, decode_unfinished, id_prefixes, with_former_names
from insightseg.label_studio.client import LabelStudioError, NotFoundError
from insightseg.label_studio.config import LabelConfig, parse_config
from insightseg.label_studio.messages import Annotation, Task
from insightseg.service import orders
from insightseg.service.context import ServiceContext, policy_of
from insightseg.service.gate import Lane
from insightseg.service.orders import JobKind
from insightseg.service.projects import DAY, ProjectRecord
from insightseg.service.served import Served
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.errors import InputError
from insightseg_core.memory.memory import Memory, memories_with
from insightseg_core.memory.steering import Steering

_SAME_SAVE = 1.0  # seconds: Label Studio stamps a new annotation's two times one after the other


def episode_key(project: str, annotation: int | str) -> str:
    return f"label-studio/{project}/{annotation}"


def learn(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    task, annotation = Task.parse(job.payload["task"]), Annotation.parse(job.payload["annotation"])
    key = episode_key(project.key, annotation.id)
    origin = Origin(
        key,
        job.payload["time"],
        annotation.teacher,
        task=str(task.id),
        ground_truth=annotation.ground_truth,
        created=annotation.created or None,
        seconds=annotation.seconds,
    )
    memory = context.memory(project.memory)
    if not memory.accepts(origin):
        if context.has_vlm and key in memory.unanalysed():  # an earlier attempt stored it, and then the VLM failed
            context.queue.put([orders.analyse(project.key)])
        return "known"
    if project.lessons is None:
        context.settle(project)
    if not annotation.reviewed:
        for holder in _holders(context, key):  # it may have been a real annotation before, and be one again
            holder.retract(key, tombstone=False)
        return "skipped"

    fresh = job.priority is Priority.LESSON
    config = config_with_former_names(context, project)
    picture = (context.open_images if fresh else context.batch_images).picture(task, config)
    try:
        submitted = decode(annotation.result, config, picture.shape)
        ignored, points = decode_unfinished(annotation.result, config, picture.shape, submitted)
    except InputError as error:
        raise InputError(f"annotation {annotation.id} of {task.name}: {error}") from error
    served = _baseline(context, project, task, annotation)
    shown = served.shown if served and served.image == picture.digest else None
    seen = {region.label for region in (*submitted, *(shown.regions if shown else ()))}
    if not (labels := _labels_answered(context, project, annotation, seen, fresh=fresh)):
        return "older than every label"
    submission = Submission(origin, picture, policy_of(project).only(labels), submitted, shown, ignored, points)
    if context.has_vlm and not job.payload["asked"] and not context.allow_background_vlm(project):
        reason = "today's INSIGHTSEG_BACKGROUND_VLM_IMAGES are used up; Start Training learns the rest now"
        raise NotNow(reason, DAY - time.time() % DAY)

    name_annotators(context, project, [annotation.teacher])
    with context.gate.slot(Lane.LESSON if fresh else Lane.BATCH):
        context.engine.learn(submission, memory)
        # A run of lessons is followed by one refit, not by one for each.
        if fresh and not context.queue.count_due(JobFilter([project.key], [JobKind.LEARN], priorities=[job.priority])):
            context.settle(context.projects[project.key])
            context.engine.fit(memory, policy_of(project))
    return "learned"


def retract(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    """From every memory that has learned the annotation, since the project may have used another before."""
    key = episode_key(project.key, job.payload["annotation"])
    for memory in {context.memory(project.memory), *_holders(context, key)}:
        memory.retract(key)
    context.settle(project)
    return "retracted"


def analyse(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    return f"{context.engine.retry_analyses(context.memory(project.memory))} analysed"


def name_annotators(context: ServiceContext, project: ProjectRecord, teachers: Iterable[str]) -> None:
    """Events give only a user's id. A lesson does not wait for the name: reconciliation asks again."""
    memory, keys = context.memory(project.memory), episode_key(project.key, "")
    for teacher in set(filter(None, teachers)) - memory.controls().names.get(keys, {}).keys():
        with suppress(LabelStudioError, NotFoundError):
            if studio := context.studio_of(project):
                Steering(memory).name(teacher, studio.email_of(teacher) or teacher, keys)


def config_with_former_names(context: ServiceContext, project: ProjectRecord) -> LabelConfig:
    return with_former_names(parse_config(project.config), _names(context, project))


def _names(context: ServiceContext, project: ProjectRecord) -> dict[str, list[str]]:
    return context.memory(project.memory).controls().all_names(parse_config(project.config).labels, time.time())


def _labels_answered(
    context: ServiceContext, project: ProjectRecord, annotation: Annotation, seen: set[str], *, fresh: bool
) -> set[str]:
    """Those that it has or was served, and those that existed when it was first submitted.

    An update is no answer about a label that was added since: people update to fix one region.
    """
    names = _names(context, project)
    created = annotation.created or time.time()
    uses = [(label, annotation.time or created) for label in seen]
    if fresh and annotation.time - created < _SAME_SAVE:  # just submitted, so under the config that is known now
        uses += [(label, created) for label in names]
    context.label_dates.note_use(project.key, uses)
    return (seen & names.keys()).union(context.label_dates.on_offer(project.key, names, created))


def _holders(context: ServiceContext, key: str) -> list[Memory]:
    return [context.memory(name) for name in memories_with(context.database, key)]


def _baseline(context: ServiceContext, project: ProjectRecord, task: Task, annotation: Annotation) -> Served | None:
    """The prediction that the annotator started from: by the ids of its regions, or else by Label Studio's link."""
    if found := context.served.with_ids(project.key, task.id, id_prefixes(annotation.result)):
        return found
    latest = context.served.latest(project.key, task.id, annotation.time)
    if annotation.parent_prediction is None or latest is None:
        return None
    studio = context.studio_of(project)
    parent = studio.prediction(annotation.parent_prediction) if studio else None
    return context.served.behind(project.key, task.id, parent) if parent else latest
