import time
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import insert, select

from insightseg_core.data.insights import InsightState
from insightseg_core.errors import InputError
from insightseg_core.memory import schema
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.memory import Memory, list_memories
from insightseg_core.memory.steering import Steering, find_insight
from insightseg_core.memory.transfer import export_memory, import_memory
from tests.memory.making import POSTERS, RIDERS, Made, added, deleted, insight, picture, teach, view
from tests.memory.sample import fill


def states(memory):
    return {each.text: each.state for each in memory.snapshot().insights}


def test_each_decision_reaches_the_next_snapshot_of_another_process(stored):
    (found,) = teach(stored, deleted("a", 1))
    steering, elsewhere = Steering(stored), Memory(stored.database)
    first = elsewhere.snapshot().digest
    steering.edit(found.id[:5], "  Never label\ncyclists. ")
    assert states(elsewhere) == {"Never label cyclists.": InsightState.ACTIVE}
    edited = elsewhere.snapshot().digest
    steering.retire(found.id)
    assert states(elsewhere) == {"Never label cyclists.": InsightState.RETIRED}
    assert len({first, edited, elsewhere.snapshot().digest}) == 3
    steering.restore(found.id)
    steering.edit(found.id, "")
    assert elsewhere.snapshot().digest == first


def test_a_merge_keeps_the_first_and_can_be_undone(memory):
    riders, posters, far = teach(memory, deleted("a", 1), deleted("b", 2, POSTERS), added("c", 3))
    steering = Steering(memory)
    steering.retire(riders.id)
    before = view(memory)
    steering.merge(posters.id, [riders.id])
    merged = insight(memory, riders.id)
    assert (merged.id, merged.text, merged.state) == (posters.id, POSTERS, InsightState.ACTIVE)
    assert (merged.lessons, len(merged.anchors), memory.snapshot().episodes[0].insight_of) == (2, 2, {0: posters.id})
    with pytest.raises(InputError, match="differ in label or kind"):
        steering.merge(posters.id, [far.id])
    with pytest.raises(InputError, match="with itself"):
        steering.merge(posters.id, [riders.id])
    steering.split(posters.id)
    assert view(memory) == before
    with pytest.raises(InputError, match="not made by a merge"):
        steering.split(posters.id)


@pytest.mark.parametrize(
    "event", ["retraction", "purge", "older lesson", "new analysis", "new encoder", "rename", "exclusion"]
)
def test_decisions_survive(memory, event):
    (found,) = teach(memory, deleted("a", 5))
    steering = Steering(memory)
    steering.edit(found.id, "Edited.")
    steering.retire(found.id)
    if event == "retraction":
        teach(memory, deleted("b", 6, f"{RIDERS}, a bicycle"))
        memory.retract("a")
    elif event == "purge":
        teach(memory, deleted("b", 6, f"{RIDERS}, a bicycle"), deleted("c", 7, f"{RIDERS}, a horse"))
        steering.purge(picture("a").digest)
    elif event == "older lesson":
        teach(memory, deleted("b", 1, f"{RIDERS}, a bicycle"))
    elif event == "exclusion":
        teach(memory, deleted("b", 6, f"{RIDERS}, a bicycle", teacher="ben"))
        steering.exclude("ann")
    elif event == "rename":
        steering.rename_label("person", "pedestrian")
    else:
        again = deleted("a", 5, "Skip cyclists") if event == "new analysis" else deleted("a", 5, encoder="other")
        memory.relearn(again.episode.origin, again.learned)
    assert states(memory) == states(Memory(memory.database)) == {"Edited.": InsightState.RETIRED}


def test_a_reworded_lesson_does_not_retire_the_insight_that_it_joins(memory):
    _, stand_in = teach(memory, deleted("a", 1, POSTERS), deleted("b", 2))
    Steering(memory).retire(stand_in.id)
    again = deleted("b", 2, POSTERS)
    memory.relearn(again.episode.origin, again.learned)
    assert states(memory) == {POSTERS: InsightState.ACTIVE}


def test_a_pause_loses_nothing(stored):
    teach(stored, deleted("a", 1))
    before = stored.snapshot().digest
    Steering(stored).pause()
    teach(stored, deleted("b", 2, POSTERS), deleted("a", 1.5))
    assert (stored.snapshot().digest, stored.controls().paused) == (before, True)
    Steering(stored).pause(False)
    assert states(stored) == {RIDERS: InsightState.ACTIVE, POSTERS: InsightState.ACTIVE}


