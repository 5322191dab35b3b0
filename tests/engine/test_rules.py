"""Rules that people write, on stand-in models."""

import pytest

from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.insights import InsightState
from insightseg_core.data.rules import read_rule, rule_fields
from insightseg_core.errors import InputError
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.learning.evidence import name_hash
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.memory.transfer import export_memory, import_memory
from tests.support.fakes import BLUE, ORANGE, PINK, RED, YELLOW, picture, region

POLICY = parse_policy(["Person", "Car"])
LARGE, SMALL, AT_EDGE, CAR, BAG = (
    (10, 10, 44, 84),
    (56, 8, 72, 28),
    (116, 60, 128, 90),
    (52, 24, 100, 50),
    (24, 40, 40, 60),
)
STREET = [(RED, LARGE), (BLUE, CAR), (RED, SMALL), (RED, AT_EDGE)]


def rule(action="leave_out", label="Person", **fields):
    return read_rule({"action": action, "label": label, **fields})


def boxes(prediction, label="Person"):
    return {region.mask.xyxy for region in prediction.regions if region.label == label}


def left_out(engine, memory):
    served = engine.predict(picture(*STREET), POLICY, memory)
    return {box for box in (LARGE, SMALL, AT_EDGE) if not any(abs(box[0] - own[0]) < 2 for own in boxes(served))}


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"beyond_largest": 1}, {SMALL, AT_EDGE}),
        ({"among_largest": 2}, {LARGE, AT_EDGE}),
        ({"smaller_than": "2.8"}, {SMALL}),
        ({"larger_than": 10}, {LARGE}),
        ({"min_count": 3, "place": "top"}, {SMALL}),
        ({"max_count": 2}, set()),
        ({"place": "sides"}, {LARGE, AT_EDGE}),
        ({"cut_off": "yes"}, {AT_EDGE}),
        ({"relation": "on", "other": "car"}, {SMALL}),
        ({"relation": "inside", "other": "car"}, set()),
        ({"relation": "touching", "other": "vehicles", "negated": "true"}, {LARGE, AT_EDGE}),
    ],
)
def test_a_rule_acts_on_each_trait_with_no_lesson(engine, memory, limits, expected):
    name = Steering(memory).add(written := rule(**limits))
    assert left_out(engine, memory) == expected
    assert [it.insights for it in engine.predict(picture(*STREET), POLICY, memory).suppressed] == [(name,)] * len(
        expected
    )
    assert read_rule(rule_fields(written)) == written
    Steering(memory).retire(name)
    assert left_out(engine, memory) == set()


