"""A small memory that uses every table and every kind of decision."""

from insightseg_core.episodes import Source
from insightseg_core.memory.steering import Steering
from tests.memory.making import POSTERS, RIDERS, added, deleted, make, picture, redrawn, region, teach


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