def test_only_new_insights_wait_for_approval(memory):
    teach(memory, deleted("a", 1))
    steering = Steering(memory)
    steering.require_approval()
    _, posters, far = teach(memory, deleted("b", 2), deleted("c", 3, POSTERS), added("d", 4))
    steering.require_approval()
    steering.approve(posters.id)
    assert states(memory) == {RIDERS: InsightState.ACTIVE, POSTERS: InsightState.ACTIVE, far.text: InsightState.PENDING}
    steering.require_approval(False)
    assert set(states(memory).values()) == {InsightState.ACTIVE}
    *_, meanwhile = teach(memory, deleted("e", 5, "Leave out a statue"))
    steering.require_approval()
    assert [text for text, state in states(memory).items() if state is not InsightState.ACTIVE] == [far.text]
    assert insight(memory, meanwhile.id).state is InsightState.ACTIVE


@pytest.mark.parametrize("first", ["retracted before", "joined during a pause", "purged elsewhere"])
def test_decisions_survive_the_purge_of_their_first_image(memory, first, tmp_path):
    (found,) = teach(memory, deleted("a", 1))
    steering = Steering(memory)
    steering.edit(found.id, "Edited.")
    steering.retire(found.id)
    steering.pause(first == "joined during a pause")
    teach(memory, deleted("b", 2, f"{RIDERS}, a bicycle"))
    if first == "retracted before":
        memory.retract("a")
    if first == "purged elsewhere":
        Steering(other := Memory(memory.database, "other")).purge(picture("a").digest)
        export_memory(other, tmp_path / "other.zip")
        import_memory(memory, tmp_path / "other.zip", merge=True)
    else:
        steering.purge(picture("a").digest)
    steering.pause(False)
    assert (list(memory.origins()), states(memory)) == (["b"], {"Edited.": InsightState.RETIRED})


def test_a_decision_holds_for_all_that_the_first_lesson_held_together(memory):
    def leaning(key, time, degrees):
        made = deleted(key, time, f"Sentence {key}")
        turned = np.float32([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
        return Made(
            made.episode, replace(made.learned, lessons=(replace(made.learned.lessons[0], text_vector=turned),))
        )

    (found,) = teach(memory, leaning("a", 1, 0))
    Steering(memory).retire(found.id)
    assert len(teach(memory, leaning("b", 2, 15), leaning("c", 3, -15))) == 1
    memory.retract("a")
    assert states(memory) == {"Sentence b": InsightState.RETIRED, "Sentence c": InsightState.RETIRED}


def test_a_split_gives_back_each_state_as_later_decisions_left_it(memory):
    riders, posters = teach(memory, deleted("a", 1), deleted("b", 2, POSTERS))
    steering = Steering(memory)
    steering.edit(posters.id, "Edited.")
    steering.retire(riders.id)
    steering.merge(riders.id, [posters.id])
    steering.split(riders.id)
    assert states(memory) == {RIDERS: InsightState.RETIRED, "Edited.": InsightState.ACTIVE}
    steering.merge(posters.id, [riders.id])
    steering.restore(posters.id)
    steering.split(posters.id)
    assert states(memory) == {RIDERS: InsightState.ACTIVE, "Edited.": InsightState.ACTIVE}


def test_a_deleted_memory_leaves_nothing_and_another_process_sees_its_successor(stored):
    other, elsewhere = Memory(stored.database, "other"), Memory(stored.database)
    teach(other, deleted("a", 1))
    fill(stored)
    assert elsewhere.snapshot().insights
    Steering(stored).delete()
    with stored.database.read() as connection:
        tables = (table for table in schema.metadata.tables.values() if "memory" in table.c)
        assert {name for table in tables for name in connection.scalars(select(table.c.memory))} == {"other"}
    assert list_memories(stored.database) == ["other"]
    teach(stored, deleted("rider", 1, POSTERS))
    assert (states(elsewhere), elsewhere.controls()) == ({POSTERS: InsightState.ACTIVE}, Controls())
    assert list_memories(stored.database) == ["default", "other"]


def test_an_excluded_annotator_never_taught_until_included_again(memory):
    teach(memory, deleted("a", 1))
    before, steering = view(memory), Steering(memory)
    teach(memory, added("b", 2, teacher="Ben", image="a", ground_truth=True))
    assert steering.exclude("ben") == 1
    teach(memory, deleted("c", 3, POSTERS, teacher="Ben"))
    assert view(memory) == before
    steering.include("BEN")
    assert [each.origin.key for each in memory.snapshot().episodes] == ["b", "c"]


def test_an_exclusion_by_id_holds_once_the_annotator_has_a_name(memory):
    teach(memory, deleted("a", 1, teacher="user 7"))
    steering = Steering(memory)
    steering.exclude("user 7")
    steering.name("user 7", "ann@example.com", "a")
    assert not memory.snapshot().insights
    steering.include("ann@example.com")
    assert memory.snapshot().insights[0].teachers == ("ann@example.com",)


def test_two_label_studios_may_each_have_a_user_1(memory):
    teach(memory, deleted("ours/1", 1, teacher="user 1"), deleted("theirs/1", 2, teacher="user 1"))
    steering = Steering(memory)
    steering.name("user 1", "ann@example.com", "ours/")
    steering.name("user 1", "ben@example.org", "theirs/")
    assert steering.exclude("ben@example.org") == 1
    assert memory.snapshot().insights[0].teachers == ("ann@example.com",)


def test_a_renamed_label_keeps_its_lessons_and_its_old_name_can_be_used_anew(memory):
    (found,) = teach(memory, deleted("a", 1))
    Steering(memory).rename_label("Person", "walker")
    now, text = time.time() + 1, "Leave out a walker who rides"
    renamed, reused = teach(
        memory,
        deleted("config not changed yet", now),
        deleted("changed", now + 1, text, "walker", labels=("walker", "car")),
        deleted("both", now + 2, labels=("walker", "person")),
    )
    assert (renamed.id, renamed.label, renamed.text, renamed.lessons) == (found.id, "walker", text, 3)
    assert (reused.label, reused.lessons) == ("person", 1)
    assert memory.snapshot().episodes[0].labels == ("walker", "car")
    assert memory.episode("a").policy.labels == ("person", "car")
    assert reused.id != renamed.id


def test_a_rename_changes_the_label_in_a_sentence_but_not_the_same_word_before_it(memory):
    teach(memory, deleted("a", 1, "Do not label a seated person as person."))
    Steering(memory).rename_label("person", "P")
    Steering(memory).rename_label("P", r"class \1")
    assert memory.snapshot().insights[0].text == r"Do not label a seated person as class \1."
    assert memory.controls().former_names(r"Class \1") == ["P", "person"]


def test_two_labels_can_swap_names(memory):
    teach(memory, deleted("before", 1))
    for old, new in ("person", "spare"), ("car", "person"), ("spare", "car"):
        Steering(memory).rename_label(old, new)
    teach(memory, added("after", time.time() + 1))
    assert [each.labels for each in memory.snapshot().episodes] == [("car", "person"), ("person", "car")]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda steering: steering.retire("ffffffffff"), "no insight 'ffffffffff'"),
        (lambda steering: steering.retire(""), "no insight"),
        (lambda steering: steering.edit("abcd", "x" * 1001), "limit is 1000"),
        (lambda steering: steering.rename_label("dog", "cat"), "its labels are: car, person"),
        (lambda steering: steering.rename_label("car", "Person"), "does not join"),
        (lambda steering: steering.rename_label("car", " "), "new name"),
        (lambda steering: steering.include("ann"), "not excluded"),
        (lambda steering: steering.find_image("7"), "several images"),
        (lambda steering: steering.find_image("8"), "no episode of task or file '8'"),
    ],
)
def test_a_request_that_makes_no_sense_changes_nothing(memory, act, message):
    teach(memory, deleted("a", 1, task="7"), deleted("b", 2, task="7"))
    before = view(memory)
    with pytest.raises(InputError, match=message):
        act(Steering(memory))
    assert view(memory) == before


