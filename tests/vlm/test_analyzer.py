from dataclasses import replace

import pytest

from insightseg_core.agents.vlm.errors import VlmMalformedError, VlmRefusalError, VlmUnavailableError
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Source
from insightseg_core.guidelines.reading import parse_policy
from tests.vlm.loopback import Ending, Http
from tests.vlm.scenes import CAR, LESSON, POLICY, POSTER, WALKER, are, lesson, review, street

NUDGED = (20, 40, 71, 160)


def test_one_call_turns_a_deletion_into_an_insight_with_an_inferred_reason(server, engine, memory):
    server.script("analyst", lesson(1))
    engine.learn(review([WALKER, POSTER], [NUDGED]), memory)

    (call,) = server.calls
    assert call.data["corrections"] == [
        {"number": 1, "kind": "false", "label": "Person", call.box_key: call.box(POSTER)}
    ]
    assert call.data["kept"] == [{"label": "Person", call.box_key: call.box(NUDGED)}]
    assert call.details == ["low", "high"]
    (insight,) = memory.snapshot().insights
    assert (insight.text, insight.rule) == (LESSON, "Leave out people on posters.")
    assert (insight.reasons, insight.teachers) == (("It is printed.",), ("annotator-7",))
    assert insight.sources == (Source.PERSON,) and not memory.unanalysed()


def test_an_annotator_s_note_is_sent_and_stays_the_reason(server, engine, memory):
    server.script("analyst", lesson(1))
    engine.learn(review([POSTER], [], note="an advert"), memory)
    assert server.calls[0].data["corrections"][0]["note"] == "an advert"
    assert memory.snapshot().insights[0].reasons == ("an advert",)


def test_each_directive_lands_on_its_own_correction_and_the_rest_stay_plain(server, engine, memory):
    def about_the_deletion(call):
        return lesson(*(edit["number"] for edit in call.data["corrections"] if edit["kind"] == "false"))

    server.script("analyst", about_the_deletion)
    engine.learn(review([POSTER], [CAR], note="an advert"), memory)
    texts = {insight.kind: insight.text for insight in memory.snapshot().insights}
    assert texts[CorrectionKind.FALSE] == LESSON and texts[CorrectionKind.MISSED] not in ("", LESSON)


@pytest.mark.parametrize("submitted", [WALKER, NUDGED])
def test_an_approval_or_a_boundary_edit_costs_no_call(server, build, memory, submitted):
    assert build("gemini").learn(review([WALKER], [submitted]), memory)
    assert not server.calls


def test_a_long_guideline_still_takes_one_call(server, build, memory):
    filler = "\n".join(f"- Clause{n} says{n} word{n}." for n in range(80))
    policy = parse_policy(["Person", "Car"], f"{filler}\n- Skip an advert.", {"Car": "Vans count too."})
    build("gemini").learn(replace(review([POSTER], [], note="an advert"), policy=policy), memory)
    (call,) = server.calls
    texts = [rule["text"] for rule in call.data["rules"]]
    assert len(texts) == 24 and "Skip an advert." in texts and "Vans count too." not in texts


@pytest.mark.parametrize("reply", [lesson(2), lesson(0), lesson(1, rule=9), lesson(1, text=" \n")])
def test_it_may_use_only_what_it_was_given(server, build, memory, reply):
    server.script("analyst", reply)
    with pytest.raises(VlmMalformedError, match=r"insights\.0"):
        build("gemini").learn(review([POSTER], []), memory)
    assert memory.unanalysed() == ["annotation-0"]


def test_a_directive_is_stored_as_one_printable_line(server, build, memory):
    server.script("analyst", lesson(1, text="Skip\nposters.\x00\x1b"))
    build("gemini").learn(review([POSTER], []), memory)
    assert memory.snapshot().insights[0].text == "Skip posters."


def test_an_episode_whose_analysis_failed_is_kept_and_tried_again(server, build, vlm, memory, waits):
    server.script("analyst", Http(503))
    with pytest.raises(VlmUnavailableError):
        build(vlm).learn(review([WALKER, POSTER], [WALKER]), memory)
    assert memory.unanalysed() == ["annotation-0"]
    assert [insight.text != LESSON for insight in memory.snapshot().insights] == [True]

    server.script("analyst", lesson(1))
    assert build(vlm).retry_analyses(memory) == 1
    assert [insight.text for insight in memory.snapshot().insights] == [LESSON]
    assert not memory.unanalysed()


def test_beside_the_local_worker_only_corrected_images_are_sent(server, build, vlm, memory):
    engine = build(vlm, role="analyzer")
    server.script("analyst", lesson(1))
    assert are(engine.predict(street(), POLICY, memory).regions, WALKER, POSTER, CAR)
    for seed in range(3):
        engine.learn(review([WALKER, POSTER], [WALKER], seed), memory)
    assert are(engine.predict(street(9), POLICY, memory).regions, WALKER, CAR)
    assert server.agents == ["analyst"] * 3
    assert [insight.text for insight in memory.snapshot().insights] == [LESSON]


def test_one_refused_episode_blocks_no_other(server, build, memory):
    engine = build("gemini")
    server.script("analyst", Ending("refused"))
    for seed in range(2):
        with pytest.raises(VlmRefusalError):
            engine.learn(review([POSTER], [], seed), memory)
    server.script("analyst", Ending("refused"), lesson(1))
    with pytest.raises(VlmRefusalError):
        engine.retry_analyses(memory)
    assert len(memory.unanalysed()) == 1
