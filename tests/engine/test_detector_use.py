"""Learning leaves out the detectors once held-out episodes have shown that they add nothing."""

from dataclasses import replace

import pytest

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.rules import Limits, WrittenRule
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory.steering import Steering
from insightseg_core.pipeline import Engine
from tests.support.fakes import GREEN, PINK, RED, fake_perception, picture, region

PLACE, OTHER = (16, 32, 48, 80), (72, 24, 104, 72)


class Counted:
    def __init__(self, model):
        self._model, self.runs = model, 0

    def __getattr__(self, name):
        self.runs += name == "detect"
        return getattr(self._model, name)


@pytest.fixture
def engine(tmp_path):
    plain = fake_perception(tmp_path)
    return Engine(replace(plain, detector=Counted(plain.detector), open_detector=Counted(plain.open_detector)))


def runs_to_learn(engine, memory, seeds, label="Weed", colour=GREEN):
    models = engine.perception.detector, engine.perception.open_detector
    before = sum(it.runs for it in models)
    for seed in seeds:
        scene = picture((colour, PLACE), (PINK, OTHER), seed=seed)
        engine.learn(
            Submission(Origin(f"a{seed}", seed), scene, parse_policy([label]), (region(label, PLACE),)), memory
        )
    return sum(it.runs for it in models) - before


def test_they_stop_after_eight_episodes_and_come_back_when_those_are_withdrawn(engine, memory):
    assert runs_to_learn(engine, memory, range(8)) == 16
    assert runs_to_learn(engine, memory, range(8, 18)) == 0
    engine.warm(memory, parse_policy(["Weed"]))
    (found,) = engine.predict(picture((GREEN, OTHER), seed=99), parse_policy(["Weed"]), memory).regions
    assert found.mask.iou(region("Weed", OTHER).mask) > 0.9
    assert engine.perception.detector.runs + engine.perception.open_detector.runs == 16
    memory.retract("a0")
    assert runs_to_learn(engine, memory, [18]) == 2


def test_they_keep_running_beside_a_written_rule(engine, memory):
    Steering(memory).add(WrittenRule(CorrectionKind.FALSE, "Weed", Limits(beyond_largest=1)))
    runs_to_learn(engine, memory, range(8))
    assert runs_to_learn(engine, memory, [8]) == 2


@pytest.mark.parametrize("label", ["Person", "Strawberry"], ids=["a class of its own", "an adopted class"])
def test_a_detector_that_finds_the_label_keeps_running(engine, memory, label):
    runs_to_learn(engine, memory, range(9), label, RED)
    assert runs_to_learn(engine, memory, [9], label, RED) > 0
