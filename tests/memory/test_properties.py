"""Seeded: a memory is a function of the episodes that stand, whatever else happened to it."""

import random

import pytest

from insightseg_core.data.episodes import Source
from insightseg_core.data.regions import Suppression
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from tests.memory.making import LEFT, POSTERS, RIDERS, RIGHT, added, deleted, make, region, teach, view

SENTENCES = [RIDERS, f"{RIDERS}, a bicycle", f"{RIDERS}, a horse", POSTERS, f"{POSTERS}, torn"]


def founded(database, name):
    """A memory with two insights that later predictions cite."""
    memory = Memory(database, name)
    return memory, [each.id for each in teach(memory, deleted("first", 10), added("second", 10))]


def random_episode(rng, key, time, ids):
    def regions(**more):
        boxes = rng.sample([rng.choice([LEFT, (4, 4, 36, 28)]), RIGHT], rng.randint(0, 2))
        return [region(rng.choice(["person", "person", "car"]), box, **more) for box in boxes]

    return make(
        key,
        time,
        regions(insights=tuple(rng.sample(ids, rng.randint(0, 2)))),
        regions(note=rng.choice(["", f"note {key}"])),
        says=rng.choice(SENTENCES),
        suppressed=[Suppression("person", LEFT, (ids[0],))] * rng.randint(0, 1),
        image=f"image {rng.randrange(14)}",
        teacher=rng.choice(["ann", "ben"]),
        source=rng.choice([Source.PERSON] * 4 + [Source.SUPERVISOR]),
        ground_truth=rng.random() < 0.1,
    )


@pytest.mark.parametrize("seed", range(8))
def test_learning_then_retracting_equals_never_learning(database, seed):
    rng = random.Random(seed)
    memory, ids = founded(database, "memory")
    teach(memory, *(random_episode(rng, f"kept {n}", rng.randrange(30), ids) for n in range(10)))
    Steering(memory).retire(memory.snapshot().insights[-1].id)
    before = view(memory)
    keys = [f"extra {n}" for n in range(8)]
    for key in keys:
        teach(memory, random_episode(rng, key, rng.randrange(30), ids))
    assert view(memory) != before
    for key in rng.sample(keys, len(keys)):
        memory.retract(key)
        assert view(memory) == view(Memory(database, "memory"))
    assert view(memory) == before


@pytest.mark.parametrize("seed", range(8))
def test_order_and_repetition_of_events_do_not_matter(database, seed):
    rng = random.Random(seed)
    (calm, ids), (disturbed, _) = founded(database, "calm"), founded(database, "disturbed")
    revisions = [
        [random_episode(rng, f"e{n}", time, ids) for time in sorted(rng.sample(range(30), rng.randint(1, 2)))]
        for n in range(14)
    ]
    teach(calm, *(each[-1] for each in revisions[3:]))
    events = [made.into for each in revisions for made in each]
    events += [lambda memory, n=n: memory.retract(f"e{n}") for n in range(3)]
    events += rng.sample(events, 6)
    for event in rng.sample(events, len(events)):
        event(disturbed)
        disturbed.snapshot()
    assert view(disturbed) == view(calm)
