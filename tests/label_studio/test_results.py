"""Predictions on their way to the editor, and annotations on their way back."""

import json

import numpy as np
import pytest

from insightseg.label_studio import annotations
from insightseg.label_studio.annotations import decode, decode_unfinished, id_prefixes
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.crowds import MAX_OUTLINED, MAX_PAINTED
from insightseg.label_studio.results import encode
from insightseg.label_studio.templates import template, with_labels, with_polygons
from insightseg_core.data.corrections import CorrectionKind, find_corrections
from insightseg_core.data.limits import MAX_REGIONS
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region, Suppression
from insightseg_core.errors import InputError, LimitError
from tests.label_studio.configs import SAM, beside, combined

SHAPE = (200, 300)
TOOLS = ("Brush", "Bitmask", "Polygon", "Rectangle")
BRUSH = parse_config(combined("Brush"))
SENTENCES = {"i1": "Label a red thing even where it is partly hidden.", "i2": "Leave out red things on posters."}


def disc(x, y, radius):
    rows, columns = np.indices(SHAPE)
    return Mask.from_dense((columns - x) ** 2 + (rows - y) ** 2 <= radius**2)


def box(*xyxy):
    return Mask.from_box(SHAPE, xyxy)


PREDICTION = Prediction(
    SHAPE,
    (Region("red", disc(70, 80, 50), 0.9, insights=("i1",)), Region("blue", box(200, 0, 300, 61), 0.8)),
    (Suppression("red", (0, 0, 9, 9), ("i2",)), Suppression("red", (20, 0, 29, 9), ("i2",))),
)


def sent(prediction=PREDICTION, config=BRUSH):
    return json.loads(json.dumps(encode(prediction, config, "p", SENTENCES).result))


def entry(control, kind, **value):
    return {"id": "x", "from_name": control, "to_name": "photo", "type": kind, "value": value}


@pytest.mark.parametrize("form", [combined, beside])
@pytest.mark.parametrize("tool", TOOLS)
def test_an_untouched_prediction_comes_back_as_it_was_shown(tool, form):
    config = parse_config(form(tool, '<Label value="red" alias="R"/><Label value="blue"/>'))
    shown = encode(PREDICTION, config, "p", SENTENCES).shown
    back = decode(sent(config=config), config, SHAPE)

    assert [(r.id, r.label, r.mask, r.box_only) for r in back] == [
        (r.id, r.label, r.mask, tool == "Rectangle") for r in shown.regions
    ]
    assert [r.note for r in back] == ["", ""]
    assert find_corrections(SHAPE, shown.regions, back) == []
    assert back[1].mask == PREDICTION.regions[1].mask
    assert back[0].mask.xyxy == PREDICTION.regions[0].mask.xyxy
    assert back[0].mask.iou(PREDICTION.regions[0].mask) > (0.75 if tool == "Rectangle" else 0.97)


def test_labels_beside_a_control_get_an_entry_of_their_own_with_the_alias():
    result = sent(config=parse_config(beside("Brush", '<Label value="red" alias="R"/>')))
    assert [(e["id"], e["from_name"], e["type"], e["value"].get("labels")) for e in result] == [
        ("p-0", "tag", "brush", None),
        ("p-0", "kind", "labels", ["R"]),
    ]
    assert id_prefixes([*result, {"id": "Xy_3kq"}]) == ["p"]


def test_each_piece_is_a_polygon_and_a_thin_line_survives():
    config = parse_config(combined("Polygon"))
    regions = (
        Region("red", disc(50, 50, 30) | disc(150, 50, 20) | box(250, 5, 252, 7)),
        Region("blue", box(9, 150, 90, 151)),
    )
    shown = encode(Prediction(SHAPE, regions), config, "p").shown.regions
    assert [(r.label, r.mask.xyxy) for r in shown] == [
        ("red", (20, 20, 81, 81)),
        ("red", (130, 30, 171, 71)),
        ("blue", (9, 150, 90, 151)),
    ]


def test_a_region_says_what_shaped_it_and_the_prediction_what_was_left_out():
    assert sent()[0]["meta"]["text"][0].splitlines() == [
        f"InsightSeg: {SENTENCES['i1']}",
        f"InsightSeg: Memory left out 2 red regions. {SENTENCES['i2']}",
    ]
    config = parse_config(template(["red"]))
    result = sent(Prediction(SHAPE, (), PREDICTION.suppressed), config)
    assert [e["value"] for e in result] == [{"text": [f"Memory left out 2 red regions. {SENTENCES['i2']}"]}]
    assert decode(result, config, SHAPE) == ()


@pytest.mark.parametrize(
    ("edit", "note"),
    [
        (lambda ours: ours, ""),
        (lambda ours: "", ""),
        (lambda ours: ours + " It is a red toy", "It is a red toy"),
        (lambda ours: "a red thing, but a toy", "a red thing, but a toy"),
        (lambda ours: "A toy\n" + ours, "A toy"),
        (lambda ours: ours.replace("\n", "\r\n")[:-9], ""),
        (lambda ours: ours.replace("even where", "even NOT TRUE where"), "NOT TRUE"),
    ],
)
def test_only_the_annotators_words_become_a_note(edit, note):
    result = sent()
    result[0]["meta"]["text"] = [edit(result[0]["meta"]["text"][0])]
    assert decode(result, BRUSH, SHAPE)[0].note == note