def test_a_purged_image_is_gone_and_stays_gone(stored):
    teach(stored, deleted("kept", 1))
    before, steering, digest = view(stored), Steering(stored), picture("private").digest
    _, secret = teach(stored, deleted("a", 2, POSTERS, image="private"), deleted("b", 3, image="private"))
    steering.edit(secret.id, "The face in the window")
    usage = {"memory": "default", "agent": "", "model": "", "cost": 2}
    usage |= dict.fromkeys(["time", "calls", "input_tokens", "output_tokens"], 1)
    with stored.database.write() as connection:
        connection.execute(insert(schema.vlm_usage).values(image=digest, task="private", reply="A face", **usage))

    assert steering.purge(steering.find_image("private")) == 2
    assert not deleted("a", 9, image="private").into(stored)
    assert not deleted("new", 9, image="private").into(stored)
    assert (view(stored), stored.is_purged(digest), stored.crop(secret.anchors[0].lesson)) == (before, True, b"")
    with stored.database.read() as connection:
        rows = ascii([connection.execute(select(table)).all() for table in schema.metadata.tables.values()])
        assert connection.scalar(select(schema.vlm_usage.c.cost)) == 2
    assert not [text for text in ("private", "face", POSTERS) if text in rows]
    with pytest.raises(InputError):
        find_insight(stored.view(), secret.id)


def test_a_purge_leaves_no_bytes_in_the_sqlite_files(memory, tmp_path):
    made = deleted("a", 1, note="a private note")
    teach(memory, made)
    traces = [made.learned.lessons[0].crop[-60:], b"a private note"]

    def left():
        return [trace for trace in traces if any(trace in file.read_bytes() for file in (tmp_path / "home").iterdir())]

    assert left() == traces
    Steering(memory).purge(made.episode.picture.digest)
    assert left() == []
