import numpy as np
import pytest

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Source
from insightseg_core.data.insights import InsightState
from insightseg_core.data.regions import Region, Suppression
from insightseg_core.memory.steering import Steering
from tests.memory.making import (
    LEFT,
    POSTERS,
    RIDERS,
    RIGHT,
    added,
    deleted,
    insight,
    make,
    redrawn,
    region,
    teach,
    unseen,
    vector,
)


def counts(found):
    return found.fired, found.upheld, found.overruled


def test_lessons_group_by_meaning_within_one_label_and_kind(memory):
    found = teach(
        memory,
        deleted("a", 1, note="on a bike", rule="No cyclists."),
        deleted("b", 2, f"{RIDERS}, a bicycle", teacher="ben"),
        deleted("c", 3, POSTERS),
        deleted("d", 4, label="car"),
        added("e", 5, RIDERS),
        make("f", 6, [region("car")], [region("person")]),
    )
    assert [(each.kind, each.label, each.previous_label, each.lessons) for each in found] == [
        (CorrectionKind.FALSE, "person", None, 2),
        (CorrectionKind.FALSE, "person", None, 1),
        (CorrectionKind.FALSE, "car", None, 1),
        (CorrectionKind.MISSED, "person", None, 1),
        (CorrectionKind.RELABELLED, "person", "car", 1),
    ]
    riders = found[0]
    assert (riders.text, riders.rule, riders.reasons) == (RIDERS, "No cyclists.", ("on a bike",))
    assert (riders.teachers, riders.tasks) == (("ann", "ben"), ("a", "b"))
    assert memory.snapshot().episodes[1].insight_of == {0: riders.id}


def test_anchors_are_five_at_most_and_from_images_that_differ(memory):
    (found,) = teach(memory, deleted("a", 0, image="street"), deleted("b", 1, image="street, a second later"))
    assert len(found.anchors) == 1
    before = teach(memory, *(deleted(f"e{number}", 2 + number) for number in range(4)))[0].anchors
    (found,) = teach(memory, deleted("last", 9))
    nearest = max(before, key=lambda anchor: anchor.image_vector @ vector("image last"))
    assert len(before) == 5
    assert found.anchors[:4] == tuple(anchor for anchor in before if anchor is not nearest)
    assert np.array_equal(found.anchors[4].patch_vector, vector("patches of last"))


def test_a_served_id_still_counts_after_the_lesson_that_named_it_is_retracted(memory):
    (first,) = teach(memory, deleted("a", 1), deleted("b", 2, f"{RIDERS}, a bicycle"))
    memory.retract("a")
    (heir,) = teach(memory, unseen("c", 3, first.id))
    assert heir.id != first.id
    assert (memory.snapshot().aliases[first.id], heir.fired) == (heir.id, 1)


@pytest.mark.parametrize(
    ("submitted", "expected"),
    [
        ([region()], (1, 1, 0)),
        ([region(box=(4, 4, 36, 43))], (1, 1, 0)),
        ([region(box=(4, 4, 36, 30))], (1, 1, 0)),  # trimmed, but it was right to find it
        ([], (1, 0, 1)),
        ([region("car")], (1, 0, 1)),
    ],
)
def test_a_region_that_an_insight_found(memory, submitted, expected):
    (found,) = teach(memory, added("a", 1))
    teach(memory, make("b", 2, [region(insights=(found.id,))], submitted))
    assert counts(insight(memory, found.id)) == expected


def test_each_region_counts_by_itself(memory):
    (found,) = teach(memory, added("a", 1))
    teach(memory, make("b", 2, [region(box=box, insights=(found.id,)) for box in (LEFT, RIGHT)], [region()]))
    assert counts(insight(memory, found.id)) == (2, 1, 1)


@pytest.mark.parametrize(
    ("submitted", "expected"),
    [([region(box=(4, 4, 36, 30))], (1, 1, 0)), ([region()], (1, 0, 1)), ([], (1, 0, 0))],
)
def test_a_region_that_an_insight_trimmed(memory, submitted, expected):
    (found,) = teach(memory, make("a", 1, [region()], [region(box=(4, 4, 36, 30))], says="Leave out the bag"))
    teach(memory, make("b", 2, [region(box=(4, 4, 36, 30), insights=(found.id,))], submitted))
    assert counts(insight(memory, found.id)) == expected


