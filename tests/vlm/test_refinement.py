import numpy as np
import pytest

from insightseg_core.agents.vlm.errors import VlmMalformedError, VlmRefusalError
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Source
from tests.support.fakes import GREEN, RED, YELLOW
from tests.vlm.loopback import CALL_COST, Ending
from tests.vlm.scenes import BAG, CAR, POLICY, POSTER, WALKER, are, covers, issue, lesson, review, seen, street

CLEAN = {"issues": []}


def faults(*issues):
    return {"issues": list(issues)}


def at(*boxes):
    return {"boxes": [{"number": number, "box": box} for number, box in enumerate(boxes, 1)]}


def test_a_clean_first_pass_takes_one_critique_and_teaches_nothing(server, engine, memory):
    server.script("worker", seen(WALKER))
    result = engine.refine(street(), POLICY, memory)
    assert (result.issue_counts, result.best_pass, server.agents) == ((0,), 0, ["worker", "critique"])
    assert result.best.regions == result.first.regions
    assert not memory.origins()

    call = server.calls[1]
    (listed,) = call.data["regions"]
    assert (listed["number"], listed["label"]) == (1, "Person")
    assert listed[call.box_key] == pytest.approx(call.box(WALKER), abs=8)
    assert len(call.data["rules"]) == 2
    photo, overlay = (np.asarray(image, int) for image in call.images)
    change = np.abs(photo - overlay).sum(axis=2)
    assert change[100, 45] > 30 > change[140, 200]


def test_predicting_never_calls_the_supervisor(server, engine, memory):
    engine.predict(street(), POLICY, memory)
    assert server.agents == ["worker"]


def test_every_kind_of_fix_is_applied_and_teaches(server, engine, memory):
    server.script("worker", seen(WALKER, POSTER, CAR))
    first = faults(
        issue("false", 2, reason="It is a poster.", rule=1),
        issue("relabelled", 3, "Car"),
        issue("part_added", 1, reason="The bag is carried."),
    )
    server.script("critique", first, CLEAN)
    server.script("locate", at(BAG))
    result = engine.refine(street(), POLICY, memory)

    assert server.agents == ["worker", "critique", "locate", "critique", "analyst"]
    assert (result.issue_counts, result.best_pass) == ((3, 0), 1)
    person, car = result.best.regions
    assert covers(person, WALKER, BAG) and person.note == "The bag is carried."
    assert covers(car, CAR) and car.label == "Car"
    assert result.first.regions[1].note == "It is a poster. Rule: Leave out people on posters."
    assert result.best.usage.cost == pytest.approx(4 * CALL_COST)
    assert [wanted["kind"] for wanted in server.of("locate")[0].data["wanted"]] == ["part_added"]

    insights = memory.snapshot().insights
    assert {insight.kind for insight in insights} == {
        CorrectionKind.FALSE,
        CorrectionKind.RELABELLED,
        CorrectionKind.PART_ADDED,
    }
    assert {insight.sources for insight in insights} == {(Source.SUPERVISOR,)}
    assert "The bag is carried." in [edit["note"] for edit in server.of("analyst")[0].data["corrections"]]


def test_missed_objects_erased_parts_and_boundaries(server, engine):
    apron = (20, 120, 70, 160)
    server.script("worker", seen((20, 60, 70, 160)))
    server.script("critique", faults(issue("part_erased", 1), issue("missed"), issue("boundary", 1)), CLEAN)
    server.script("locate", at(apron, POSTER, WALKER))
    result = engine.refine(street(0, [(RED, WALKER), (YELLOW, apron), (GREEN, POSTER)]), POLICY)
    assert result.issue_counts == (2.1, 0)
    assert are(result.best.regions, (20, 40, 70, 120), POSTER)


def test_four_passes_at_most_and_the_best_is_kept(server, engine, memory):
    server.script("worker", seen(WALKER, POSTER, CAR, BAG))
    drop, edge = issue("false", 1), issue("boundary", 1)
    server.script("critique", faults(drop, edge, edge), faults(drop), faults(drop, edge), faults(drop, edge))
    result = engine.refine(street(), POLICY, memory)
    assert (result.issue_counts, result.best_pass) == ((1.2, 1, 1.1, 1.1), 1)
    assert are(result.best.regions, POSTER, CAR, BAG)
    assert [bool(region.note) for region in result.first.regions] == [True, False, False, False]
    assert not memory.origins()  # I fell by less than 1