def test_a_rule_relabels_finds_cuts_and_includes(engine, memory):
    steering, image = Steering(memory), picture((RED, LARGE), (YELLOW, (44, 60, 56, 80)), (BLUE, CAR))
    including = steering.add(rule("include", target="bag"))
    assert [
        (it.mask.xyxy[2], it.insights) for it in engine.predict(image, POLICY, memory).regions if it.label == "Person"
    ] == [(56, (including,))]
    steering.rewrite(including, rule("cut_out", target="handbag"))
    (served,) = engine.predict(picture((RED, LARGE), (YELLOW, BAG)), POLICY, memory).regions
    assert (served.mask.overlap(region("", BAG).mask), served.insights) == (0, (including,))
    steering.add(rule("relabel", "Car", target="Person", larger_than=5))
    steering.add(rule("find", "Car", target="handbag"))
    served = engine.predict(image, POLICY, memory)
    assert (boxes(served), boxes(served, "Car")) == ({LARGE, CAR}, {(44, 60, 56, 80)})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "at least one limit"),
        ({"smaller_than": 0}, "percentage"),
        ({"smaller_than": "nan"}, "percentage"),
        ({"smaller_than": 1, "larger_than": 2}, "no region can"),
        ({"beyond_largest": 1, "max_count": 1}, "no region can"),
        ({"place": "north"}, "place"),
        ({"relation": "on"}, "together with"),
        ({"action": "cut_out"}, "name the label or class"),
        ({"action": "relabel", "target": "person"}, "already"),
        ({"action": "dance"}, "one of the actions"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(memory, fields, cause):
    with pytest.raises(InputError, match=cause):
        Steering(memory).add(rule(**fields))
    assert memory.snapshot().insights == ()


def test_a_rule_is_counted_goes_stale_and_travels_with_the_memory(engine, memory, tmp_path):
    name = Steering(memory).add(rule(beyond_largest=1))
    for seed in range(1, 4):
        assert memory.snapshot().written_rules
        image = picture((RED, LARGE), (PINK, SMALL), seed=seed)
        wanted = region("Person", LARGE), region("Person", SMALL)
        engine.learn(
            Submission(Origin(str(seed), seed), image, POLICY, wanted, engine.predict(image, POLICY, memory)), memory
        )
    stale = next(it for it in memory.snapshot().insights if it.id == name)
    assert (stale.state, stale.fired, stale.overruled, left_out(engine, memory)) == (InsightState.STALE, 3, 3, set())

    assert Steering(memory).add(rule(beyond_largest=1)) == name
    Steering(memory).rename_label("Person", "Walker")
    export_memory(memory, tmp_path / "all.zip")
    import_memory(copy := Memory(memory.database, "copy"), tmp_path / "all.zip")
    (active,) = copy.snapshot().written_rules
    assert (active.id, active.text) == (name, "Do not label Walker regions that are not the largest in the image.")
    assert len(engine.predict(picture(*STREET), POLICY, copy).suppressed) == 2


def test_a_proposed_rule_waits_even_when_approval_is_switched_on_later(engine, memory):
    name = Steering(memory).add(rule(beyond_largest=1), "Only the subject.", proposed=True)
    Steering(memory).require_approval(True)
    policy = parse_policy(["Person"], "- Only the subject.\n- Be exact.")
    assert left_out(engine, memory) == set()
    assert [use.status for use in engine.guideline_uses(policy, memory)] == ["not followed", "not followed"]
    Steering(memory).approve(name)
    assert left_out(engine, memory) == {SMALL, AT_EDGE}
    assert [use.status for use in engine.guideline_uses(policy, memory)] == ["followed", "not followed"]


def test_a_suppression_names_the_rule_beside_the_lessons_when_each_would_do(engine, memory):
    scene = (RED, LARGE), (PINK, AT_EDGE)
    engine.learn(Submission(Origin("a", 1), picture(*scene, seed=1), POLICY, (region("Person", LARGE),)), memory)
    names = memory.snapshot().insights[0].id, Steering(memory).add(rule(cut_off=True))
    assert [it.insights for it in engine.predict(picture(*scene), POLICY, memory).suppressed] == [names]
    assert memory.snapshot().written_rules[0].support == "Deleted 1 of 1 such region, and 0 of the other 1."


def test_limits_bind_what_a_learned_insight_finds(engine, memory):
    engine.learn(
        Submission(Origin("a", 1), picture((ORANGE, LARGE), seed=1), POLICY, (region("Person", LARGE),)), memory
    )
    (found,), image, right = (
        memory.snapshot().insights,
        picture((ORANGE, LARGE), (ORANGE, (88, 10, 122, 84))),
        (88, 10, 122, 84),
    )
    Steering(memory).rewrite(found.id, rule("find", place="right"))
    assert boxes(engine.predict(image, POLICY, memory)) == {right}
    with pytest.raises(InputError, match="only the limits"):
        Steering(memory).rewrite(found.id, rule(place="right"))
    Steering(memory).rewrite(found.id, None)
    assert boxes(engine.predict(image, POLICY, memory)) == {LARGE, right}


def test_a_correction_outranks_a_guideline_for_its_look_alikes(engine, memory, monkeypatch):
    monkeypatch.setattr(type(engine.perception.detector), "classes", ("person", "bicycle", "handbag"))
    policy, walker = parse_policy(["Person"], "Do not label cyclists."), (10, 10, 40, 60)

    def scene(colour, seed):
        return picture((BLUE, (4, 40, 48, 84)), (colour, walker), seed=seed)

    assert [use.status for use in engine.guideline_uses(policy, memory)] == ["followed"]
    served = engine.predict(scene(PINK, 1), policy, memory)
    assert [it.rule for it in served.suppressed] == ["Do not label cyclists."]
    engine.learn(Submission(Origin("a", 1), scene(PINK, 1), policy, (region("Person", walker),), served), memory)
    (kept,) = engine.predict(scene(PINK, 2), policy, memory).regions
    assert kept.insights == (memory.snapshot().insights[0].id,)
    unseen = engine.predict(scene(RED, 3), policy, memory)
    assert not unseen.regions

    engine.learn(Submission(Origin("b", 2), scene(RED, 3), policy, (), unseen), memory)
    taught = memory.snapshot().training_set({}).episodes[-1]
    people = taught.regions.candidates[taught.regions.candidates.features.class_hash == name_hash("person")]
    assert taught.weight[people.cause].tolist() == [0]


def test_a_rule_goes_stale_when_files_that_are_learned_later_do_the_opposite(engine, memory):
    Steering(memory).add(rule(beyond_largest=1))
    for seed in range(1, 4):
        assert memory.snapshot().written_rules
        image, wanted = (
            picture((RED, LARGE), (RED, SMALL), seed=seed),
            (region("Person", LARGE), region("Person", SMALL)),
        )
        engine.learn(Submission(Origin(str(seed), seed), image, POLICY, wanted), memory)
    assert [it.state for it in memory.snapshot().insights] == [InsightState.STALE]


def test_only_later_renames_move_a_rule_and_none_moves_a_class(engine, memory):
    engine.learn(Submission(Origin("a", 1), picture((RED, LARGE)), POLICY, (region("Person", LARGE),)), memory)
    steering = Steering(memory)
    steering.add(rule("find", "Car", target="car"))
    steering.rename_label("Car", "Fleet")
    steering.add(rule(label="Car", place="top"))
    assert [(it.label, it.written.thing) for it in memory.snapshot().insights] == [("Fleet", "car"), ("Car", None)]


def test_a_rule_about_another_label_includes_it_and_waits_where_it_is_not_predicted(engine, memory):
    policy, image = parse_policy(["Person", "Handbag", "Pavement"]), picture((RED, LARGE), (YELLOW, (44, 60, 56, 80)))
    Steering(memory).add(rule("include", target="Handbag"))
    served = engine.predict(image, policy, memory)
    assert (boxes(served), len(served.regions)) == ({(10, 10, 56, 84)}, 2)
    Steering(memory).add(rule(relation="touching", other="Pavement", negated=True))
    assert [len(boxes(engine.predict(image, it, memory))) for it in (policy, POLICY)] == [0, 1]
