from insightseg_core.data.episodes import Source
from insightseg_core.memory.disagreements import find_disagreements
from insightseg_core.memory.steering import Steering
from tests.memory.making import RIDERS, added, deleted, make, redrawn, region, teach


def summaries(memory):
    return [found.summary for found in find_disagreements(memory)]


def test_two_people_label_one_image_differently(memory):
    teach(
        memory,
        make("a", 1, [region()], [region()], image="x"),
        make("b", 2, [region()], [region("car")], image="x", teacher="ben", ground_truth=True),
        make("c", 3, [], [region()], image="edges"),
        make("d", 4, [], [region(box=(4, 4, 36, 43))], image="edges", teacher="ben"),
    )
    (found,) = find_disagreements(memory)
    assert found.summary == "On the same image, ann labelled as person what ben labelled as car."
    assert (found.tasks, found.crops[0][:2]) == (("x",), b"\xff\xd8")
    Steering(memory).exclude("ben")
    assert summaries(memory) == []


def test_two_people_correct_look_alikes_in_opposite_ways(memory):
    teach(
        memory,
        deleted("a", 1, looks="rider"),
        added("a change of mind", 2, looks="rider"),
        added("something else", 3, looks="child", teacher="ben"),
        added("not a person", 4, looks="rider", teacher="model", source=Source.SUPERVISOR),
    )
    assert summaries(memory) == []
    teach(memory, added("b", 5, looks="rider, nearer", teacher="ben"))
    assert summaries(memory) == ["ann deleted a person region, and on a look-alike ben added a person region."]


def test_one_person_overrules_what_another_taught(memory):
    (found,) = teach(memory, deleted("a", 1))
    teach(memory, redrawn("own", 2, found.id), redrawn("b", 3, found.id, teacher="ben"))
    assert summaries(memory) == [f"ben overruled what ann taught: {RIDERS}"]
