"""Jobs that find what webhooks did not tell: Label Studio sends an event once, and only while it is connected."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from insightseg.jobs.model import Job, JobFilter, Priority
from insightseg.label_studio.annotations import labels_used
from insightseg.label_studio.messages import Task
from insightseg.service import orders
from insightseg.service.context import ServiceContext
from insightseg.service.learning import config_with_former_names, episode_key, name_annotators
from insightseg.service.projects import ProjectRecord
from insightseg_core.data.episodes import Origin
from insightseg_core.errors import InputError
from insightseg_core.memory.memory import origins_under

_PAGE = 50  # tasks to a job, so that a lesson never waits for a whole project to be read


def reconcile(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    studio = context.studio_of(project, ask_again=True)
    if studio is None:
        return "not in Label Studio"
    # The jobs of `prelabel` have needs. It has reported their failures, and nobody expects them to run later.
    since, own = job.payload["since"], JobFilter([project.key], needs=[""])
    if job.payload["asked"]:
        context.queue.retry(own)
    else:
        context.queue.retry_once(replace(own, kinds=set(orders.JobKind) - {orders.JobKind.ANALYSE}))

    # Read before Label Studio is: an annotation that is in memory and then not there has been deleted.
    memory, prefix = context.memory(project.memory), episode_key(project.key, "")
    origins = origins_under(context.database, prefix)  # also in a memory that the project used before
    learned: dict[int, list[int]] = {}
    for origin in origins:
        learned.setdefault(int(origin.task), []).append(int(origin.key.removeprefix(prefix)))
    name_annotators(context, project, (origin.teacher for origin in origins))

    ids = set(studio.task_ids(project.number, annotated=True, changed_since=since))
    if learned.keys() - ids:
        ids |= learned.keys() & set(studio.task_ids(project.number, changed_since=since))
    ordered = sorted(ids)
    pages = (ordered[start : start + _PAGE] for start in range(0, len(ordered), _PAGE))
    wanted = [orders.compare(project.key, job, {task: learned.get(task, []) for task in page}) for page in pages]
    context.queue.put(wanted, revive=True)
    if context.has_vlm and memory.unanalysed():
        # Each attempt is paid for, so one that was set aside waits until all tasks are compared.
        context.queue.put([orders.analyse(project.key)], revive=since is None)
    return f"{len(ids)} tasks"


def compare(context: ServiceContext, project: ProjectRecord, job: Job) -> str:
    """A task that is gone is not listed, and so keeps its lessons."""
    studio = context.studio_of(project)
    if studio is None:
        return "not in Label Studio"
    learned, memory = dict(job.payload["learned"]), context.memory(project.memory)
    tasks = list(studio.tasks(project.number, ids=list(learned)))
    _note_labels(context, project, tasks)
    wanted = []
    for task in tasks:
        deleted = set(learned[task.id]) - {annotation.id for annotation in task.annotations}
        wanted += [orders.retract(project.key, annotation) for annotation in deleted]
        wanted += [
            orders.learn(project.key, task, annotation, Priority.BACKLOG, asked=job.payload["asked"])
            for annotation in task.annotations
            if (annotation.reviewed or annotation.id in learned[task.id])
            and memory.accepts(Origin(episode_key(project.key, annotation.id), annotation.time))
        ]
    context.queue.put(wanted)
    if job.payload["asked"]:
        context.queue.hasten(JobFilter([project.key], [orders.JobKind.LEARN], [each.subject for each in wanted]))
    return f"{len(wanted)} missed"


def _note_labels(context: ServiceContext, project: ProjectRecord, tasks: Sequence[Task]) -> None:
    """Pages are compared before their lessons run, so that each lesson knows how old the labels are."""
    uses, config = [], config_with_former_names(context, project)
    for annotation in (annotation for task in tasks for annotation in task.annotations):
        with suppress(InputError):  # its lesson will say what is wrong
            uses += [(label, annotation.time) for label in labels_used(annotation.result, config)]
    context.label_dates.note_use(project.key, uses)