@pytest.mark.parametrize(
    ("submitted", "expected"),
    [
        ([], (1, 0, 0)),
        ([region(box=RIGHT)], (1, 0, 0)),
        ([region("car")], (1, 0, 0)),
        ([region()], (1, 0, 1)),
        ([region(box=(4, 28, 36, 44))], (1, 0, 1)),
        ([region(box=(4, 36, 12, 44))], (1, 0, 0)),
        ([Region("person", region().mask | region(box=RIGHT).mask)], (1, 0, 1)),
    ],
)
def test_a_suppression_is_overruled_by_drawing_it_and_is_never_upheld(memory, submitted, expected):
    (found,) = teach(memory, deleted("a", 1))
    teach(memory, make("b", 2, [], submitted, suppressed=[Suppression("person", LEFT, (found.id,))]))
    assert counts(insight(memory, found.id)) == expected


def test_an_insight_goes_stale_and_comes_back_by_restore_or_by_lessons_from_three_episodes(memory):
    (found,) = teach(memory, deleted("a", 0))

    def state_after(*made):
        teach(memory, *made)
        return insight(memory, found.id).state

    assert state_after(*(unseen(f"u{n}", n, found.id) for n in range(1, 20))) is InsightState.ACTIVE
    assert state_after(*(redrawn(f"r{n}", n, found.id) for n in range(20, 24))) is InsightState.ACTIVE
    assert state_after(redrawn("r24", 24, found.id)) is InsightState.STALE
    Steering(memory).restore(found.id)
    assert state_after(*(redrawn(f"r{n}", n, found.id) for n in (25, 26))) is InsightState.ACTIVE
    assert state_after(redrawn("r27", 27, found.id)) is InsightState.STALE
    assert state_after(deleted("robot", 28, source=Source.SUPERVISOR)) is InsightState.STALE
    assert state_after(deleted("slip", 29), make("two slips", 30, [region(), region(box=RIGHT)])) is InsightState.STALE
    assert state_after(deleted("b", 31)) is InsightState.ACTIVE


@pytest.mark.parametrize(
    ("taught_by", "state", "overruled"),
    [(Source.PERSON, InsightState.ACTIVE, 0), (Source.SUPERVISOR, InsightState.STALE, 4)],
)
def test_the_supervisor_overrules_only_its_own_insights(memory, taught_by, state, overruled):
    (found,) = teach(memory, deleted("a", 0, source=taught_by))
    teach(memory, *(redrawn(f"r{n}", n, found.id, source=Source.SUPERVISOR) for n in range(1, 5)))
    assert (insight(memory, found.id).state, insight(memory, found.id).overruled) == (state, overruled)


def test_on_one_image_ground_truth_outranks_people_and_people_the_supervisor(memory):
    def counting(*made):
        teach(memory, *made)
        return [each.origin.key for each in memory.snapshot().episodes]

    assert counting(added("robot", 5, image="x", source=Source.SUPERVISOR)) == ["robot"]
    assert counting(deleted("ann", 2, image="x"), deleted("ben", 3, image="x")) == ["ann", "ben"]
    trees = make("trees", 4, image="x", labels=("tree",))
    assert counting(added("truth", 1, image="x", ground_truth=True), trees) == ["truth", "trees"]
    assert [each.kind for each in memory.snapshot().insights] == [CorrectionKind.MISSED]
    memory.retract("truth")
    assert counting() == ["ann", "ben", "trees"]


@pytest.mark.parametrize(
    ("approved", "stands"),
    [
        ([region()], True),
        ([region(box=(4, 4, 36, 43))], True),
        ([region(box=(4, 4, 36, 30))], False),
        ([region("car")], False),
        ([region(), region(box=RIGHT)], False),
    ],
)
def test_the_supervisors_lessons_stand_where_a_person_submits_the_same(memory, approved, stands):
    refined = make("robot", 1, [region(), region(box=RIGHT)], [region()], image="x", source=Source.SUPERVISOR)
    assert len(teach(memory, refined, make("ann", 2, approved, approved, image="x"))) == stands
