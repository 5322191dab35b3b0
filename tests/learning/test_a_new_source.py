"""A small source of regions, from its fit to a prediction. docs/code.md points here."""

from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest

from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Region
from insightseg_core.learning.sources import ADDS, Findings, HeldOut
from insightseg_core.learning.storage import cacheable, write_fit
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from tests.support.fakes import RED, fake_engine, picture, region

CELLS = 8
POLICY, ZONE = Policy(("Zone",)), (64, 48, 112, 84)


@cacheable
@dataclass(frozen=True, eq=False)
class PlaceSource:
    """Predicts a label in the cells of the frame where annotators keep drawing it."""

    chances: dict

    @classmethod
    def fit(cls, training, rivals):
        chances, scores = {}, {}
        for label in rivals:
            sample = training.pixel_sample([label], with_empty=True)
            if len(sample) < 3:
                continue
            labelled, seen = np.stack([by_cell(episode, pixels.scene, label) for episode, pixels in sample], axis=1)
            chances[label] = (labelled.sum(0) / seen.sum(0).clip(1e-9)).reshape(CELLS, CELLS)
            scores[label] = leave_one_out(labelled, seen)
        return (cls(chances), scores) if scores else None

    def finish(self, training, labels):
        return self

    def find(self, query, labels, earlier):
        regions = []
        for label in labels:
            mask = Mask.from_dense(self.chances[label] > 0.5).resized(query.picture.working_shape)
            if mask and (insights := query.credit(label, ADDS)):
                regions.append(Region(label, mask, float(self.chances[label].max()), insights=insights))
        return Findings(tuple(regions))


def by_cell(episode, scene, label):
    """For each cell, the weight of its pixels that have the label, and of all its pixels."""
    x, y = (CELLS * scene.xy // (scene.xy.max(axis=0) + 1)).T
    weight = scene.share * episode.weight[scene.cause]
    labelled = weight * (scene.label == episode.index_of(label))
    return [np.bincount(y * CELLS + x, each, CELLS**2) for each in (labelled, weight)]


def leave_one_out(labelled, seen):
    predicted = 2 * (labelled.sum(0) - labelled) > seen.sum(0) - seen
    shown = labelled.sum(1) > 0
    ious = (labelled * predicted).sum(1)[shown] / np.where(predicted, seen, labelled).sum(1)[shown]
    return HeldOut(float(ious.mean()), int(shown.sum()))


def scene(seed):
    return picture((RED, (5, 10, 25, 50)), seed=seed)


def test_it_is_chosen_predicts_in_any_process_and_stops_when_its_insight_is_retired(tmp_path):
    engine, another = (fake_engine(tmp_path, sources=[PlaceSource]) for _ in range(2))
    with closing(Database.in_folder(tmp_path)) as database:
        memory = Memory(database)
        for seed in range(6):
            engine.learn(Submission(Origin(str(seed), seed), scene(seed), POLICY, (region("Zone", ZONE),)), memory)
        assert [type(source) for source in engine.fit(memory, POLICY).chosen_for("Zone")] == [PlaceSource]

        (found,) = another.predict(scene(99), POLICY, memory).regions
        assert found.mask.xyxy == ZONE
        Steering(memory).retire(*found.insights)
        assert engine.predict(scene(99), POLICY, memory).regions == ()


def test_a_source_that_is_not_marked_is_refused_when_it_is_first_cached():
    @dataclass
    class Unmarked:
        threshold: float

    with pytest.raises(TypeError, match=r"Unmarked.*@cacheable"):
        write_fit(Unmarked(0.5))
