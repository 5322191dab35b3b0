"""Insights say what is true of the episodes, are one for each cause, and are the causes that predictions name."""

from collections import Counter

import pytest

from insightseg_core.agents.deriving import derive
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.insights import Directive, InsightState
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory.controls import Override
from insightseg_core.memory.markdown import to_markdown
from insightseg_core.memory.steering import Steering
from insightseg_core.memory.writer import writing
from tests.support.fakes import BLUE, GREEN, ORANGE, PINK, RED, YELLOW, picture, region

PEOPLE = parse_policy(["Person"], "- Do not label anyone in the background.\n- Do not label a person on a poster.")
SUBJECT = (44, 8, 84, 88)
PASSERS_BY = [(4, 20, 16, 44), (100, 30, 124, 84), (116, 4, 128, 30), (10, 50, 30, 80)]


def learn(engine, memory, time, scene, wanted, policy=PEOPLE):
    regions = tuple(region(policy.labels[0], box) for box in wanted)
    return engine.learn(Submission(Origin(f"e{time}", time), picture(*scene, seed=time), policy, regions), memory)


def delete_passers_by(engine, memory, times, places=PASSERS_BY):
    for time in times:
        learn(engine, memory, time, [(RED, SUBJECT), (PINK, places[time % len(places)])], [SUBJECT])


def predicted(engine, memory):
    return engine.predict(picture((RED, SUBJECT), (PINK, PASSERS_BY[1]), seed=99), PEOPLE, memory)


def test_lessons_of_one_cause_are_one_insight_with_its_trait_and_support(engine, memory):
    delete_passers_by(engine, memory, range(2))
    (few,) = memory.snapshot().insights
    assert (few.limits.to_json(), few.support[:41]) == ({}, "Deleted 2 of 4 predicted Person regions. ")

    delete_passers_by(engine, memory, range(2, 10))
    learn(engine, memory, 10, [(RED, SUBJECT), (RED, PASSERS_BY[0])], [SUBJECT, PASSERS_BY[0]])
    (insight,) = memory.snapshot().insights
    assert len(memory.view().decided[insight.id].groups) > 1
    assert insight.text == "Do not label Person regions that are not the largest in the image."
    assert insight.support == "Deleted 10 of 11 such regions, and 0 of the other 11."
    assert insight.rule == "Do not label anyone in the background."
    assert insight.support in to_markdown([insight])

    assert [it.insights for it in predicted(engine, memory).suppressed] == [(insight.id,)]
    Steering(memory).retire(insight.id)
    assert len(predicted(engine, memory).regions) == 2


def test_a_retirement_holds_for_later_lessons_of_its_cause_in_other_words(engine, memory):
    delete_passers_by(engine, memory, range(3), PASSERS_BY[:1])
    Steering(memory).retire(memory.snapshot().insights[0].id)
    delete_passers_by(engine, memory, range(3, 7))
    assert [(it.state, it.lessons) for it in memory.snapshot().insights] == [(InsightState.RETIRED, 7)]
    assert len(predicted(engine, memory).regions) == 2


def test_two_causes_are_two_insights_and_each_answers_for_its_own(engine, memory):
    policy, kept, left, right = parse_policy(["Person"]), (48, 30, 80, 60), (4, 30, 40, 60), (96, 30, 128, 60)
    for time in range(8):
        unwanted = [(PINK, left)] if time % 2 else [(RED, right), (YELLOW, (104, 50, 120, 70))]
        learn(engine, memory, time, [(RED, kept), *unwanted], [kept], policy)
    image = picture((RED, kept), (PINK, left), (RED, right), (YELLOW, (104, 50, 120, 70)), seed=99)
    suppressed = engine.predict(image, policy, memory).suppressed
    assert [it.lessons for it in memory.snapshot().insights] == [4, 4]
    assert sorted(it.insights for it in suppressed) == sorted((it.id,) for it in memory.snapshot().insights)
    for gone, other in (suppressed, suppressed[::-1]):
        assert [it.xyxy for it in engine.predictor(memory, policy, gone.insights)(image).suppressed] == [other.xyxy]


def test_what_people_treated_differently_in_format_1_stays_apart(engine, memory):
    old = ["Do not label a person that could be a donut as Person.", "Do not label a large, purple region as Person."]
    old += ["Do not label a person cut off by the edge of the image as Person."]
    for time in range(6):
        scene = picture((RED, SUBJECT), (PINK, PASSERS_BY[0]), seed=time)
        episode = engine.episode_of(Submission(Origin(f"e{time}", time), scene, PEOPLE, (region("Person", SUBJECT),)))
        memory.save(episode, derive(engine.perception, episode, {0: Directive(old[time % 3])}, analysed=True))
    (insight,) = memory.snapshot().insights
    assert "donut" not in insight.sentence

    first, second, _ = (next(iter(group.wordings)) for group in memory.view().decided[insight.id].groups)
    with writing(memory.database, memory.name) as writer:
        writer.add_override(Override("retire", (first,), time=5))
        writer.add_override(Override("edit", (second,), "No statues.", time=5))
    found = [(it.state.value, it.text == "No statues.", it.lessons) for it in memory.snapshot().insights]
    assert found == [("retired", False, 2), ("active", True, 2), ("active", False, 2)]


