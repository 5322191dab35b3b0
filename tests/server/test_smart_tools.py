"""Prompts that depend on what is on the screen: repairs, refined boxes and the rest of a crowd."""

from types import SimpleNamespace

import pytest

from insightseg.label_studio.annotations import decode
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.results import encode
from insightseg.label_studio.session import LabelStudioError
from insightseg.label_studio.templates import template, with_polygons
from insightseg.service import autosave
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region
from tests.server.messages import CONFIG, Project
from tests.support.fakes import BLUE, GREEN, RED, SHAPE, YELLOW, draw
from tests.support.label_studio import data_url

BODY, BAG, HAT, OTHER = (16, 24, 56, 88), (40, 48, 56, 72), (24, 8, 48, 24), (56, 24, 88, 88)
SCENE = (RED, BODY), (YELLOW, BAG), (GREEN, HAT), (BLUE, OTHER)
CROWD = [(x, y, x + 8, y + 8) for x in range(8, 112, 16) for y in range(8, 88, 16)]
EVERYTHING = (0, 0, 128, 96)


def mask(*boxes):
    return Mask.union(SHAPE, (Mask.from_box(SHAPE, xyxy) for xyxy in boxes))


def point(xyxy, positive=True, identity="point"):
    value = {"x": 50 * (xyxy[0] + xyxy[2]) / SHAPE[1], "y": 50 * (xyxy[1] + xyxy[3]) / SHAPE[0]}
    names = {"id": identity, "from_name": "click", "to_name": "image", "type": "keypoint"}
    return {**names, "value": value, "is_positive": positive}


def box(xyxy):
    x, y, right, bottom = (100 * edge / SHAPE[1 - n % 2] for n, edge in enumerate(xyxy))
    value = {"x": x, "y": y, "width": right - x, "height": bottom - y}
    return {"id": "box", "from_name": "box", "to_name": "image", "type": "rectangle", "value": value}


def shown(*masks, config=CONFIG, origin="prediction"):
    """Regions with the ids r-0, r-1 and so on."""
    prediction = Prediction(SHAPE, tuple(Region("person", one) for one in masks))
    return [{**entry, "origin": origin} for entry in encode(prediction, parse_config(config), "r").result]


class Screen:
    """A task in the editor. Its draft already has the prompt, unless `saved` says what else the request carries."""

    def __init__(self, backend, scene=SCENE, config=CONFIG):
        self.backend, self.project = backend, Project(config=config)
        self.task = {"id": 1, "data": {"image": data_url(draw(*scene))}}

    def result(self, result, *prompts, saved=None):
        task = self.task | ({"drafts": [{"result": [*result, *prompts]}]} if saved is None else saved)
        return self.backend.post("/predict", self.project.predict(task, context={"result": prompts}))["results"][0][
            "result"
        ]

    def ask(self, result, *prompts, saved=None):
        """Each suggestion's id, or "new", with its mask."""
        regions = decode(self.result(result, *prompts, saved=saved), parse_config(self.project.config), SHAPE)
        return [("new" if region.id.startswith("smart") else region.id, region.mask) for region in regions]

    def autosaves(self, result):
        """Label Studio has no draft at the first look, and then this one."""
        drafts = iter([[]])
        studio = SimpleNamespace(drafts=lambda _: next(drafts, [{"result": result}]))
        self.backend.context.studio_of = lambda *_, **__: studio


@pytest.fixture
def screen(backend, monkeypatch):
    monkeypatch.setattr(autosave, "_POLL_SECONDS", 0)
    return Screen(backend)


def test_each_click_changes_one_part_and_keeps_the_other_pixels(screen):
    stroke, lower = mask((16, 28, 30, 32)), (16, 76, 56, 88)
    edited = mask(BODY) - stroke
    assert screen.ask(shown(edited), point(BAG, False)) == [("r-0", edited - mask(BAG))]
    assert screen.ask(shown(edited - mask(lower)), point(lower)) == [("r-0", edited)]
    joined = screen.ask(shown(edited), point((20, 40, 30, 50)), point(HAT, identity="b"), point(BAG, False, "c"))
    assert joined == [("r-0", (edited | mask(HAT)) - mask(BAG))]
    assert screen.ask(shown(mask(BODY), mask(OTHER, HAT)), point(BAG, False), point(HAT, False, "b")) == [
        ("r-0", mask(BODY) - mask(BAG)),
        ("r-1", mask(OTHER)),
    ]


