"""Each failure, through both real SDKs. The local Worker would find people in these images, and must not step in."""

import time
from email.utils import formatdate

import pytest

from insightseg.vlm import spent
from insightseg_core.agents.vlm import errors
from tests.vlm.loopback import CALL_COST, Ending, Http
from tests.vlm.scenes import KEY, POLICY, POSTER, WALKER, are, issue, review, seen, street


def failure(status, code, message="No.", **headers):
    return Http(status, {"error": {"code": code, "message": message}}, headers)


def busy(message):
    """A 429 as Gemini's Interactions API gives each one."""
    return failure(429, "too_many_requests", message)


def invalid(message):
    return failure(400, "invalid_request", message)


FAILURES = {
    "refusal": (Ending("refused"), errors.VlmRefusalError, "refused to answer.*Not this image", 1),
    "truncated": (Ending("truncated", '{"objects": []}'), errors.VlmTruncatedError, "VLM_MAX_TOKENS", 1),
    "bad key": (failure(401, "invalid_api_key", f"Bad: {KEY}"), errors.VlmAuthError, r"Bad: \*\*\*.*_API_KEY", 1),
    "bad Google key": (failure(400, "invalid_request", "API key not valid."), errors.VlmAuthError, "_API_KEY", 1),
    "daily quota": (failure(429, "quota_exceeded"), errors.VlmQuotaError, "quota or credit is spent", 1),
    "no credit": (failure(429, "insufficient_quota"), errors.VlmQuotaError, "quota or credit is spent", 1),
    "a day": (busy("(limit: 20 requests per day). Please retry in 8h2m7s."), errors.VlmQuotaError, "8h2m7s", 1),
    "prepaid": (busy("Your prepayment credits are depleted."), errors.VlmQuotaError, "credit is spent", 1),
    "no quota": (busy("Quota exceeded, limit: 0. Please retry in 59s."), errors.VlmQuotaError, "credit is spent", 1),
    "thinking": (invalid("Thinking level MINIMAL is not supported."), errors.VlmSetupError, "every image", 1),
    "schema": (invalid("The schema has too many states."), errors.VlmSetupError, "every image", 1),
    "country": (invalid("User location is not supported."), errors.VlmSetupError, "every image", 1),
    "in a list": (Http(400, [{"error": {"message": "Too long."}}]), errors.VlmRequestError, "400: Too long", 1),
    "unpaid": (failure(402, "payment_required"), errors.VlmQuotaError, "HTTP 402", 1),
    "no such model": (failure(404, "model_not_found"), errors.VlmSetupError, "no such model", 1),
    "too long": (failure(400, "invalid_request", "Over the context."), errors.VlmRequestError, "Over the context", 1),
    "filtered": (failure(400, "content_filter"), errors.VlmRefusalError, "refused to answer", 1),
    "rate limit": (failure(429, "rate_limit_exceeded"), errors.VlmUnavailableError, "rate limit", 4),
    "down": (Http(503, "<h1>Down</h1>"), errors.VlmUnavailableError, "HTTP 503", 4),
    "hung up": (Http(None), errors.VlmUnavailableError, "cannot be reached", 4),
    "a web page": (Http(200, "<h1>Sign in</h1>"), errors.VlmMalformedError, "Sign in", 2),
    "other JSON": (Http(200, [1]), errors.VlmMalformedError, "the response is not", 2),
    "empty": ("", errors.VlmMalformedError, "empty", 2),
    "prose": ("I cannot help with that.", errors.VlmMalformedError, "not JSON: I cannot help", 2),
    "no list": ("{}", errors.VlmMalformedError, "at objects", 2),
    "unknown label": (seen(WALKER, label="Dog"), errors.VlmMalformedError, "'Dog' is not one of the labels", 2),
    "three numbers": (seen([1, 2, 3]), errors.VlmMalformedError, "at objects.0", 2),
    "fractions": (seen([0.1, 0.2, 0.5, 0.9]), errors.VlmMalformedError, "whole numbers", 2),
    "outside": (seen([0, 0, 1400, 1400]), errors.VlmMalformedError, "outside the image", 2),
    "unknown insight": (seen(WALKER, insights=[1]), errors.VlmMalformedError, "no insight with the number 1", 2),
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_names_the_image_and_the_cause_and_is_not_remembered(server, engine, waits, name):
    reply, error, cause, attempts = FAILURES[name]
    server.script("worker", reply)
    with pytest.raises(error, match=f"^scene-0.png: .*{cause}") as raised:
        engine.predict(street(), POLICY)
    assert len(server.calls) == attempts
    assert KEY not in str(raised.value)

    server.script("worker", seen(WALKER))
    assert are(engine.predict(street(), POLICY).regions, WALKER)


@pytest.mark.parametrize("agent", ["critique", "locate", "analyst"])
@pytest.mark.parametrize("name", ["refusal", "truncated", "prose", "bad key", "daily quota"])
def test_the_other_agents_fail_as_loudly(server, engine, memory, agent, name):
    reply, error, cause, _ = FAILURES[name]
    server.script("critique", {"issues": [issue("missed")]})
    server.script(agent, reply)
    with pytest.raises(error, match=cause):
        engine.learn(review([POSTER], []), memory) if agent == "analyst" else engine.refine(street(), POLICY, memory)


def test_a_silent_server_times_out_and_the_booking_stands(server, build, vlm, database):
    server.script("worker", server.hang)
    with pytest.raises(errors.VlmTimeoutError, match="INSIGHTSEG_VLM_TIMEOUT"):
        build(vlm, timeout=0.2).predict(street(), POLICY)
    assert spent(database, None).calls == 2
    assert spent(database, None).cost > 2 * CALL_COST


def test_a_redirect_is_not_followed(server, engine):
    server.script("worker", lambda call: Http(307, "", {"Location": f"{server.url}/elsewhere{call.path}"}))
    with pytest.raises(errors.VlmError, match="307"):
        engine.predict(street(), POLICY)
    assert not [call for call in server.calls if "elsewhere" in call.path]


def test_a_malformed_reply_is_pointed_out_and_both_calls_are_counted(server, engine):
    server.script("worker", seen(WALKER, label="Dog"), seen(WALKER))
    prediction = engine.predict(street(), POLICY)
    assert are(prediction.regions, WALKER)
    assert "'Dog' is not one of the labels" in server.calls[1].data["your_last_reply_failed"]
    assert prediction.usage.cost == pytest.approx(2 * CALL_COST)
    assert engine.predict(street(), POLICY).usage.calls == 0


@pytest.mark.parametrize(
    "wrapping", ["```json\n{}\n```", "<think>Is {{it}} a person?</think>\n{}", "Is it?</think>{}", "\n {} "]
)
def test_a_fence_or_thinking_around_the_json_is_no_fault(server, build, wrapping):
    server.script("worker", wrapping.format('{"objects": [{"label": "person", "bbox_2d": [78, 208.4, 273, 833]}]}'))
    (region,) = build("openai:ours").predict(street(), POLICY).regions
    assert region.label == "Person" and are([region], WALKER)


def test_back_off_doubles_and_what_was_turned_away_costs_nothing(server, engine, waits, database):
    server.script("worker", Http(500), Http(502), Http(429), seen(WALKER))
    prediction = engine.predict(street(), POLICY)
    assert are(prediction.regions, WALKER)
    assert [1 <= wait / least <= 1.26 for wait, least in zip(waits, (1, 2, 4), strict=True)] == [True] * 3
    assert prediction.usage == spent(database, None)
    assert prediction.usage.calls == 1


RETRY_INFO = {"error": {"details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "17s"}]}}


@pytest.mark.parametrize("reply", [Http(429, "", {"Retry-After": "17"}), Http(429, RETRY_INFO)])
def test_the_server_s_own_wait_is_obeyed(server, engine, waits, reply):
    server.script("worker", reply, seen(WALKER))
    assert engine.predict(street(), POLICY).regions
    assert waits == pytest.approx([17])


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("retry in 4.58s.", 4.58),
        ("retry in 850.5ms.", 0.8505),
        ("try again in 0m12s", 12),
        ("retry after 9 seconds", 9),
    ],
)
def test_a_wait_given_only_in_prose_is_obeyed(server, engine, waits, words, seconds):
    server.script("worker", busy(f"You exceeded your current quota, limit: 20. Please {words}"), seen(WALKER))
    assert engine.predict(street(), POLICY).regions
    assert waits == pytest.approx([seconds])


def test_a_rate_limit_inside_an_interaction_is_no_refusal(server, build, waits):
    failed = {"status": "failed", "errors": [{"code": "too_many_requests", "message": "Please retry in 7s."}]}
    server.script("worker", Http(200, failed), seen(WALKER))
    assert build("gemini").predict(street(), POLICY).regions
    assert waits == pytest.approx([7])


def test_five_images_rejected_in_a_row_stop_a_batch_whatever_the_words(server, engine):
    def stops(seed):
        with pytest.raises(errors.VlmError, match="invalid argument") as raised:
            engine.predict(street(seed), POLICY)
        return raised.value.stops_batch

    rejection = invalid("Request contains an invalid argument.")
    server.script("worker", *[rejection] * 6, seen(WALKER), rejection)
    assert not any(map(stops, (0, 0, 0, 1, 2, 3)))
    engine.predict(street(4), POLICY)
    assert list(map(stops, range(5, 10))) == [False] * 4 + [True]


def test_a_long_wait_fails_at_once_and_keeps_other_calls_away_until_it_is_over(server, engine, waits):
    server.script("worker", Http(503, "", {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}), seen(WALKER))
    for seed in range(2):
        with pytest.raises(errors.VlmUnavailableError, match=r"no calls in the next 3\d\d\d s"):
            engine.predict(street(seed), POLICY)
    assert (len(server.calls), waits) == (1, [])
    waits.append(3601)
    assert engine.predict(street(), POLICY).regions