def test_a_label_that_no_detector_knows_names_none_of_its_classes(engine, memory):
    policy = parse_policy(["Polyp"])
    for time in range(6):
        learn(
            engine,
            memory,
            time,
            [(BLUE, SUBJECT), (GREEN, PASSERS_BY[time % 4])],
            [SUBJECT, PASSERS_BY[time % 4]],
            policy,
        )
    (insight,) = memory.snapshot().insights
    assert insight.text == "Find the Polyp regions that the detector misses."
    assert insight.support.startswith("Added 12 of 12 submitted Polyp regions by hand.")


def test_every_kind_of_correction_makes_four_insights_at_most(engine, memory):
    whole, halves, touching = (
        (44, 8, 84, 88),
        [(44, 8, 84, 48), (44, 48, 84, 88)],
        [(RED, (44, 8, 84, 48)), (PINK, (44, 48, 84, 88))],
    )
    lessons = [
        ([(RED, whole), (PINK, PASSERS_BY[0])], [whole]),
        ([(ORANGE, whole)], [whole]),
        ([(RED, whole)], [(44, 8, 84, 70)]),
        ([(RED, whole)], [(44, 8, 100, 88)]),
        ([(RED, whole)], halves),
        (touching, [whole]),
    ]
    kinds = Counter(
        edit.kind for time, each in enumerate(lessons) for edit in learn(engine, memory, time, *each).corrections
    )
    del kinds[CorrectionKind.BOUNDARY]
    insights = memory.snapshot().insights
    assert (len(kinds), len(insights), sum(it.lessons for it in insights)) == (6, 4, kinds.total())


@pytest.mark.parametrize("how", ["paused", "older", "purged", "retracted"])
def test_a_retirement_holds_however_the_other_lessons_of_its_cause_come_and_go(engine, memory, how):
    steering = Steering(memory)
    delete_passers_by(engine, memory, (20, 21), PASSERS_BY[:1])
    if how == "paused":
        steering.pause(True)
        delete_passers_by(engine, memory, range(22, 25), PASSERS_BY[1:])
    steering.retire(memory.snapshot().insights[0].id)
    steering.pause(False)
    delete_passers_by(engine, memory, range(3) if how == "older" else range(30, 33), PASSERS_BY[1:])
    for record in [it for it in memory.view().records if it.origin.time in (20, 21)]:
        if how == "purged":
            steering.purge(record.image)
        elif how == "retracted":
            memory.retract(record.origin.key)
    assert [it.state for it in memory.snapshot().insights] == [InsightState.RETIRED]


def test_a_split_gives_back_the_two_insights_that_were_merged(engine, memory):
    delete_passers_by(engine, memory, range(8))
    for time in range(8, 14):
        learn(engine, memory, time, [(RED, SUBJECT), (RED, (96, 30, 128, 60)), (YELLOW, (104, 50, 120, 70))], [SUBJECT])
    steering, (first, second) = Steering(memory), memory.snapshot().insights
    steering.merge(first.id, [second.id])
    steering.edit(first.id, "Only the subject.")
    steering.split(first.id)
    assert [(it.lessons, it.text) for it in memory.snapshot().insights] == [(8, "Only the subject."), (6, second.text)]


def serve_and_submit(engine, memory, time, scene, wanted):
    image, regions = picture(*scene, seed=time), tuple(region("Person", box) for box in wanted)
    served = engine.predict(image, PEOPLE, memory)
    engine.learn(Submission(Origin(f"e{time}", time), image, PEOPLE, regions, served), memory)


def test_overruling_a_small_cause_leaves_the_large_one_that_it_is_shown_with(engine, memory):
    carrier = (96, 30, 128, 60)
    scene = [(RED, SUBJECT), (RED, carrier), (YELLOW, (104, 50, 120, 70))]
    delete_passers_by(engine, memory, range(10))
    for time in (10, 11):
        learn(engine, memory, time, scene, [SUBJECT])
    assert [it.lessons for it in memory.snapshot().insights] == [12]
    for time in range(12, 15):
        serve_and_submit(engine, memory, time, scene, [SUBJECT, carrier])
    deleting = [(it.lessons, it.state.value) for it in memory.snapshot().insights if it.kind is CorrectionKind.FALSE]
    assert deleting == [(10, "active"), (2, "stale")]


def test_an_insight_keeps_its_trait_when_it_has_begun_to_work(engine, memory):
    scene, wanted = [(RED, SUBJECT), (ORANGE, PASSERS_BY[1])], [SUBJECT, PASSERS_BY[1]]
    for time in range(8):
        learn(engine, memory, time, scene, wanted)
    (before,) = memory.snapshot().insights
    for time in range(8, 16):
        serve_and_submit(engine, memory, time, scene, wanted)
    (after,) = memory.snapshot().insights
    assert after.text == before.text == "Find Person regions that are not the largest in the image."
    assert after.support == "Added by hand, or accepted from it, 16 of 16 such regions, and 0 of the other 16."
