"""Predictions overlap where the team's own regions do."""

from dataclasses import replace

import pytest

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory.steering import Steering
from tests.engine.test_loop import teach
from tests.support.fakes import BLUE, GREEN, PINK, RED, picture, region

WHOLE, PART, BAND = (12, 12, 112, 84), (40, 40, 64, 64), (48, 12, 76, 84)
DRIVER = [(BLUE, WHOLE), (RED, PART)]
TRAFFIC = parse_policy(["Car", "Person"])
OVERLAPPING = [region("Car", WHOLE), region("Person", PART)]
CUT_OUT = [replace(OVERLAPPING[0], mask=OVERLAPPING[0].mask - OVERLAPPING[1].mask), OVERLAPPING[1]]


def served(engine, memory, scene=DRIVER, policy=TRAFFIC):
    return sorted(engine.predict(picture(*scene, seed=99), policy, memory).regions, key=lambda r: -r.mask.area)


def test_a_whole_includes_its_part_after_one_correction_and_until_that_is_retired(engine, memory):
    teach(engine, memory, DRIVER, OVERLAPPING, [1, 2, 3], TRAFFIC, live=True)
    (insight,) = memory.snapshot().insights
    car, person = served(engine, memory)
    assert (insight.kind, insight.lessons) == (CorrectionKind.PART_ADDED, 1)
    assert (car.mask.overlap(person.mask), car.insights) == (person.mask.area, (insight.id,))
    Steering(memory).retire(insight.id)
    car, person = served(engine, memory)
    assert car.mask.overlap(person.mask) == 0


@pytest.mark.parametrize("history", [[CUT_OUT], [OVERLAPPING, CUT_OUT, CUT_OUT]])
def test_a_team_that_cuts_parts_out_gets_no_overlap(engine, memory, history):
    for seed, submitted in enumerate(history):
        teach(engine, memory, DRIVER, submitted, [seed], TRAFFIC)
    assert engine.fit(memory, TRAFFIC).conventions.overlaps == ()
    car, person = served(engine, memory)
    assert car.mask.overlap(person.mask) == 0


@pytest.mark.parametrize("labels", [["Crate", "Strip"], ["Strip", "Crate"]])
def test_the_pixel_classifier_finds_a_whole_that_its_part_divides(engine, memory, labels):
    scene, policy = [(GREEN, WHOLE), (PINK, BAND)], parse_policy(labels)
    wanted = [region("Crate", WHOLE), region("Strip", BAND)]
    teach(engine, memory, scene, wanted, [1], policy)
    for found, true in zip(served(engine, memory, scene, policy), wanted, strict=True):
        assert found.label == true.label
        assert found.mask.iou(true.mask) > 0.85


def test_a_part_that_the_detector_finds_leaves_no_hole_in_a_learned_whole(engine, memory):
    scene, policy = [(GREEN, WHOLE), (RED, PART)], parse_policy(["Crate", "Person"])
    teach(engine, memory, scene, [region("Crate", WHOLE), region("Person", PART)], [1], policy)
    crate, person = served(engine, memory, scene, policy)
    assert (crate.label, crate.mask.overlap(person.mask)) == ("Crate", person.mask.area)