def test_other_objects_are_new_regions_and_an_alt_click_on_nothing_suggests_nothing(screen):
    for other in (OTHER, HAT, BAG):
        assert screen.ask(shown(mask(BODY)), point(other)) == [("new", mask(other))]
    assert screen.ask(shown(mask(BODY)), point(OTHER, False)) == []
    assert screen.ask([{**e, "readonly": True} for e in shown(mask(BODY))], point(BAG, False)) == []
    assert screen.ask([{**shown(mask(BODY))[0], "value": {"rle": [1], "brushlabels": ["person"]}}], point(HAT)) == [
        ("new", mask(HAT))
    ]


def test_objects_that_touch_at_a_waist_are_told_apart(backend):
    left, waist, right = (16, 24, 48, 56), (48, 36, 52, 44), (52, 24, 80, 52)
    screen = Screen(backend, [(GREEN, left), (GREEN, waist), (GREEN, right)])
    assert [identity for identity, _ in screen.ask(shown(mask(left)), point(right))] == ["new"]
    ((identity, rest),) = screen.ask(shown(mask(left, waist, right)), point(right, False))
    assert (identity, rest - mask(waist)) == ("r-0", mask(left))


def test_a_repair_keeps_the_regions_notes_and_is_a_copy_while_a_region_may_be_selected(screen):
    (region,) = shown(mask(BODY))
    region["meta"] = {"text": ["mine"]}
    note = {**region, "from_name": "why", "type": "textarea", "value": {"rle": region["value"]["rle"], "text": ["bag"]}}
    result = screen.result([region, note], point(BAG, False))
    assert decode(result, parse_config(CONFIG), SHAPE) == (
        Region("person", mask(BODY) - mask(BAG), id="r-0", note="mine; bag"),
    )
    assert result[0]["value"]["rle"] == result[1]["value"]["rle"]

    click = point(BAG, False)
    label = {**click, "from_name": "label", "type": "brushlabels"}
    label["value"] = {**click["value"], "brushlabels": ["person"]}
    assert screen.ask([region], click, label) == [("new", mask(BODY) - mask(BAG))]


def test_a_drafts_strokes_are_part_of_its_mask(screen):
    def stroke(kind, y, width):
        return {"type": kind, "relativePoints": [-50, y, 150, y], "relativeStrokeWidth": 100 * width / SHAPE[1]}

    (region,) = shown(mask(BODY))
    region["value"]["touches"] = [stroke("add", 50, 8), stroke("eraser", 50, 2)]
    (repaired,) = screen.result([region], point((40, 56, 56, 72), False))
    assert "touches" not in repaired["value"]
    painted = (mask(BODY) | mask((0, 44, 128, 52))) - mask((0, 47, 128, 49))
    assert decode([repaired], parse_config(CONFIG), SHAPE)[0].mask == painted - mask(BAG)

    by_hand = {**region, "value": {"brushlabels": ["person"], "rle": None, "touches": [stroke("add", 62.5, 8)]}}
    assert screen.ask([by_hand], point(BAG, False)) == [("r-0", mask((0, 56, 128, 64)) - mask(BAG))]


def test_a_repaired_polygon_keeps_its_other_vertices(backend):
    config = template(["person"], "polygon")
    (region,) = shown(mask(BODY), config=config)
    region["value"]["points"].insert(1, [12.95, 50.123])  # placed by hand, on a straight edge
    (repaired,) = Screen(backend, config=config).result([region], point(BAG, False))
    assert repaired["id"] == "r-0"
    assert all(vertex in repaired["value"]["points"] for vertex in region["value"]["points"])
    assert decode([repaired], parse_config(config), SHAPE)[0].mask.iou(mask(BODY) - mask(BAG)) > 0.97


def test_a_repair_waits_for_the_draft_that_has_the_latest_changes(screen):
    stale, lower = {"predictions": [{"result": shown(mask(BODY) - mask((16, 76, 56, 88)))}]}, point((16, 76, 56, 88))
    screen.autosaves([lower])
    assert screen.ask([], lower, saved=stale) == [("new", mask(BODY) - mask(BAG))], "it was deleted"
    edited = mask(BODY) - mask((16, 28, 30, 32))
    for saved in (stale, {}):
        screen.autosaves([*shown(edited), point(BAG, False)])
        assert screen.ask([], point(BAG, False), saved=saved) == [("r-0", edited - mask(BAG))]


