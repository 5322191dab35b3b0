"""Real models. Each test runs only when its variable is set; docs/vlm.md has the commands."""

import os

import pytest
from sqlalchemy import select

from insightseg_core.agents.vlm.errors import VlmMalformedError, VlmTruncatedError
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory.schema import vlm_usage
from tests.vlm.scenes import CAR, POLICY, POSTER, WALKER, covers, review, street


def opted_in(variable):
    return pytest.mark.skipif(not os.environ.get(variable), reason=f"set {variable} to call a real model")


@opted_in("LIVE_GEMINI_KEY")
def test_gemini_follows_a_rule_places_boxes_and_writes_an_insight(build, memory, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", os.environ["LIVE_GEMINI_KEY"])
    engine = build(f"gemini:{os.environ.get('LIVE_GEMINI_MODEL', '')}", budget=0.5)
    result = engine.refine(
        street(), parse_policy(["Block"], "A Block is a red or a blue rectangle, and no other colour.")
    )
    for box, wanted in ((WALKER, True), (CAR, True), (POSTER, False)):
        assert any(covers(region, box) for region in result.best.regions) == wanted
    assert result.best.usage.calls >= 2 and 0 < result.best.usage.cost < 0.5

    engine.learn(review([WALKER, POSTER], [WALKER], note="pink rectangles are posters"), memory)
    assert not memory.unanalysed()
    assert "pink" in memory.snapshot().insights[0].text.lower()


@opted_in("LIVE_VLM_URL")
def test_every_agent_s_request_is_understood_by_a_real_server(build, database, memory, monkeypatch):
    """A tiny model may ramble or draw an impossible box. That must come out as the named error, and be counted."""
    monkeypatch.setenv("OPENAI_BASE_URL", os.environ["LIVE_VLM_URL"])
    name = f"openai:{os.environ.get('LIVE_VLM_MODEL', 'SmolVLM-256M-Instruct')}"
    limits = {"timeout": 900, "max_tokens": 300, "attempts": 1, "examples": 0, "rules": 1}
    whole, beside = build(name, **limits), build(name, role="analyzer")
    for step in (
        lambda: whole.predict(street(), POLICY, memory),
        lambda: beside.refine(street(), POLICY),
        lambda: beside.learn(review([WALKER, POSTER], [WALKER]), memory),
    ):
        try:
            step()
        except (VlmMalformedError, VlmTruncatedError) as error:
            print(error)
            assert "not JSON" not in str(error) and "the response is not" not in str(error)

    with database.read() as connection:
        calls = connection.execute(select(vlm_usage).order_by(vlm_usage.c.id)).all()
    for call in calls:
        print(call.agent, call.model, call.input_tokens, call.output_tokens, call.reply)
    assert {call.agent for call in calls} >= {"caption", "worker", "critique", "analyst"}
    assert all(call.input_tokens and 0 < call.output_tokens <= 300 for call in calls)
    assert any(call.reply for call in calls if call.agent != "caption"), "no agent's reply passed validation"