def test_our_words_are_no_note_even_if_their_copy_is_lost():
    result = sent()
    result[0]["meta"] = {"text": [*result[0]["meta"]["text"], "a toy"]}
    assert decode(result, BRUSH, SHAPE)[0].note == "a toy"


def test_choices_and_text_on_a_region_are_its_note():
    first, second = sent()
    geometry = {"format": "rle", "rle": second["value"]["rle"]}
    choice = {**second, "from_name": "why", "type": "choices", "value": {**geometry, "choices": ["shadow"]}}
    text = {**second, "from_name": "note", "type": "textarea", "value": {**geometry, "text": ["not an object"]}}
    regions = decode([first, choice, second, text, {"type": "relation", "from_id": "p-0"}], BRUSH, SHAPE)
    assert [(r.label, r.note) for r in regions] == [("red", ""), ("blue", "shadow; not an object")]


def test_an_edit_is_found_although_its_origin_says_prediction():
    edited = Prediction(SHAPE, (Region("red", disc(70, 80, 50) - box(0, 0, 300, 60)), PREDICTION.regions[1]))
    result = [{**e, "origin": "prediction"} for e in sent(edited)]
    corrections = find_corrections(SHAPE, encode(PREDICTION, BRUSH, "p").shown.regions, decode(result, BRUSH, SHAPE))
    assert CorrectionKind.PART_ERASED in {correction.kind for correction in corrections}


