"""The whole loop on stand-in models: predict, correct, remember, do better."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from insightseg_core.agents.deriving import derive_outdated
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.insights import InsightState
from insightseg_core.data.regions import KeyPoint, Suppression
from insightseg_core.errors import InputError
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory import records
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.models.catalogue import ModelNames
from insightseg_core.pipeline import Engine
from tests.support.fakes import BLUE, GREEN, ORANGE, PINK, RED, YELLOW, fake_engine, fake_perception, picture, region

LEFT, RIGHT, BAG = (10, 10, 40, 80), (70, 20, 100, 80), (24, 40, 40, 60)
PEOPLE = parse_policy(["Pedestrian"])


def teach(engine, memory, boxes, submitted, seeds, policy=PEOPLE, live=False):
    for seed in seeds:
        image = picture(*boxes, seed=seed)
        served = engine.predict(image, policy, memory) if live else None
        engine.learn(Submission(Origin(f"a{seed}", seed, "someone"), image, policy, tuple(submitted), served), memory)


def found(prediction):
    return sorted((r.label, r.mask.xyxy) for r in prediction.regions)


def test_a_label_finds_its_class_by_meaning(engine):
    prediction = engine.predict(picture((RED, LEFT), (BLUE, RIGHT)), parse_policy(["Pedestrians", "Vehicle", "Weed"]))
    assert found(prediction) == [("Pedestrians", LEFT), ("Vehicle", RIGHT)]


def test_one_deletion_is_remembered_and_named(engine, memory):
    teach(engine, memory, [(RED, LEFT), (PINK, RIGHT)], [region("pedestrian", LEFT)], [1])
    (insight,) = memory.snapshot().insights
    prediction = engine.predict(picture((PINK, LEFT), (RED, RIGHT), seed=2), PEOPLE, memory)
    assert (insight.kind, insight.text[:12]) == (CorrectionKind.FALSE, "Do not label")
    assert found(prediction) == [("Pedestrian", RIGHT)]
    assert [(s.xyxy, s.insights) for s in prediction.suppressed] == [(LEFT, (insight.id,))]


@pytest.mark.parametrize("undo", ["retire", "retract"])
def test_a_prediction_follows_when_the_lesson_is_taken_back(engine, memory, undo):
    scene = [(RED, LEFT), (PINK, RIGHT)]
    teach(engine, memory, scene, [region("Pedestrian", LEFT)], [1])
    if undo == "retire":
        teach(engine, memory, scene, [region("Pedestrian", LEFT)], [2, 3], live=True)
        Steering(memory).retire(memory.snapshot().insights[0].id)
    else:
        memory.retract("a1")
    assert len(engine.predict(picture(*scene, seed=9), PEOPLE, memory).regions) == 2


def test_a_weak_candidate_is_served_once_it_was_missed(engine, memory):
    image = picture((ORANGE, RIGHT), seed=9)
    assert not engine.predict(image, PEOPLE, memory).regions
    teach(engine, memory, [(ORANGE, LEFT)], [region("Pedestrian", LEFT)], [1])
    (served,) = engine.predict(image, PEOPLE, memory).regions
    assert (served.mask.xyxy, served.insights) == (RIGHT, (memory.snapshot().insights[0].id,))


def test_a_label_that_no_detector_knows_is_learned(engine, memory):
    weeds = parse_policy(["Weed"])
    teach(engine, memory, [(GREEN, LEFT), (BLUE, RIGHT)], [region("Weed", LEFT)], [1, 2], weeds)
    (served,) = engine.predict(picture((BLUE, LEFT), (GREEN, RIGHT), seed=9), weeds, memory).regions
    assert served.mask.iou(region("Weed", RIGHT).mask) > 0.9
    assert served.insights


def test_a_label_is_tied_to_the_class_that_keeps_matching_it(engine, memory):
    policy = parse_policy(["Type 7"])
    teach(engine, memory, [(RED, LEFT), (BLUE, RIGHT)], [region("Type 7", RIGHT)], [1, 2, 3], policy)
    assert found(engine.predict(picture((BLUE, LEFT), (RED, RIGHT), seed=9), policy, memory)) == [("Type 7", LEFT)]


def test_a_relabelled_object_keeps_its_new_label(engine, memory):
    policy = parse_policy(["Person", "Guard"])
    scene, wanted = [(RED, LEFT), (PINK, RIGHT)], [region("Person", LEFT), region("Guard", RIGHT)]
    teach(engine, memory, scene, wanted, [1, 2], policy)
    assert [i.kind for i in memory.snapshot().insights] == [CorrectionKind.RELABELLED]
    prediction = engine.predict(picture((PINK, LEFT), (RED, RIGHT), seed=9), policy, memory)
    assert found(prediction) == [("Guard", LEFT), ("Person", RIGHT)]


def test_an_erased_part_stays_out_and_the_insight_cites_the_rule(engine, memory):
    policy = parse_policy(["Person"], "- Label every person.\n- Leave a handbag out of the mask.")
    scene, bag = [(RED, LEFT), (YELLOW, BAG)], region("Person", BAG).mask
    teach(engine, memory, scene, [replace(region("Person", LEFT), mask=region("", LEFT).mask - bag)], [1], policy)
    (insight,) = memory.snapshot().insights
    (served,) = engine.predict(picture(*scene, seed=9), policy, memory).regions
    assert (insight.text, insight.rule) == ("Leave a handbag out of the Person mask.", policy.rules[1].text)
    assert (served.mask.overlap(bag), served.insights) == (0, (insight.id,))


@pytest.mark.parametrize("live", [True, False])
def test_predictions_follow_a_flipped_policy_and_the_old_insight_retires(engine, memory, live):
    scene = [(RED, LEFT), (PINK, RIGHT)]
    teach(engine, memory, scene, [region("Pedestrian", LEFT)], range(20), live=live)
    teach(engine, memory, scene, [region("Pedestrian", LEFT), region("Pedestrian", RIGHT)], range(20, 26), live=live)
    assert len(engine.predict(picture(*scene, seed=99), PEOPLE, memory).regions) == 2
    assert {i.state for i in memory.snapshot().insights if i.kind is CorrectionKind.FALSE} == {InsightState.STALE}


def test_boxes_teach_without_changing_outlines(engine, memory):
    teach(engine, memory, [(RED, LEFT), (PINK, RIGHT)], [region("Pedestrian", (8, 8, 42, 82), box_only=True)], [1])
    assert [i.kind for i in memory.snapshot().insights] == [CorrectionKind.FALSE]
    assert found(engine.predict(picture((RED, LEFT), (PINK, RIGHT), seed=9), PEOPLE, memory)) == [("Pedestrian", LEFT)]


def test_an_ignored_area_teaches_nothing(engine, memory):
    image = picture((RED, LEFT), (PINK, RIGHT))
    review = Submission(
        Origin("a", 1), image, PEOPLE, (region("Pedestrian", LEFT),), None, (region("Pedestrian", RIGHT),)
    )
    assert engine.learn(review, memory).corrections == ()
    assert len(engine.predict(image, PEOPLE, memory).regions) == 2


@pytest.mark.parametrize("marked", ["point", "point of no label", "area of no label"])
def test_an_object_that_was_marked_but_not_outlined_is_not_unwanted(engine, memory, marked):
    policy, third = parse_policy(["Car", "Pedestrian"]), (44, 10, 64, 80)
    image = picture((RED, LEFT), (PINK, RIGHT), (BLUE, third))
    points = [KeyPoint("Pedestrian" if marked == "point" else "", x, 50) for x in (20, 80)]
    unfinished = {"ignored": (region("", RIGHT),)} if marked == "area of no label" else {"points": tuple(points)}
    episode = engine.learn(
        Submission(Origin("a", 1), image, policy, (region("Pedestrian", LEFT),), **unfinished), memory
    )
    assert [(edit.kind, edit.label) for edit in episode.corrections] == [(CorrectionKind.FALSE, "Car")]
    candidates = memory.snapshot().regions(memory.snapshot().episodes[0]).candidates
    assert sorted(candidates.ignored_for != -1) == [False, False, True]
    assert found(engine.predict(image, policy, memory)) == [("Pedestrian", LEFT), ("Pedestrian", RIGHT)]


def test_a_rule_about_riders_leaves_out_only_people_and_says_so(engine, monkeypatch):
    monkeypatch.setattr(type(engine.perception.detector), "classes", ("person", "car", "bicycle"))
    policy = parse_policy(["Person", "Car"], "Do not label cyclists.")
    image = picture((RED, LEFT), (YELLOW, (12, 50, 38, 78)), (BLUE, RIGHT), (YELLOW, (72, 50, 98, 78)))
    prediction = engine.predict(image, policy)
    assert found(prediction) == [("Car", RIGHT)]
    assert prediction.suppressed == (Suppression("Person", LEFT, (), "Do not label cyclists."),)


def test_a_file_that_was_decoded_otherwise_before_is_seen_and_learned_anew(engine, memory):
    image = picture((RED, LEFT), (PINK, RIGHT))
    black = replace(image, pixels=image.pixels * 0)
    for time, shown in enumerate((black, image)):
        engine.learn(Submission(Origin("a", time), shown, PEOPLE, (region("Pedestrian", LEFT),)), memory)
    assert memory.episode("a").picture.checksum == image.checksum
    assert [insight.kind for insight in memory.snapshot().insights] == [CorrectionKind.FALSE]


def test_after_a_change_of_models_predictions_go_on_and_memory_returns_as_it_is_derived(engine, memory, tmp_path):
    teach(engine, memory, [(RED, LEFT), (PINK, RIGHT)], [region("Pedestrian", LEFT)], [1, 2])
    before = [insight.text for insight in memory.snapshot().insights]
    other = Engine(fake_perception(tmp_path, models=ModelNames(*["other"] * 5)))
    image, steps = picture((PINK, LEFT), (RED, RIGHT), seed=9), derive_outdated(other.perception, memory)
    assert len(other.predict(image, PEOPLE, memory).regions) == 2
    assert memory.outdated(other.perception.encoder) == ["a1", "a2"]
    for left in (["a1"], []):
        next(steps)
        assert memory.outdated(other.perception.encoder) == left
        assert found(other.predict(image, PEOPLE, memory)) == [("Pedestrian", RIGHT)]
    assert [insight.text for insight in memory.snapshot().insights] == before


def test_a_new_text_encoder_needs_no_image(engine, memory, tmp_path, monkeypatch):
    teach(engine, memory, [(RED, LEFT), (PINK, RIGHT)], [region("Pedestrian", LEFT)], [1, 2])
    names = replace(engine.perception.names, text_encoder="my models/text")
    text_encoder = SimpleNamespace(embed=lambda text: np.float32([0.6, 0.8]))
    other = Engine(replace(fake_perception(tmp_path, models=names), text_encoder=text_encoder))
    image = picture((PINK, LEFT), (RED, RIGHT), seed=9)
    assert found(other.predict(image, PEOPLE, memory)) == [("Pedestrian", RIGHT)]
    monkeypatch.setattr(records, "read_episode", None)
    other.update(memory)
    assert memory.outdated(other.perception.encoder) == []
    assert {len(it.wording.vector) for record in memory.view().records for it in record.lessons} == {2}
    assert found(Engine(other.perception).predict(image, PEOPLE, Memory(memory.database, "test"))) == [
        ("Pedestrian", RIGHT)
    ]


def test_the_engine_leaves_the_callers_threads_alone(tmp_path, memory):
    with threadpool_limits(2):
        before, engine = threadpool_info(), fake_engine(tmp_path)
        teach(engine, memory, [(RED, LEFT), (PINK, RIGHT)], [region("Pedestrian", LEFT)], [1, 2], live=True)
        assert threadpool_info() == before


def test_a_large_image_is_masked_at_its_full_size(engine):
    image = picture((RED, (600, 300, 1500, 1800)), shape=(2000, 3000))
    for mask in (engine.predict(image, PEOPLE).regions[0].mask, engine.segment(image, points=[(900, 900, True)])):
        assert mask.shape == (2000, 3000)
        assert mask.iou(region("", (600, 300, 1500, 1800), shape=(2000, 3000)).mask) > 0.98


@pytest.mark.parametrize(
    ("bad", "cause"),
    [(region("Pedestrian", LEFT, shape=(200, 300)), "300x200 but the image is 128x96"), (region("Cat", LEFT), "'Cat'")],
)
def test_a_review_that_does_not_fit_is_refused_by_name(engine, memory, bad, cause):
    with pytest.raises(InputError, match=f"scene-0.png.*{cause}"):
        engine.learn(Submission(Origin("a", 1), picture(), PEOPLE, (bad,)), memory)


def test_a_new_label_leaves_what_the_old_ones_learned(engine, memory):
    teach(engine, memory, [(GREEN, LEFT)], [region("Weed", LEFT)], range(5), parse_policy(["Weed"]))
    both = parse_policy(["Weed", "Stone"])
    teach(engine, memory, [(YELLOW, RIGHT)], [region("Stone", RIGHT)], [5], both)
    prediction = engine.predict(picture((YELLOW, LEFT), (GREEN, RIGHT), seed=9), both, memory)
    assert [r.label for r in sorted(prediction.regions, key=lambda r: r.mask.left)] == ["Stone", "Weed"]


def test_one_slip_does_not_undo_a_flip(engine, memory):
    scene, one = [(RED, LEFT), (PINK, RIGHT)], [region("Pedestrian", LEFT)]
    teach(engine, memory, scene, one, range(20))
    teach(engine, memory, scene, [*one, region("Pedestrian", RIGHT)], range(20, 30))
    teach(engine, memory, scene, one, [30])
    assert len(engine.predict(picture(*scene, seed=99), PEOPLE, memory).regions) == 2
