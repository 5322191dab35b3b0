"""Requests as Label Studio 1.23 sends them, and smart-tool prompts."""

import json

import pytest

from insightseg.label_studio.annotations import decode
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.messages import Annotation, Event, PredictRequest, SetupRequest, predict_reply
from insightseg.label_studio.prompts import Prompt, read_prompt
from insightseg.label_studio.templates import template
from insightseg_core.errors import InputError
from tests.label_studio.configs import SAM, SAM_SIGNED_ALIASES
from tests.support.needs import CAPTURED

SHAPE = (200, 400)


def captured(name):
    return json.loads((CAPTURED / f"{name}.json").read_text())["body"]


def test_captured_events():
    setup, event = SetupRequest.parse(captured("setup")), Event.parse(captured("webhook_annotation_created"))
    assert event.project.uid == setup.project
    assert event.project.instructions == "<p>Exclude shadows.</p>"
    ((task, annotation),) = event.annotated
    assert (task.id, annotation.teacher, annotation.parent_prediction, annotation.reviewed) == (2, "user 1", 2, True)
    regions = decode(annotation.result, parse_config(setup.label_config), (200, 320))
    assert {region.label for region in regions} >= {"car", "person", "road"}
    assert regions[0].note == "why: test note"

    assert Event.parse(captured("webhook_annotation_updated")).annotated[0][1].time > annotation.time
    assert Event.parse(captured("webhook_annotations_deleted")).deleted_annotations == [1]
    assert Event.parse(captured("webhook_tasks_deleted")).deleted_annotations == []
    assert Event.parse(captured("webhook_tasks_created")).created_tasks[0].id == 2
    assert Event.parse(captured("webhook_start_training")).starts_training


@pytest.mark.parametrize("name", ["webhook_annotation_skipped", "webhook_annotations_created_bulk"])
def test_nobody_reviewed_a_skip_or_a_bulk_conversion(name):
    assert [annotation.reviewed for _, annotation in Event.parse(captured(name)).annotated] == [False]


def test_a_bulk_conversion_stays_unreviewed_when_its_prediction_is_deleted():
    (converted,) = captured("webhook_annotations_created_bulk")["annotation"]
    assert not Annotation.parse({**converted, "parent_prediction": None}).reviewed
    assert Annotation.parse({**converted, "parent_prediction": None, "lead_time": 4}).reviewed


def test_an_annotation_propagated_to_other_tasks_is_unreviewed_until_someone_updates_it():
    copy = {"id": 2, "result": [{"type": "brushlabels", "origin": "manual"}], "parent_annotation": 1}
    assert not Annotation.parse(copy).reviewed
    assert Annotation.parse({**copy, "lead_time": 4}).reviewed


def test_an_imported_annotation_counts_as_reviewed():
    assert Annotation.parse({"id": 1, "result": [{"type": "brushlabels"}], "lead_time": None}).reviewed


@pytest.mark.parametrize(
    ("kind", "name"),
    [(Event, "webhook_annotation_created"), (SetupRequest, "setup"), (PredictRequest, "predict_interactive_keypoint")],
)
def test_a_message_can_be_stored_and_holds_no_token(kind, name):
    message = kind.parse(captured(name))
    assert kind.parse(message.model_dump_json()) == message
    assert "TOKEN" not in message.model_dump_json()


@pytest.mark.parametrize("body", [b"{", b"[]", {"project": "../1", "schema": "x", "access_token": "s3cret"}])
def test_a_bad_body_is_refused_without_being_repeated(body):
    with pytest.raises(InputError, match="not a valid Label Studio SetupRequest") as raised:
        SetupRequest.parse(body)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("extra", "memory"), [(None, None), ("", None), ('{"memory": "a"}', "a"), ({"memory": "b"}, "b")]
)
def test_the_memory_is_named_in_extra_params(extra, memory):
    assert SetupRequest.parse({"project": "1.2", "schema": "", "extra_params": extra}).memory == memory


def test_a_failed_task_gets_an_empty_list():
    assert predict_reply([None, {"result": []}]) == {"results": [[], {"result": []}]}


def point(identity, x, y, label, positive=True):
    value = {"x": x, "y": y, "width": 0.2, "keypointlabels": [label]}
    names = {"from_name": "tag2", "to_name": "image", "type": "keypointlabels"}
    return {"id": identity, **names, "value": value, "is_positive": positive}


def prompt_of(xml, context, drafts=()):
    task = {"id": 1, "data": {}, "drafts": [{"result": list(drafts)}]}
    request = PredictRequest.parse({"project": "1.2", "tasks": [task], "params": {"context": {"result": context}}})
    assert request.interactive
    return read_prompt(request, parse_config(xml), SHAPE)


def test_captured_prompts():
    request = PredictRequest.parse(captured("predict_interactive_rectangle"))
    assert read_prompt(request, parse_config(request.label_config), (200, 320)) == Prompt(
        "light", (26, 100, 103, 176), ()
    )
    request = PredictRequest.parse(captured("predict_interactive_keypoint"))
    prompt = read_prompt(request, parse_config(request.label_config), (200, 320))
    assert (prompt.label, prompt.points) == (None, (pytest.approx((245.9, 147.6, True), abs=0.1),))
    assert not PredictRequest.parse(captured("predict_single")).interactive


def test_positive_and_negative_points():
    context = [point("a", 25, 50, "blue"), point("b", 50, 10, "blue", positive=False)]
    assert prompt_of(SAM, context) == Prompt("blue", None, ((100, 100, True), (200, 20, False)))


def test_a_point_with_labels_beside_it_counts_once():
    names = {"id": "a", "to_name": "image", "is_positive": True}
    context = [
        {**names, "from_name": "click", "type": "keypoint", "value": {"x": 25, "y": 50}},
        {**names, "from_name": "label", "type": "labels", "value": {"x": 25, "y": 50, "labels": ["blue"]}},
    ]
    assert prompt_of(template(["red", "blue"]), context) == Prompt("blue", None, ((100, 100, True),))


def test_a_negative_label_joins_the_points_of_its_class_in_the_draft():
    drafts = [point("a", 25, 50, "2"), point("b", 75, 50, "1")]
    prompt = prompt_of(SAM_SIGNED_ALIASES, [point("c", 50, 10, "-2")], drafts)
    assert prompt == Prompt("2", None, ((100, 100, True), (200, 20, False)))


def test_no_points_are_no_prompt_but_a_negative_one_is():
    assert prompt_of(SAM, []) is None
    assert prompt_of(SAM, [point("a", 1, 1, "red", positive=False)]) == Prompt("red", None, ((4, 2, False),))


@pytest.mark.parametrize("positive", [True, False])
def test_masks_in_the_draft_are_not_decoded(positive):
    unreadable = {"id": "m", "from_name": "tag", "to_name": "image", "type": "brushlabels", "value": {"rle": ["?"]}}
    prompt = prompt_of(SAM, [point("b", 5, 5, "red", positive)], [unreadable, point("a", 25, 50, "red")])
    assert prompt.points[-1] == (20, 10, positive)


def test_a_malformed_prompt_is_an_input_error():
    with pytest.raises(InputError, match="smart tool's prompt"):
        prompt_of(SAM, [point("a", "left", 5, "red")])
