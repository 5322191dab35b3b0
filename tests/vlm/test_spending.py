import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from sqlalchemy import select, update

from insightseg.settings import Settings
from insightseg.vlm import spent
from insightseg_core.agents.vlm.errors import VlmBudgetError, VlmRefusalError
from insightseg_core.agents.vlm.ledger import Ledger, Payer, spent_by_image
from insightseg_core.data.regions import Usage
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.schema import vlm_usage
from tests.support.postgres import postgres_server, postgres_url  # noqa: F401
from tests.vlm.loopback import CALL_COST, Ending, Http
from tests.vlm.scenes import POLICY, POSTER, WALKER, are, lesson, review, seen, street

# With these, a call may cost $1 and does cost $1.
DOLLAR_A_CALL = {"input_price": 0, "output_price": 5000, "max_tokens": 200}


def test_usage_is_counted_for_each_image_and_memory(server, engine, database, memory):
    assert engine.predict(street(), POLICY, memory).usage == Usage(1, 1000, 200, pytest.approx(CALL_COST))
    engine.learn(review([POSTER], []), memory)
    since = time.time()
    engine.predict(street(1), POLICY, Memory(database, "other"))

    assert spent(database, "team") == Usage(2, 2000, 400, pytest.approx(2 * CALL_COST))
    assert (spent(database, None).calls, spent(database, None, since).calls) == (3, 1)
    by_image = [(name, image, usage.calls) for name, image, usage in spent_by_image(database, None)]
    assert by_image == [("team", "scene-0.png", 2), ("other", "scene-1.png", 1)]
    with database.read() as connection:
        rows = connection.execute(select(vlm_usage.c.agent, vlm_usage.c.model).order_by(vlm_usage.c.id)).all()
    assert rows == [("worker", "served-model"), ("analyst", "served-model"), ("worker", "served-model")]


def test_a_refusal_is_billed(server, engine, database):
    server.script("worker", Ending("refused"))
    with pytest.raises(VlmRefusalError):
        engine.predict(street(), POLICY)
    assert spent(database, None).cost == pytest.approx(CALL_COST)


def test_a_server_that_counts_no_tokens_is_not_free(server, engine):
    server.script("worker", lambda call: Http(200, call.envelope('{"objects": []}', "done") | {"usage": None}))
    assert engine.predict(street(), POLICY).usage.cost > 0


def test_a_prepared_task_is_not_paid_for_again_on_another_machine(server, build, vlm, memory, monkeypatch, tmp_path):
    server.script("worker", seen(WALKER), seen(POSTER))
    prepared = build(vlm).predict(street(), POLICY, memory)
    monkeypatch.setenv("INSIGHTSEG_DATABASE_URL", str(memory.database.engine.url))
    monkeypatch.setenv("INSIGHTSEG_HOME", str(tmp_path / "another"))
    opened = build(vlm, budget=0).predict(street(), POLICY, memory)
    assert (opened.regions, opened.usage, len(server.calls)) == (prepared.regions, Usage(), 1)


def test_only_a_new_question_is_paid_for(server, build, memory):
    engine = build("gemini")
    server.script("analyst", lesson(1))

    def calls(policy=POLICY, engine=engine):
        return engine.predict(street(), policy, memory).usage.calls

    assert [calls(), calls()] == [1, 0]
    assert calls(parse_policy(POLICY.labels, "Another rule.")) == 1
    assert calls(engine=build("gemini:another")) == 1
    engine.learn(review([WALKER], [WALKER], seed=1), memory)
    assert calls() == 0
    engine.learn(review([WALKER, POSTER], [WALKER], seed=2), memory)
    assert [calls(), calls()] == [1, 0]
    engine.learn(review([WALKER, POSTER], [WALKER], seed=3), memory)  # the same insight, taught again
    assert calls() == 0


def test_opening_a_task_while_it_is_being_prepared_waits_for_that_reply(server, build):
    engines, start = [build("gemini") for _ in range(4)], threading.Barrier(4)
    server.script("worker", lambda call: time.sleep(0.3) or seen(WALKER))

    def predict(engine):
        start.wait()
        return engine.predict(street(), POLICY)

    with ThreadPoolExecutor(4) as pool:
        assert all(are(prediction.regions, WALKER) for prediction in pool.map(predict, engines))
    assert len(server.calls) == 1


def test_concurrency_is_bounded_and_used(server, build, vlm):
    engine, pair, inside, most = build(vlm, concurrency=2), threading.Barrier(2), [], []

    def reply(call):
        inside.append(call)
        pair.wait(60)
        time.sleep(0.05)
        most.append(len(inside))
        inside.remove(call)
        return seen(WALKER)

    server.script("worker", reply)
    with ThreadPoolExecutor(6) as pool:
        assert len(list(pool.map(lambda seed: engine.predict(street(seed), POLICY), range(6)))) == 6
    assert max(most) == 2


def test_the_cap_covers_every_engine_agent_and_memory_and_frees_up_after_a_day(server, build, vlm, database, memory):
    build(vlm, budget=2.5, **DOLLAR_A_CALL).predict(street(0), POLICY, memory)
    build(vlm).predict(street(1), POLICY, Memory(database, "other"))
    engine = build(vlm)
    with pytest.raises(VlmBudgetError, match=r"\$2.00 in the last 24 hours.*INSIGHTSEG_VLM_BUDGET"):
        engine.predict(street(2), POLICY, memory)
    with pytest.raises(VlmBudgetError):
        engine.learn(review([POSTER], []), memory)
    assert (len(server.calls), spent(database, None).cost, memory.unanalysed()) == (2, 2, ["annotation-0"])

    with database.write() as connection:
        connection.execute(update(vlm_usage).values(time=time.time() - 25 * 3600))
    assert engine.retry_analyses(memory) == 1


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_callers_at_the_same_moment_cannot_pass_the_cap(server, build, request, monkeypatch, store):
    if store == "postgres":
        monkeypatch.setenv("INSIGHTSEG_DATABASE_URL", request.getfixturevalue("postgres_url"))
    engines, start = [build("openai:ours", budget=3, **DOLLAR_A_CALL) for _ in range(8)], threading.Barrier(8)

    def paid(seed):
        try:
            return engines[seed % 8].predict(street(seed), POLICY).usage.calls
        except VlmBudgetError:
            return 0

    with ThreadPoolExecutor(8) as pool:
        at_once = sum(pool.map(lambda seed: (start.wait(), paid(seed))[1], range(8)))
    assert at_once + sum(map(paid, range(8, 12))) == len(server.calls) == 3
    with closing(Settings.load().open_database()) as database:
        assert spent(database, None).cost == 3
        assert len(spent_by_image(database, None)) == 3


def test_at_the_cap_a_call_waits_for_those_in_flight(database):
    ledger, account = Ledger(database, 1.5), Payer("default", street(0))
    most, real = Usage(1, cost=1), Usage(1, cost=0.25)

    def call():
        with ledger.booking(account, "worker", "model", "second", most) as entry:
            ledger.settle(entry, "model", real, None)

    with ThreadPoolExecutor(1) as pool:
        with ledger.booking(account, "worker", "model", "first", most) as first:
            second = pool.submit(call)
            assert not wait([second], 0.3).done
            ledger.settle(first, "model", real, None)
        second.result()
    assert spent(database, None).cost == 0.5
