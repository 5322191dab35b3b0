"""`audit` on files."""

import json
from pathlib import Path

import lxml.html
import numpy as np
import pytest

from tests.audit.garage import EMPTY_PLACE, IMAGES, LABELS, annotation_id, objects, wheels_as_mirrors, write_set
from tests.files.support import write
from tests.support.fakes import SHAPE


def test_each_kind_of_mistake_comes_first_with_its_name_and_its_id(run):
    (_, (left, top, right, bottom)), *others = objects(3)
    changed = {
        0: wheels_as_mirrors(0),
        1: objects(1)[:2],
        2: [*objects(2), ("Wheel", EMPTY_PLACE)],
        3: [("Wheel", (left - 6, top - 6, right + 6, bottom + 6)), *others],
        4: [*objects(4), objects(4)[0]],
    }
    rows = json.loads(run("audit", *write_set(changed), "--json").out)
    assert {(row["image"], row["kind"], row.get("annotation_id")) for row in rows[:6]} == {
        ("0.png", "wrong label", annotation_id(0, 0)),
        ("0.png", "wrong label", annotation_id(0, 1)),
        ("1.png", "missed object", None),
        ("2.png", "stray region", annotation_id(2, 3)),
        ("3.png", "loose outline", annotation_id(3, 0)),
        ("4.png", "stray region", annotation_id(4, 3)),
    }
    by_kind = {row["kind"]: row for row in rows[:6]}
    assert (by_kind["wrong label"]["label"], by_kind["wrong label"]["suggested_label"]) == ("Mirror", "Wheel")
    missed, (label, (left, top, right, bottom)) = by_kind["missed object"], objects(1)[2]
    assert missed["label"] == label and "annotation_id" not in missed
    assert missed["bbox"] == pytest.approx([left, top, right - left, bottom - top], abs=2)
    ids = [annotation["id"] for annotation in json.loads(Path("garage.json").read_text())["annotations"]]
    assert sorted(row["annotation_id"] for row in rows if "annotation_id" in row) == sorted(ids)
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)


def test_a_damaged_image_costs_only_itself_and_the_page_needs_no_server(run):
    arguments = write_set({0: wheels_as_mirrors(0)}, images=6)
    write("garage/5.png", b"no image")
    result = run("audit", *arguments, "--top", 2, "--out", "audit.html", code=1)
    assert result.err.count("5.png") == 1 and "1 input could not be used" in result.err
    assert result.out.count("wrong label") == 2 and "The worst 2 of 15 regions" in result.out
    cards = lxml.html.parse("audit.html").xpath("//article")
    assert "Labelled Mirror, but looks like Wheel" in cards[0].text_content()
    assert len(cards) >= 15 and all(card.xpath("img/@src")[0].startswith("data:image/jpeg") for card in cards)


def test_images_with_no_annotations_are_searched_unless_the_set_looks_unfinished(run):
    rows = json.loads(run("audit", *write_set({0: []}, images=5), "--json").out)
    assert [(row["image"], row["kind"]) for row in rows[:3]] == [("0.png", "missed object")] * 3
    result = run("audit", *write_set({0: [], 1: []}, images=5), "--json")
    assert "left out 2 images with no annotations" in result.err
    assert {row["image"] for row in json.loads(result.out)} == {"2.png", "3.png", "4.png"}


def test_regions_of_a_format_with_no_ids_are_numbered_in_their_image(run):
    write_set(images=5)
    write("yolo/classes.txt", "\n".join(LABELS).encode())
    for seed in range(5):
        lines = []
        for label, (left, top, right, bottom) in wheels_as_mirrors(0) if seed == 0 else objects(seed):
            box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            lines.append(" ".join(map(str, [LABELS.index(label), *np.divide(box, SHAPE[::-1] * 2)])))
        write(f"yolo/{seed}.txt", "\n".join(lines).encode())
    rows = json.loads(run("audit", "garage", "yolo", "--json").out)
    assert {(row["image"], row["annotation_id"]) for row in rows[:2]} == {("0.png", "1"), ("0.png", "2")}


@pytest.mark.parametrize(
    ("images", "arguments", "message"),
    [
        (IMAGES, (), "give IMAGES and ANNOTATIONS, or --project"),
        (IMAGES, ("garage",), "give IMAGES and ANNOTATIONS, or --project"),
        (IMAGES, ("garage", "garage.json", "--project", 1), "leave out the files"),
        (IMAGES, ("--project", 1), "set LABEL_STUDIO_URL"),
        (IMAGES, ("garage", "garage.json", "--out", "garage.json"), "must end in .html"),
        (IMAGES, ("garage", "garage.json", "--memory", "nobody"), "no memory 'nobody'"),
        (IMAGES, ("garage", "garage.json", "--labels", "Door"), "has no label Door"),
        (2, ("garage", "garage.json", "--json"), "needs 3 different ones"),
    ],
)
def test_bad_input_is_named(run, images, arguments, message):
    write_set(images=images)
    result = run("audit", *arguments, code=1)
    assert message in result.err and not result.out
