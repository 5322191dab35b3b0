"""What a lesson may change is in proportion to what the annotator drew."""

from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.learning.reach import Reach, within_reach
from insightseg_core.learning.sources import Findings
from tests.engine.test_loop import PEOPLE, teach
from tests.support.fakes import GREEN, ORANGE, SHAPE, picture, region

STRAP, DRESS = (16, 16, 28, 48), (56, 12, 116, 84)


def found(engine, memory, scene, policy):
    return [it.mask for it in engine.predict(picture(*scene, seed=99), policy, memory).regions]


def test_a_small_lesson_adds_no_large_region_until_one_is_shown(engine, memory):
    policy, scene = parse_policy(["Trim"]), [(GREEN, STRAP), (GREEN, DRESS)]
    teach(engine, memory, scene[:1], [region("Trim", STRAP)], [1], policy)
    (mask,) = found(engine, memory, scene, policy)
    assert mask.iou(Mask.from_box(SHAPE, STRAP)) > 0.7
    teach(engine, memory, scene[1:], [region("Trim", DRESS)], [2], policy)
    assert max(it.iou(Mask.from_box(SHAPE, DRESS)) for it in found(engine, memory, scene, policy)) > 0.9


def test_a_small_lesson_does_not_promote_a_large_weak_candidate(engine, memory):
    teach(engine, memory, [(ORANGE, STRAP)], [region("Pedestrian", STRAP)], [1])
    assert [it.xyxy for it in found(engine, memory, [(ORANGE, STRAP), (ORANGE, DRESS)], PEOPLE)] == [STRAP]


def test_many_small_regions_do_not_eat_a_confident_one():
    bits = [region("Bag", (x, 20, x + 10, 30), score=x / 100, insights=("taught",)) for x in (10, 60, 70, 80)]
    person, share = region("Person", DRESS, score=0.9), 100 / (SHAPE[0] * SHAPE[1])
    kept = within_reach(Findings((person, *bits)), {"Bag": Reach(("taught",), 1.5 * share, 2.5 * share)})
    assert kept.regions == (person, bits[0], *bits[2:])


def test_extending_a_partial_mask_teaches_the_whole(engine, memory):
    policy, road = parse_policy(["Road"]), (4, 32, 124, 60)
    served = Prediction(SHAPE, (region("Road", (4, 32, 44, 60), id="a"),))
    extended = (region("Road", road, id="a"),)
    engine.learn(Submission(Origin("a", 1), picture((GREEN, road)), policy, extended, served), memory)
    (mask,) = found(engine, memory, [(GREEN, road)], policy)
    assert mask.iou(extended[0].mask) > 0.9
