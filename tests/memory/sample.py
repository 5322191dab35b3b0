"""A small memory that uses every table and every kind of decision."""

from sqlalchemy import insert

from insightseg.jobs.model import Job, JobFilter, Priority
from insightseg.jobs.queue import Queue
from insightseg.service.projects import Projects
from insightseg.service.schema import migrate, served
from insightseg_core.data.episodes import Source
from insightseg_core.data.regions import Prediction
from insightseg_core.memory.steering import Steering
from tests.memory.making import POSTERS, RIDERS, SHAPE, added, deleted, make, picture, redrawn, region, teach


def fill(memory):
    steering = Steering(memory)
    riders, posters, statues, far = teach(
        memory,
        deleted("retracted", 1),
        deleted("rider", 2, f"{RIDERS}, a bicycle", note="on a bike", rule="No cyclists."),
        deleted("poster", 3, POSTERS, teacher="ben", ground_truth=True),
        deleted("statue", 4, "Leave out a statue", teacher="", source=Source.SUPERVISOR),
        added("far", 5, analysed=False),
        deleted("purged", 6),
    )
    teach(memory, redrawn("overruling", 7, riders.id, teacher="ben"), added("careless", 8, teacher="cy"))
    steering.edit(riders.id, "Never label cyclists.")
    steering.merge(posters.id, [statues.id])
    steering.retire(far.id)
    steering.exclude("cy")
    steering.require_approval()
    teach(memory, make("relabel", 9, [region()], [region("car")], says="That is a car"))
    steering.rename_label("car", "vehicle")
    steering.purge(picture("purged").digest)
    memory.retract("retracted")
    steering.pause()
    teach(memory, deleted("held", 10, "Leave out a reflection"))


def attach_project(database, name):
    """Project 3 uses the memory, and has one job waiting and one that failed."""
    Projects(migrate(database), "engine", 0).create("3.1700000000", "<View/>", "", name)
    queue = Queue(database)
    queue.put([Job("3.1700000000", "learn", "annotation 5 of task 12", Priority.LESSON, {"task": {"id": 12}})])
    queue.set_aside(queue.claim(JobFilter()), "task 12 is a damaged image", final=True)
    queue.put([Job("3.1700000000", "predict", "task 13", Priority.BATCH)])


def note_served(database, image):
    prediction = Prediction(SHAPE, (region(),)).to_json()
    row = {"id": image[:14], "project": "3.1700000000", "task": 2, "grade": 0, "time": 1, "regions": 1}
    with database.write() as connection:
        connection.execute(insert(served).values(image=image, prediction=prediction, **row))
