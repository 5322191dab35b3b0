"""Erasing an image, or a whole memory, from everywhere that the application keeps something of it.

The memory itself goes last, so that an erasure which failed can be repeated.
"""

from pathlib import Path

from sqlalchemy import delete, select

from insightseg.jobs.model import JobFilter
from insightseg.jobs.queue import Queue
from insightseg.service import orders
from insightseg.service.audits import AuditStore
from insightseg.service.overview import project_keys
from insightseg.service.schema import label_dates, projects, served
from insightseg_core.memory.fits import fits_subject
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.models.cache import Cache


def purge_image(memory: Memory, home: Path, digest: str) -> int:
    """Gives the number of episodes erased. Projects that use other memories keep what they have of the image."""
    own = (served.c.image == digest) & served.c.project.in_(project_keys(memory.database, memory.name))
    with memory.database.read() as connection:
        tasks = connection.execute(select(served.c.project, served.c.task).where(own).distinct()).all()
    queue = Queue(memory.database)
    holding_the_task = [
        job
        for project, task in tasks
        for job, payload in queue.payloads(JobFilter([project], [orders.JobKind.LEARN])).items()
        if orders.task_learned(payload) == task
    ]
    with memory.database.write() as connection:
        queue.erase(JobFilter(ids=holding_the_task), connection)
        connection.execute(delete(served).where(own))
    Cache(home / "cache", 0).forget(digest, fits_subject(memory.name))
    AuditStore(home, memory.name).forget_image(digest)
    return Steering(memory).purge(digest)


def delete_memory(memory: Memory, home: Path) -> None:
    """With all that is kept of the projects that use it. One that is still connected then starts anew."""
    keys = project_keys(memory.database, memory.name)
    images = {record.image for record in memory.view().records}
    with memory.database.write() as connection:
        images.update(connection.scalars(select(served.c.image).where(served.c.project.in_(keys))))
        Queue(memory.database).erase(JobFilter(keys), connection)
        for table in (served, label_dates):
            connection.execute(delete(table).where(table.c.project.in_(keys)))
        connection.execute(delete(projects).where(projects.c.memory == memory.name))
    Cache(home / "cache", 0).forget(*images, fits_subject(memory.name))
    AuditStore(home, memory.name).delete()
    Steering(memory).delete()