def test_a_fix_that_makes_things_worse_is_not_kept(server, engine, memory):
    server.script("worker", seen(WALKER))
    server.script("critique", faults(issue("false", 1)), faults(issue("missed"), issue("missed")))
    result = engine.refine(street(), POLICY, memory)
    assert (result.issue_counts, result.best_pass) == ((1, 2), 0)
    assert are(result.best.regions, WALKER) and not memory.origins()


def test_a_rise_on_the_way_closes_the_gate(server, build, memory):
    server.script("worker", seen(WALKER, POSTER, CAR))
    server.script("critique", faults(issue("false", 3)), faults(issue("false", 2), issue("missed")), CLEAN)
    assert build("gemini").refine(street(), POLICY, memory).issue_counts == (1, 2, 0)
    assert not memory.origins()


def test_it_stops_when_going_round_in_a_circle(server, build):
    server.script("worker", seen(CAR))
    server.script("critique", faults(issue("relabelled", 1, "Car")), faults(issue("relabelled", 1, "Person")))
    assert build("gemini").refine(street(), POLICY).issue_counts == (1, 1)


def test_a_missed_object_that_has_a_mask_is_not_added_twice(server, build):
    server.script("worker", seen(WALKER))
    server.script("critique", faults(issue("missed")))
    server.script("locate", at(WALKER))
    result = build("gemini").refine(street(), POLICY)
    assert result.issue_counts == (1,) and are(result.best.regions, WALKER)


@pytest.mark.parametrize("bad", [issue("false", 2), issue("false", 0), issue("false", 1, rule=3), issue("ugly", 1)])
def test_a_critique_may_name_only_what_it_was_shown(server, build, bad):
    server.script("worker", seen(WALKER))
    server.script("critique", faults(bad))
    with pytest.raises(VlmMalformedError, match=r"issues\.0"):
        build("gemini").refine(street(), POLICY)


def test_a_retry_after_a_failed_pass_pays_only_for_what_is_left(server, engine):
    server.script("worker", seen(WALKER, POSTER))
    server.script("critique", faults(issue("false", 2)), Ending("refused"), CLEAN)
    with pytest.raises(VlmRefusalError):
        engine.refine(street(), POLICY)
    result = engine.refine(street(), POLICY)
    assert are(result.best.regions, WALKER) and result.best.usage.calls == 1


def test_the_supervisor_may_not_bring_back_what_a_person_ruled_out(server, engine, memory):
    server.script("analyst", lesson(1))
    engine.learn(review([WALKER, POSTER], [WALKER]), memory)
    server.script("worker", seen(WALKER) | {"left_out": [{"label": "Person", "box": POSTER, "insights": [1]}]})
    server.script("critique", faults(issue("missed")))
    server.script("locate", at(POSTER))
    result = engine.refine(street(1), POLICY, memory)
    assert result.issue_counts == (0,) and are(result.best.regions, WALKER)
    assert server.of("critique")[0].data["insights"][0]["text"] == memory.snapshot().insights[0].directive
    assert list(memory.origins()) == ["annotation-0"]


def test_the_supervisor_may_not_remove_what_a_person_asked_for(server, engine, memory):
    engine.learn(review([], [POSTER]), memory)
    server.script("worker", {"objects": seen(POSTER, insights=[1])["objects"] + seen(CAR)["objects"]})
    server.script("critique", faults(issue("false", 1), issue("false", 2)), faults(issue("false", 1)))
    result = engine.refine(street(1), POLICY, memory)
    assert result.issue_counts == (1, 0) and are(result.best.regions, POSTER)


def test_the_supervisor_may_overrule_itself(server, build, memory):
    engine = build("gemini")
    server.script("critique", faults(issue("missed")), CLEAN)
    server.script("locate", at(POSTER))
    engine.refine(street(), POLICY, memory)
    server.script("worker", seen(POSTER, insights=[1]))
    server.script("critique", faults(issue("false", 1)), CLEAN)
    assert engine.refine(street(1), POLICY, memory).best.regions == ()
    assert server.of("worker")[1].data["insight"]["taught_by"] == "the supervisor"


def test_the_supervisor_also_refines_the_local_worker(server, build, vlm):
    server.script("critique", faults(issue("false", 3)), CLEAN)
    result = build(vlm, role="analyzer").refine(street(), POLICY)
    assert server.agents == ["critique", "critique"]
    assert are(result.first.regions, WALKER, POSTER, CAR) and are(result.best.regions, WALKER, CAR)
