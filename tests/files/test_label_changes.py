"""Exports of a project whose labels were added or renamed on the way, or that has key points."""

import json
from pathlib import Path

import pytest

from insightseg.label_studio.config import parse_config
from insightseg.label_studio.remarks import left_out
from insightseg.label_studio.templates import template
from insightseg_core.data.regions import Suppression
from tests.files.support import UNWANTED, WANTED, regions_in, stored, write
from tests.support.fakes import BLUE, PINK, RED, SHAPE, draw

CAR = (104, 70, 124, 90)


def shape(label, box):
    left, top, right, bottom = (100 * edge / SHAPE[1 - index % 2] for index, edge in enumerate(box))
    value = {"points": [[left, top], [right, top], [right, bottom], [left, bottom]], "polygonlabels": [label]}
    return {"id": f"{label}{box}", "to_name": "image", "type": "polygonlabels", "value": value}


def export(*results, updated=()):
    """A task for each result, labelled on successive days. Those in `updated` were saved again at the end."""
    tasks = []
    for number, result in enumerate(results, 1):
        write(f"teach/{number}.png", draw((RED, WANTED), (PINK, UNWANTED), (BLUE, CAR), seed=number))
        made, saved = (f"2026-03-{day:02}T12:00:00Z" for day in (number, 28 if number in updated else number))
        annotation = {"id": number, "result": result, "lead_time": 3, "created_at": made, "updated_at": saved}
        tasks.append(
            {"id": number, "data": {"image": f"/data/local-files/?d={number}.png"}, "annotations": [annotation]}
        )
    return "teach", write("export.json", tasks)


def predicted(run, labels):
    write("new/a.png", draw((RED, WANTED), (PINK, UNWANTED), (BLUE, CAR), seed=99))
    run("label", "new", "--labels", labels, "--out", "out.json")
    return sorted(region.label for region in regions_in("out.json")["a.png"])


@pytest.mark.parametrize(("flags", "found"), [((), ["Car", "Person"]), (("--complete",), ["Person"])])
def test_annotations_from_before_a_labels_first_use_say_nothing_about_it(run, flags, found):
    person = shape("Person", WANTED)
    files = export(*[[person]] * 5, [person, shape("Car", CAR)], updated=(1, 2, 3))
    assert ("5 images" in run("learn", *files, *flags).err) != bool(flags)
    assert predicted(run, "Person,Car") == found
    assert "6 already known" in run("learn", *files, *flags).out


def test_a_file_with_a_labels_old_and_new_name_teaches_one_label(run):
    old, new = [shape("Person", WANTED)], [shape("Pedestrian", WANTED)]
    run("learn", *export(old, old))
    run("insights", "rename-label", "Person", "Pedestrian")
    assert "Person counts as Pedestrian" in run("learn", *export(old, old, new, old, new)).err
    with stored() as memory:
        assert [(it.label, it.lessons) for it in memory.snapshot().insights] == [("Pedestrian", 5)]
    assert predicted(run, "Pedestrian") == ["Pedestrian"]


def test_a_key_point_does_not_make_its_object_unwanted(run):
    value = {"x": 100 * 80 / SHAPE[1], "y": 100 * 40 / SHAPE[0], "width": 0.5, "keypointlabels": ["Person"]}
    point = {"id": "p", "to_name": "image", "type": "keypointlabels", "value": value}
    files = export(*[[shape("Person", WANTED), point]] * 3)
    run("learn", *files)
    assert predicted(run, "Person") == ["Person", "Person"]
    assert "3 already known" in run("learn", *files).out
    run("evaluate", *files, "--shuffles", 1)
    assert (
        json.loads(Path("evaluation.json").read_text())["results"]["first_pass"]["arms"]["none"]["false"]["value"] == 0
    )


def test_a_second_learn_with_another_label_keeps_the_first(run):
    files = export(*[[shape("Person", WANTED), shape("Car", CAR)]] * 2)
    for label in ("Person", "Car"):
        assert "2 new" in run("learn", *files, "--labels", label).out
    assert predicted(run, "Person,Car") == ["Car", "Person"]


@pytest.mark.parametrize("value", ["$image", "$views[1]", "$scan.pages[0].src"])
def test_a_task_for_import_has_its_image_where_the_config_looks(value):
    config = parse_config(template(["Person"]).replace("$image", value))
    assert config.image_url(config.data_for("a.png")) == "a.png"
    assert list(config.data_for("a.png")) == [value[1:].partition("[")[0].partition(".")[0]]


def test_the_editor_is_told_what_a_guideline_left_out():
    by_rule = Suppression("Person", WANTED, (), "Do not label cyclists.")
    assert left_out([by_rule], {}) == ["The guidelines left out 1 Person region. Do not label cyclists."]
