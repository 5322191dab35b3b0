from pathlib import Path

import pytest

from insightseg_core import InsightSegError, Labeller
from insightseg_core.settings import EngineSettings
from tests.support.fakes import BLUE, PINK, RED, fake_perception, picture, region


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(EngineSettings, "perception", lambda settings: fake_perception(settings.home))


def scene(seed):
    return picture((RED, (10, 10, 50, 70)), (PINK, (70, 20, 100, 70)), seed=seed)


def test_a_script_that_is_run_again_keeps_its_lesson():
    for _ in range(3):
        labeller = Labeller.open(["Person"], memory="demo")
        served = labeller.predict(scene(0))
        labeller.learn(scene(0), [max(served.regions, key=lambda region: region.mask.area)], served)
        assert len(labeller.insights()) == len(labeller.predict(scene(1)).regions) == 1


def test_the_database_is_that_of_the_commands_unless_a_home_is_given(tmp_path):
    Path(".env").write_text(f"INSIGHTSEG_DATABASE_URL=sqlite:///{tmp_path}/team.db\n")
    assert Labeller.open(["Person"]).memory.database.name.endswith("team.db")
    assert Labeller.open(["Person"], home="own").memory.database.name.endswith("own/insightseg.db")


def test_a_tilde_in_the_env_file_is_the_users_home(monkeypatch, tmp_path):
    monkeypatch.delenv("INSIGHTSEG_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "ann"))
    Path(".env").write_text("INSIGHTSEG_HOME=~/labels\n")
    assert EngineSettings.load().home == tmp_path / "ann/labels"


def test_an_env_file_in_another_encoding_is_named():
    Path(".env").write_text("INSIGHTSEG_CACHE_MB=5\n", encoding="utf-16")
    with pytest.raises(InsightSegError, match=r"\.env is not UTF-8"):
        EngineSettings.load()


def test_a_lesson_about_one_label_leaves_the_images_lessons_about_others():
    def image(seed):
        return picture((RED, (10, 10, 50, 70)), (PINK, (70, 20, 100, 70)), (BLUE, (104, 60, 124, 90)), seed=seed)

    both, people, cars = (Labeller.open(labels) for labels in (["Person", "Car"], ["Person"], ["car"]))
    subject, car = region("Person", (10, 10, 50, 70)), region("Car", (104, 60, 124, 90))

    def predicted():
        return sorted(found.label for found in both.predict(image(9)).regions)

    people.learn(image(0), [subject])
    cars.learn(image(0), [])
    assert predicted() == ["Person"]
    both.learn(image(0), [subject, car])
    assert (predicted(), len(both.memory.origins())) == (["Car", "Person"], 1)
    for _ in range(2):
        cars.learn(image(0), [])
        assert (predicted(), len(both.memory.origins())) == (["Person"], 2)
