"""`/setup` and `/predict`: bad input, load and deadlines."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from insightseg.label_studio import fetch
from insightseg.label_studio.templates import template
from insightseg.service.gate import Lane
from insightseg_core.errors import ModelError
from tests.server.messages import ELSEWHERE, UNWANTED, WANTED, Project, boxes, drawn, scene, task
from tests.support.fakes import BLUE, GREEN
from tests.support.label_studio import data_url, eventually

PROJECT = Project()
BROKEN = {"id": 7, "data": {"image": data_url(b"not a picture")}}


@pytest.fixture
def stall(monkeypatch):
    """Makes a method of the engine wait, for some pictures or all, until `stall.over` is set."""

    def hold(backend, method, name=None):
        real = getattr(backend.engine, method)

        def held(first, *arguments, **options):
            if name in (None, getattr(first, "name", None)):
                hold.entered.append(method)
                assert hold.over.wait(120)
            return real(first, *arguments, **options)

        monkeypatch.setattr(backend.engine, method, held)

    hold.entered, hold.over = [], threading.Event()
    yield hold
    hold.over.set()


def test_setup_names_the_missing_tag_or_the_bad_memory_name(backend):
    no_image = backend.http.post("/setup", json=Project(config="<View><Text name='t' value='$t'/></View>").setup())
    assert no_image.status_code == 422 and "<Image>" in no_image.json()["detail"]
    bad_name = backend.http.post("/setup", json=PROJECT.setup(extra_params={"memory": "../x"}))
    assert bad_name.status_code == 422 and "../x" in bad_name.json()["detail"]
    assert backend.context.projects.all() == []


def test_an_indexed_image_value_resolves_and_a_repeater_is_refused_by_name(backend):
    cases = {file.stem: json.loads(file.read_text()) for file in (Path(__file__).parent / "cases").glob("indexed*/*")}
    backend.post("/setup", cases["setup"])
    cases["predict"]["tasks"][0]["data"]["views"][0] = data_url(scene(0))
    (prediction,) = backend.post("/predict", cases["predict"])["results"]
    assert [(entry["to_name"], entry["original_width"]) for entry in prediction["result"]] == [("main", 128)] * 2
    for path in ("setup", "predict"):
        refusal = backend.http.post(f"/{path}", json=cases[f"repeater-{path}"])
        assert (refusal.status_code, "<Repeater>" in refusal.json()["detail"]) == (422, True)


def test_annotators_are_asked_to_draw_an_unknown_label_until_they_have_drawn_a_few(backend):
    project = Project(config=template(["person", "car", "gasket"]))

    def report():
        result = backend.open(project, task(9))["result"]
        return [line for entry in result for line in entry["value"].get("text", [])]

    assert report() == ["Not learned yet: gasket. Draw the first few, and predictions will follow."]
    for number in (1, 2, 3):
        gasket = {**drawn(ELSEWHERE)[0], "id": "gasket"}
        gasket["value"]["brushlabels"] = ["gasket"]
        backend.send(project.annotated(task(number, (GREEN, ELSEWHERE)), [*drawn(WANTED, UNWANTED), gasket]))
    assert report() == []


def test_a_click_with_no_label_takes_that_of_the_predicted_object_or_the_last_one_drawn(backend):
    def suggested(colour, drafts):
        clicked = task(1, (colour, ELSEWHERE)) | {"drafts": drafts}
        backend.open(PROJECT, clicked)
        point = {"id": "p", "from_name": "click", "to_name": "image", "type": "keypoint", "value": {"x": 50, "y": 87}}
        (reply,) = backend.post("/predict", PROJECT.predict(clicked, context={"result": [point]}))["results"]
        return reply["result"][0]["value"]["brushlabels"]

    assert suggested(BLUE, [{"result": drawn(WANTED)}]) == ["car"]
    assert suggested(GREEN, [{"result": drawn(WANTED) + drawn(UNWANTED, label="car")}]) == ["car"]
    assert suggested(GREEN, []) == ["person"]


@pytest.mark.parametrize("path", ["/setup", "/predict", "/webhook"])
@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b"\xff", b"[" * 100_000], ids=range(5))
def test_a_malformed_body_is_refused(backend, path, body):
    assert backend.http.post(path, content=body).status_code == 422


def test_a_failed_task_is_an_error_or_an_empty_list_and_the_rest_go_on(backend, caplog):
    alone = backend.http.post("/predict", json=PROJECT.predict(BROKEN))
    assert alone.status_code == 422 and "task 7" in alone.json()["detail"]
    first, broken, last = backend.post("/predict", PROJECT.predict(task(1), BROKEN, task(2)))["results"]
    assert broken == []
    assert boxes(first["result"]) == boxes(last["result"]) == [WANTED, UNWANTED]
    assert "predicting task 7" in caplog.text


def test_a_model_that_fails_never_gives_a_result_with_no_regions(backend, monkeypatch):
    def fail(*_):
        raise ModelError("no weights")

    monkeypatch.setattr(backend.engine, "predict", fail)
    assert backend.http.post("/predict", json=PROJECT.predict(task(1))).status_code == 503
    assert backend.post("/predict", PROJECT.predict(task(1), task(2)))["results"] == [[], []]


def test_retrieving_again_adds_only_predictions_whose_masks_changed(backend):
    tasks = [task(1), task(2, unwanted=False)]
    stored = backend.post("/predict", PROJECT.predict(*tasks))["results"]
    backend.send(PROJECT.annotated(task(3), drawn(WANTED)))
    tasks = [{**one, "predictions": [entry]} for one, entry in zip(tasks, stored, strict=True)]
    changed, unchanged = backend.post("/predict", PROJECT.predict(*tasks))["results"]
    assert (boxes(changed["result"]), unchanged) == ([WANTED], [])
    assert boxes(backend.open(PROJECT, tasks[1])["result"]) == [WANTED]  # the label stream needs an answer


def test_quick_calls_and_clicks_are_answered_while_models_load_and_opens_pile_up(backend, stall):
    stall(backend, "warm")
    stall(backend, "predict")
    backend.version(PROJECT)
    eventually(lambda: stall.entered == ["warm"])
    with ThreadPoolExecutor(48) as pool:  # more than a default thread pool holds
        opens = [pool.submit(backend.open, PROJECT, task(number)) for number in range(48)]
        eventually(lambda: backend.context.gate.load(Lane.OPEN) == 48)
        assert backend.http.get("/health").json() == {"status": "UP"}
        assert backend.version(PROJECT)
        backend.post("/webhook", PROJECT.deleted(1))
        assert boxes(backend.post("/predict", PROJECT.click(task(1), 30, 30))["results"][0]["result"]) == [WANTED]
        assert stall.entered == ["warm", "predict"]
        stall.over.set()
        assert all(boxes(opened.result()["result"]) == [WANTED, UNWANTED] for opened in opens)


def test_at_the_deadline_what_is_ready_is_returned(start, stall):
    backend = start(predict_deadline=3)
    stall(backend, "predict", "task 4")
    results = backend.post("/predict", PROJECT.predict(*map(task, range(1, 9))))["results"]
    assert len(results) == 8
    assert boxes(results[0]["result"]) == [WANTED, UNWANTED]
    assert results[3] == results[-1] == []


def test_a_stop_cuts_a_long_request_short(start, stall):
    backend = start(predict_deadline=3600)
    stall(backend, "predict")
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(backend.post, "/predict", PROJECT.predict(task(1), task(2)))
        eventually(lambda: stall.entered)
        backend.service.stop()
        assert reply.result()["results"] == [[], []]


def test_clicks_and_reopening_decode_nothing_and_leave_drafts_alone(backend, monkeypatch):
    opened = task(1)
    first = backend.open(PROJECT, opened)
    monkeypatch.setattr(fetch, "decode_picture", None)
    monkeypatch.setattr(fetch.ImageFetcher, "read", None)
    with_draft = {**opened, "drafts": [{"result": [{"value": {"format": "rle", "rle": "cannot be decoded"}}]}]}
    one, other = (backend.post("/predict", PROJECT.click(with_draft, 80, 40))["results"][0] for _ in range(2))
    assert boxes(one["result"]) == [UNWANTED]
    assert one["result"][0]["id"] != other["result"][0]["id"]
    assert backend.open(PROJECT, opened) == first
