"""A floor under what a few corrected images teach the real models."""

from contextlib import closing

import pytest

from benchmarks.accuracy.trial import Trial
from benchmarks.speed.rig import ImageSet
from insightseg_core.memory.database import Database
from insightseg_core.models.perception import Perception
from insightseg_core.pipeline import Engine
from tests.support.fakes import real_home
from tests.support.needs import shared

pytestmark = pytest.mark.slow


# Measured in float32: from 8.7 to 81.1 on field, and from 85.3 to 88.7 on outfits.
@pytest.mark.parametrize(("name", "taught", "least_giou", "least_gain"), [("field", 3, 72, 60), ("outfits", 6, 87, 2)])
def test_a_few_corrected_images_improve_the_next(tmp_path, name, taught, least_giou, least_gain):
    images = ImageSet(shared(f"datasets/{name}"))
    with closing(Database.in_folder(tmp_path)) as database:
        trial = Trial(images, Engine(Perception.load(real_home(tmp_path))), database)
        memory, unseen = trial.learn(trial.new_memory(), trial.teach[:taught]), trial.teach[taught : taught + 4]
        before, after = (trial.figures(each, unseen)["giou"] for each in (None, memory))
    assert after > max(least_giou, before + least_gain)