def test_only_a_prompt_that_depends_on_the_draft_fails_without_it(screen):
    def fail(_):
        raise LabelStudioError("cannot reach Label Studio")

    screen.backend.context.studio_of = lambda *_, **__: SimpleNamespace(drafts=fail)
    saved = {"predictions": [{"result": shown(mask(BODY))}]}
    assert screen.ask([], point(OTHER), saved=saved) == [("new", mask(OTHER))]
    request = screen.project.predict(screen.task | saved, context={"result": [point(BAG, False)]})
    assert "cannot reach" in screen.backend.http.post("/predict", json=request).json()["detail"]


def test_a_served_region_is_repaired_and_learned_as_a_correction_of_it(screen):
    backend = screen.backend
    served = backend.open(screen.project, screen.task)["result"]
    (repaired,) = screen.result([], point(BAG, False), saved={})
    result = [repaired if entry["id"] == repaired["id"] else entry for entry in served]
    backend.send(screen.project.annotated(screen.task, result))
    assert backend.corrections() == [["part_erased"]]


def test_clicks_refine_a_box_only_while_it_is_on_the_screen(screen):
    around, click = box((12, 24, 56, 92)), point(BAG, False)
    refined = [("new", mask(BODY) - mask(BAG))]
    assert screen.ask([around], click) == refined
    assert screen.ask([around], point((70, 40, 88, 60))) == [("new", mask(OTHER))]
    for draft, wanted in (([around], [("new", mask(BODY))]), ([], [("new", mask(BAG))])):
        screen.ask([], around, saved={})
        screen.autosaves([*draft, point(BAG)])
        assert screen.ask([], point(BAG), saved={}) == wanted


def test_with_no_draft_and_no_prediction_each_request_is_one_plain_prompt(screen, monkeypatch):
    calls, real = [], screen.backend.engine.segment
    monkeypatch.setattr(screen.backend.engine, "segment", lambda *a, **k: calls.append(k) or real(*a, **k))
    assert screen.ask([], box((12, 24, 56, 92)), saved={}) == [("new", mask(BODY))]
    assert screen.ask([], point(BAG), saved={}) == [("new", mask(BAG))]
    assert screen.ask([], point(BAG), point(HAT, identity="b"), saved={}) == [("new", mask(BAG, HAT))]
    assert len(calls) == 3


@pytest.mark.parametrize("config", [with_polygons(CONFIG), template(["person"], "rectangle")], ids=["mixed", "boxes"])
def test_a_box_around_an_example_finds_the_alike_objects_that_have_no_region(backend, config):
    *alike, unlike = CROWD
    screen = Screen(backend, [*((GREEN, xyxy) for xyxy in alike), (BLUE, unlike)], config)
    examples = shown(*map(mask, alike[:2]), config=config, origin="manual")
    found = screen.ask(examples, box(EVERYTHING))
    assert sorted(one.xyxy for _, one in found) == alike[2:]
    assert sorted(one.xyxy for _, one in screen.ask(examples, box((0, 0, 36, 96)))) == alike[2:10]
    assert screen.ask(examples, point(alike[5])) == [("new", mask(alike[5]))]


def test_the_rest_of_a_crowd_stays_within_the_editors_limit(backend):
    screen = Screen(backend, [(GREEN, xyxy) for xyxy in CROWD])
    *regions, report = screen.result(shown(mask(CROWD[0]), origin="manual"), box(EVERYTHING))
    assert len(regions) == 23
    assert report["value"]["text"][0].startswith("Found but not shown: 11 person regions")


def test_a_box_around_a_thing_with_two_alike_parts_is_that_thing(backend):
    car, wheels = (16, 16, 96, 64), [(24, 48, 36, 60), (72, 48, 84, 60)]
    screen = Screen(backend, [(BLUE, car), *((YELLOW, wheel) for wheel in wheels)])
    assert screen.ask(shown(mask(wheels[0]), origin="manual"), box(car)) == [("new", mask(car))]