def specks(labels):
    boxes = (box(n % 30 * 10, n // 30 * 10, n % 30 * 10 + 6, n // 30 * 10 + 6) for n in range(len(labels)))
    return Prediction(
        SHAPE,
        tuple(Region(label, mask, 1 - n / 1000) for n, (label, mask) in enumerate(zip(labels, boxes, strict=True))),
    )


def test_past_the_limit_the_weakest_regions_of_the_commonest_label_are_left_out_and_never_merged():
    prediction = specks(["red"] * 40 + ["blue"] * 3)
    encoded = encode(prediction, BRUSH, "p")
    assert len(encoded.result) == MAX_PAINTED
    assert [r.mask for r in encoded.shown.regions] == [
        r.mask for r in prediction.regions[:21] + prediction.regions[40:]
    ]
    said = encoded.result[0]["meta"]["text"][0]
    assert "Found but not shown: 19 red regions" in said
    assert "PolygonLabels" in said


@pytest.mark.parametrize("config", [BRUSH, None], ids=["served", "exported"])
def test_what_was_not_shown_is_ignored_unless_it_is_drawn(config):
    prediction = specks(["red"] * 30)
    *hidden, last = (region.mask for region in prediction.regions[MAX_PAINTED:])
    result = sent(prediction)[5:] + [{**e, "id": "own"} for e in sent(Prediction(SHAPE, (Region("red", last),)))]
    regions = decode(result, config, SHAPE)
    assert decode_unfinished(result, config, SHAPE, regions) == ((Region("red", Mask.union(SHAPE, hidden)),), ())
    assert {region.note for region in regions} == {""}


@pytest.mark.parametrize("record", [5, {"red": 5}, {"red": [[[1, 2]]]}, {"red": [[[1, 2], [3, "x"]]]}])
def test_a_malformed_record_of_a_crowd_is_an_input_error(record):
    with pytest.raises(InputError, match="malformed region"):
        decode_unfinished([{**sent()[0], "meta": {"insightseg_not_shown": record}}], BRUSH, SHAPE, ())


@pytest.mark.parametrize("control", ["brush", "bitmask"])
def test_a_polygon_control_takes_the_regions_past_the_limit(control):
    xml = with_labels(with_polygons(template(["red"], control)), ["blue"])
    config, prediction = parse_config(xml), specks(["red"] * 3 + ["blue"] * 40)
    result = sent(prediction, config)
    assert [e["type"] for e in result] == [f"{control}labels"] * MAX_PAINTED + ["polygonlabels"] * 19
    assert [(r.label, r.mask) for r in decode(result, config, SHAPE)] == [(r.label, r.mask) for r in prediction.regions]
    assert decode_unfinished(result, config, SHAPE, ()) == ((), ())
    assert with_polygons(xml) == xml
    assert with_polygons(template(["red"], "rectangle")) == template(["red"], "rectangle")


def test_past_the_limit_with_one_region_a_label_the_weakest_are_left_out():
    labels = [f"l{n}" for n in range(MAX_PAINTED + 2)]
    encoded = encode(specks(labels), parse_config(template(labels)), "p")
    assert [r.label for r in encoded.shown.regions] == labels[:-2]
    assert "not shown: 1 l24 region, 1 l25 region" in encoded.result[-1]["value"]["text"][0]

    config = parse_config(combined("Polygon"))
    encoded = encode(specks(["red"] * (MAX_OUTLINED + 5)), config, "p")
    assert len(encoded.result) == len(encoded.shown.regions) == MAX_OUTLINED
    assert "not shown: 5 red regions" in encoded.result[0]["meta"]["text"][0]
    assert len(decode_unfinished(encoded.result, config, SHAPE, ())[0][0].mask.pieces()) == 5


def test_a_polygon_has_few_vertices_for_a_ragged_edge_and_enough_for_a_thin_line():
    rows, columns = np.indices(SHAPE)
    ragged = np.hypot(columns - 150, rows - 100) < 80 + 1.5 * np.sin(45 * np.arctan2(rows - 100, columns - 150))
    wave = np.abs(rows - 100 - 4 * np.sin(columns / 12)) < 2
    config = parse_config(combined("Polygon"))
    for pixels, most, least_iou in ((ragged, 30, 0.96), (wave, 80, 0.8)):
        encoded = encode(Prediction(SHAPE, (Region("red", Mask.from_dense(pixels)),)), config, "p")
        assert len(encoded.result[0]["value"]["points"]) <= most
        assert encoded.shown.regions[0].mask.iou(Mask.from_dense(pixels)) > least_iou


@pytest.mark.parametrize(
    ("value", "xyxy"),
    [
        ({"x": 50, "y": 10, "width": 20, "height": 10, "rotation": 90}, (130, 20, 150, 80)),
        ({"x": 90, "y": -10, "width": 50, "height": 30}, (270, 0, 300, 40)),
        ({"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "rotation": 0}, (120, 80, 180, 120)),
        ({"vertices": [{"x": 0, "y": 0}, {"x": 50, "y": 0}, {"x": 0, "y": 50}], "closed": True}, (0, 0, 150, 100)),
    ],
)
def test_shapes_drawn_by_hand(value, xyxy):
    config = parse_config(beside("Brush"))
    (region,) = decode([entry("any", "any", **value), entry("kind", "labels", labels=["red"], **value)], config, SHAPE)
    assert region.mask.xyxy == pytest.approx(xyxy, abs=1)


def test_prompts_left_behind_are_not_regions_but_a_lone_box_is():
    config = parse_config(SAM)
    drawn = [
        entry("tag2", "keypointlabels", x=20, y=40, width=0.3, keypointlabels=["red"]),
        entry("tag3", "rectanglelabels", x=5, y=10, width=40, height=60, rectanglelabels=["red"]),
        entry("tag3", "rectanglelabels", x=50, y=70, width=10, height=10, rectanglelabels=["red"]),
        entry("tag3", "rectanglelabels", x=70, y=70, width=10, height=10, rectanglelabels=["no such label"]),
    ]
    result = sent(config=config) + [{**e, "id": f"n{n}", "to_name": "image"} for n, e in enumerate(drawn)]
    assert [(r.id, r.box_only) for r in decode(result, config, SHAPE)] == [("p-0", False), ("p-1", False), ("n2", True)]


@pytest.mark.parametrize(
    "value",
    [
        {"rle": [300, -1]},
        {"rle": 10**12},
        {"rle": "text"},
        {"imageDataURL": 5},
        {"points": [[1, 2], [3]]},
        {"points": [[1e30, 2], [3, 4], [5, 6]]},
        {"points": [[float("nan"), 2], [3, 4], [5, 6]]},
        {"x": 1, "height": 2},
    ],
)
def test_a_malformed_region_is_an_input_error(value):
    with pytest.raises(InputError, match="malformed region"):
        decode([entry("tag", "brushlabels", brushlabels=["red"], **value)], BRUSH, SHAPE)


@pytest.mark.parametrize("tool", TOOLS)
def test_an_annotation_of_another_image_is_refused(tool):
    config = parse_config(combined(tool))
    with pytest.raises(InputError, match="image of 300x200, but this one is 200x300"):
        decode(sent(config=config), config, (300, 200))


@pytest.mark.parametrize("field", ["from_name", "to_name"])
def test_an_annotation_of_another_config_is_refused_and_not_taken_for_an_empty_one(field):
    with pytest.raises(InputError, match='tag named "old"'):
        decode([{**e, field: "old"} for e in sent()], BRUSH, SHAPE)
    assert len(decode([*sent(), {**sent()[0], "id": "stray", field: "old"}], BRUSH, SHAPE)) == 2


def test_a_label_in_another_letter_case_is_the_configs():
    square = entry("tag", "brushlabels", brushlabels=["RED"], rle=sent()[1]["value"]["rle"])
    assert [region.label for region in decode([square], BRUSH, SHAPE)] == ["red"]


def test_too_many_regions_and_pixels_are_refused(monkeypatch):
    whole = sent(Prediction(SHAPE, (Region("red", box(0, 0, 300, 200)),)))[0]
    copies = [{**whole, "id": str(n)} for n in range(MAX_REGIONS + 1)]
    with pytest.raises(LimitError, match="2001 regions"):
        decode(copies, BRUSH, SHAPE)
    monkeypatch.setattr(annotations, "_MAX_MASK_PIXELS", 10**6)
    with pytest.raises(LimitError, match="cover over 1 megapixels"):
        decode(copies[:20], BRUSH, SHAPE)
