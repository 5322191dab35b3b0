"""What a memory's page says of progress."""

import gzip
from contextlib import closing
from dataclasses import replace

import lxml.html
import pytest

from insightseg.web.pages.chart import edits_chart
from insightseg.web.pages.views import memory_page
from insightseg_core.data.work import LabelWork
from insightseg_core.evaluation.readiness import LATELY, readiness
from insightseg_core.memory.database import FILE_NAME, Database
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.memory.transfer import export_memory, import_memory
from tests.memory.making import RIGHT, added, deleted, make, region, teach
from tests.support.needs import ROOT


def approved(key, time, label="person", **more):
    return make(key, time, [region(label)], [region(label)], live=True, **more)


@pytest.fixture
def section(engine, memory):
    """The text of a part of the memory's page."""

    def text_of(name):
        found = lxml.html.fromstring(memory_page(engine, memory, "")).xpath(f"//*[@id='{name}']")
        return " ".join(" ".join(found[0].itertext()).split()) if found else None

    return text_of


def test_saving_old_work_again_does_not_move_it(memory, tmp_path):
    teach(memory, *(deleted(f"e{n}", n, live=True) if n < 3 else approved(f"e{n}", n) for n in range(6)))
    before = edits_chart(memory.view())
    assert (before.earliest, before.latest) == (1, 0)
    for later in (10, 20):
        teach(memory, *(deleted(f"e{n}", later + n, live=True, created=n) for n in range(3)))
        assert edits_chart(memory.view()) == before
    export_memory(memory, tmp_path / "memory.zip")
    import_memory(copy := Memory(memory.database, "copy"), tmp_path / "memory.zip")
    assert edits_chart(copy.view()) == before


def test_work_that_is_learned_late_stands_where_it_was_first_done(memory):
    teach(memory, approved("new", 5), deleted("old", 9, live=True, created=1))
    assert [(bar.time, bar.edits) for bar in edits_chart(memory.view()).bars] == [(1, 1), (5, 0)]


def test_images_without_a_prediction_are_kept_apart(memory, section):
    teach(memory, *(added(f"file{n}", 10 + n) for n in range(4)))
    assert "Nobody has corrected" in section("edits")
    assert section("saved") is section("readiness") is None
    teach(memory, approved("a", 1), approved("b", 2))
    assert [bar.edits for bar in edits_chart(memory.view()).bars] == [0, 0]
    assert "4 images labelled without a prediction" in section("edits")
    assert "would have left 1.0 edits" in section("edits")


def test_work_saved_is_given_in_actions_and_minutes(memory, section):
    teach(memory, *(approved(f"e{n}", n, seconds=20) for n in range(7)), added("missed", 8, live=True, seconds=9000))
    teach(memory, make("false", 9, [region(), region("car", RIGHT)], [region()], live=True, seconds=20))
    said = section("saved")
    assert "saved 78% of the work The latest 9 images took 2 actions, against 9 by clicks alone" in said
    assert "typically takes 20 s." in said
    teach(memory, *(added(f"by hand {n}", n, seconds=140) for n in range(5)))
    assert "against 2.3 min without a prediction: about 18 minutes saved on 9 images" in section("saved")


def test_predictions_that_add_work_are_said_to(memory, section):
    teach(memory, make("a", 1, [region("car", RIGHT)], [region()], live=True))
    assert "cost 100% more work" in section("saved")


def test_readiness_follows_renames_and_exclusions_and_labels_stay_text(memory, section):
    teach(memory, *(approved(f"e{n}", n) for n in range(9)), added("missed", 10, live=True))
    teach(memory, approved("car", 11, "car"), deleted("careless", 12, label="car", teacher="bob", live=True))
    Steering(memory).exclude("bob")
    Steering(memory).rename_label("car", "<b>van")
    said = section("readiness")
    assert "<b>van 100% 1 of 1; likely 3 to 100% 1 of 1 person 90% 9 of 10; likely 55 to 100% 9 of 10" in said


def test_readiness_forgets_old_images():
    good = LabelWork("person", 0, 1, 0, 0)
    (found,) = readiness([[good._replace(edits=2)]] * 30 + [[good]] * LATELY)
    assert replace(found, low=0) == replace(found, images=LATELY, untouched=LATELY, low=0, high=1)
    assert found.low == pytest.approx(0.025 ** (1 / LATELY))


def test_the_first_release_s_episodes_are_told_apart(tmp_path):
    def opened(path, name):
        (tmp_path / name).mkdir()
        (tmp_path / name / FILE_NAME).write_bytes(gzip.decompress((ROOT / "tests" / path).read_bytes()))
        return closing(Database.in_folder(tmp_path / name))

    export = tmp_path / "export.zip"
    export.write_bytes(gzip.decompress((ROOT / "tests/released/format_1/export.zip.gz").read_bytes()))
    with opened("released/format_1/backup.db.gz", "learned") as database:
        import_memory(copy := Memory(database, "copy"), export)
        for memory in (Memory(database), copy):
            assert [(it.origin.live, it.edits) for it in memory.view().records] == [(False, 3)] * 6
    with opened("memory/formats/memory-1.service-1.db.gz", "served") as database:
        records = Memory(database).view().records
        assert {it.origin.live for it in records if it.outcomes} == {True}
