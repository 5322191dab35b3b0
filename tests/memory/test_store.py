from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import event, func, select

from insightseg_core.errors import InputError
from insightseg_core.memory import schema
from insightseg_core.memory.evidence_cache import EvidenceCache
from insightseg_core.memory.memory import Memory, list_memories
from tests.memory.making import POSTERS, RIDERS, RIGHT, deleted, make, region, teach, view


def test_a_memory_exists_once_it_is_written_and_shares_nothing(stored):
    assert (stored.snapshot().episodes, list_memories(stored.database)) == ((), [])
    teach(stored, deleted("a", 1))
    other = Memory(stored.database, "other")
    assert list_memories(stored.database) == ["default"]
    assert (other.snapshot().insights, other.episode("a"), other.origins()) == ((), None, {})


def test_an_episode_comes_back_whole_with_any_text(stored):
    text = "'; DROP TABLE episodes; -- \0 \udce9 é"
    made = make("a", 1.25, [region(note=text)], [region("car", RIGHT, id="r")], says=text, teacher=text, task=text)
    found, _ = teach(stored, made)
    episode = stored.episode("a")
    assert replace(episode, picture=made.episode.picture) == made.episode
    assert (episode.picture.digest, episode.picture.shape) == (made.episode.picture.digest, (480, 960))
    assert np.array_equal(episode.picture.pixels, made.episode.picture.pixels)
    assert (found.text, found.teachers, found.tasks) == (text, (text,), (text,))
    assert stored.crop(found.anchors[0].lesson) == made.learned.lessons[0].crop


def test_an_update_replaces_and_an_older_or_repeated_revision_does_not(stored):
    teach(stored, deleted("a", 1), deleted("a", 3, says=POSTERS, image="b"))
    assert not deleted("a", 2).into(stored)
    assert not stored.accepts(deleted("a", 3).episode.origin)
    assert [each.text for each in stored.snapshot().insights] == [POSTERS]
    with stored.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(schema.images)) == 1


def test_the_same_content_changes_only_the_origin(stored):
    teach(stored, deleted("a", 1))
    before = stored.snapshot().digest
    teach(stored, deleted("a", 2, says="A stand-in", analysed=False))
    assert (stored.snapshot().digest, stored.origins()["a"].time, stored.unanalysed()) == (before, 2, [])
    teach(stored, deleted("a", 3, ground_truth=True))
    assert stored.snapshot().episodes[0].origin.ground_truth


def test_a_delete_holds_against_a_late_event_unless_it_leaves_no_tombstone(stored):
    stored.retract("early")
    stored.retract("early")
    assert not deleted("early", 9).into(stored)
    teach(stored, deleted("a", 1))
    stored.retract("a", tombstone=False)
    assert stored.snapshot().episodes == ()
    assert deleted("a", 1).into(stored)


def test_relearning_needs_the_stored_revision(stored):
    teach(stored, deleted("a", 2, analysed=False))
    assert stored.unanalysed() == ["a"]
    late, current = deleted("a", 1, says="Too late"), deleted("a", 2, says=POSTERS)
    stored.relearn(late.episode.origin, late.learned)
    assert stored.snapshot().insights[0].text == RIDERS
    stored.relearn(current.episode.origin, current.learned)
    assert (stored.snapshot().insights[0].text, stored.unanalysed()) == (POSTERS, [])


def test_vectors_of_two_encoders_are_never_mixed(stored):
    (found,) = teach(stored, deleted("old", 1, encoder="one"), deleted("new", 2, encoder="two"))
    assert ([each.origin.key for each in stored.snapshot().episodes], len(found.anchors)) == (["new"], 1)
    assert (stored.outdated("two"), stored.outdated("three")) == (["old"], ["old", "new"])
    again = deleted("old", 1, encoder="two")
    stored.relearn(again.episode.origin, again.learned)
    assert (len(stored.snapshot().episodes), len(stored.snapshot().insights[0].anchors)) == (2, 2)


def test_concurrent_writers_and_readers_agree(stored):
    copies = [Memory(stored.database) for _ in range(4)]

    def work(number):
        deleted(f"e{number % 8}", number, says=f"Sentence {number}").into(copies[number % 3])
        copies[number % 4].snapshot()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(24)))
    assert sorted(origin.time for origin in stored.origins().values()) == list(range(16, 24))
    assert all(view(copy) == view(stored) for copy in copies)


def test_only_what_changed_is_read(memory):
    teach(memory, *(deleted(f"e{number}", number) for number in range(20)))
    reader, queries = Memory(memory.database), []
    event.listen(memory.database.engine, "before_cursor_execute", lambda *call: queries.append(call[2]))
    first = reader.snapshot()
    assert sum("FROM evidence" in query for query in queries) == 1
    queries.clear()
    assert all(first.regions(each) for each in first.episodes * 2)
    assert reader.snapshot() is first
    assert len([query for query in queries if query.startswith("SELECT")]) == 1
    teach(memory, deleted("new", 99))
    assert reader.snapshot().insights[0].anchors[0] in first.insights[0].anchors  # the very same object


def test_evidence_of_a_retracted_episode_is_none_and_pixels_stay_within_their_limit(memory):
    teach(memory, deleted("a", 1), deleted("b", 2))
    a, b = memory.snapshot().episodes
    cache = EvidenceCache(memory.database, memory.name, pixels_bytes=5000)  # room for one
    assert cache.pixels(a) is cache.pixels(a) is not None
    assert cache.pixels(b)
    memory.retract("a")
    assert (cache.pixels(a), cache.regions(a)) == (None, None)


@pytest.mark.parametrize("name", ["", "a/b", "..", " a", "a\n", "x" * 101])
def test_a_name_that_cannot_be_an_address_is_refused(database, name):
    with pytest.raises(InputError, match="cannot name a memory"):
        Memory(database, name)
