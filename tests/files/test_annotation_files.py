"""Annotation files as other programs write them."""

import json
from pathlib import Path

import pytest

from insightseg.batch.dataset import read_dataset
from insightseg.batch.running import Failures
from insightseg.batch.workbench import split_labels
from insightseg_core.data.policy import Policy
from insightseg_core.errors import InputError
from tests.files.support import WANTED, coco, counts_in, scenes, stored, write
from tests.support.fakes import BLUE, RED, draw

CASES = Path(__file__).parent / "cases"


def case(name):
    return json.loads(next((CASES / name).glob("*.json")).read_text())


def read(tmp_path, name, document=None, **options):
    """Each image's regions and ignored labels, and the errors."""
    failures = Failures()
    path = write(tmp_path / "labels.json", document or case(name))
    dataset = read_dataset(CASES / name / "images", path, failures, **options)
    truths = {example.source.name: example.load(dataset.policy(None, None))[1] for example in dataset.examples}
    regions = {image: [(r.label, r.mask.xyxy) for r in truth.regions] for image, truth in truths.items()}
    return regions, {image: [r.label for r in truth.ignored] for image, truth in truths.items()}, failures.messages


def found(run, labels="Person"):
    run("label", "new", "--labels", labels, "--out", "out.json")
    return sum(counts_in("out.json").values())


@pytest.fixture
def part_way(run):
    data = coco(scenes("teach", 14))
    return "teach", write("teach.json", {**data, "annotations": data["annotations"][:3]})


def test_images_that_may_be_unlabelled_teach_nothing(run, part_way):
    scenes("new", 1, start=100)
    result = run("learn", *part_way)
    assert ("left out 11 images" in result.err, "3 new" in result.out, found(run)) == (True, True, 1)
    assert ("11 new" in run("learn", *part_way, "--complete").out, found(run)) == (True, 0)


@pytest.mark.parametrize(("flags", "images"), [([], 3), (["--complete"], 14)])
def test_images_that_may_be_unlabelled_are_not_scored(run, part_way, flags, images):
    run("evaluate", *part_way, "--shuffles", 1, *flags)
    assert json.loads(Path("evaluation.json").read_text())["image_count"] == images


def test_a_category_with_no_region_teaches_nothing(run):
    for seed in range(7):
        write(f"{'teach' if seed else 'new'}/{seed}.png", draw((RED, WANTED), (BLUE, (70, 20, 100, 70)), seed=seed))
    data = coco([f"{seed}.png" for seed in range(1, 7)])
    data["categories"].append({"id": 2, "name": "Car"})
    learn = ("learn", "teach", write("teach.json", data))
    assert "no region in teach.json: Car" in run(*learn, "--labels", "Car", code=1).err
    run(*learn)
    assert found(run, "Car") == 1
    run(*learn, "--complete")
    assert found(run, "Car") == 0


def test_brushes_lost_in_label_studios_coco_export_are_pointed_out(run):
    folder = CASES / "coco-export-lost-brushes"
    warning = run("learn", folder / "images", folder / "result.json").err
    assert all(words in warning for words in ("left out 1 label", "Car", "JSON export"))
    with stored() as memory:
        assert [memory.episode(key).policy.labels for key in memory.origins()] == [("Person",)] * 3


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cvat-rotated-box", {"a.png": [("Car", (90, 10, 110, 90))]}),
        ("portrait-photo-coco", {"a.jpg": [("Person", (20, 20, 80, 60))]}),
        ("old-completions-export", {"a.png": [("Person", (20, 20, 60, 80))]}),
        (
            "two-images-export",
            {"before.png": [("Person", (20, 20, 60, 80))], "after.png": [("Car", (120, 30, 180, 70))]},
        ),
    ],
)
def test_regions_lie_where_they_were_drawn(tmp_path, name, expected):
    assert read(tmp_path, name)[0] == expected


@pytest.mark.parametrize("angle", [45, "45.0"])
def test_a_box_turns_clockwise(tmp_path, angle):
    data = case("cvat-rotated-box")
    data["annotations"][0]["attributes"]["rotation"] = angle
    dataset = read_dataset(CASES / "cvat-rotated-box/images", write(tmp_path / "coco.json", data), Failures())
    (region,) = dataset.examples[0].truth((100, 200)).regions
    assert (region.box_only, region.mask.dense()[75, 125], region.mask.dense()[25, 125]) == (True, True, False)


def test_only_label_studios_polygons_are_put_right_on_a_turned_photo(tmp_path):
    data = case("portrait-photo-coco")
    data["annotations"][0] |= {"segmentation": [], "bbox": [20, 20, 60, 40]}  # it scales boxes by the upright sides
    assert read(tmp_path, "portrait-photo-coco", data)[0] == {"a.jpg": [("Person", (20, 20, 80, 60))]}
    with pytest.raises(InputError, match="EXIF"):
        read(tmp_path, "portrait-photo-coco", {**data, "info": {}})


def test_a_skipped_completion_is_left_out(tmp_path):
    (task,) = case("old-completions-export")
    task["completions"].append({"id": 2, "created_at": 1600000000, "skipped": True, "result": []})
    assert read(tmp_path, "old-completions-export", [task])[0] == {"a.png": [("Person", (20, 20, 60, 80))]}


def test_a_shape_with_no_label_is_an_ignored_area(tmp_path):
    (task,) = case("old-completions-export")
    result = task["completions"][0]["result"]
    result.append({"id": "b", "to_name": "photo", "type": "polygon", "value": {"points": [[60, 9], [90, 9], [90, 70]]}})
    regions, ignored, _ = read(tmp_path, "old-completions-export", [task])
    assert (regions, ignored) == ({"a.png": [("Person", (20, 20, 60, 80))]}, {"a.png": ["Person"]})


def test_a_label_of_one_image_says_nothing_about_the_tasks_other_image(tmp_path):
    def unasked(**options):
        examples = read_dataset(folder / "images", folder / "export.json", Failures(), **options).examples
        return {example.source.name: example.load(Policy(("Car", "Person")))[1].unasked for example in examples}

    folder = Path(__file__).parent / "cases/two-images-export"
    assert unasked() == {"before.png": {"car"}, "after.png": {"person"}}
    assert unasked(complete=True) == {"before.png": set(), "after.png": set()}


@pytest.mark.parametrize("fields", [("left", "right"), ("image", "other"), ("before", "other")])
def test_regions_whose_image_cannot_be_told_are_an_error(run, fields):
    (task,) = case("two-images-export")
    task["data"] = dict(zip(fields, task["data"].values(), strict=True))
    errors = run("learn", CASES / "two-images-export/images", write("export.json", [task]), code=1).err
    assert "task 1: its data names no image file, or several" in errors


def test_an_uploads_prefix_may_be_all_digits(run):
    scenes("teach", 1)
    assert "1 new" in run("learn", "teach", write("teach.json", coco(["images/73920481-0.png"]))).out


@pytest.mark.parametrize(
    ("flag", "known", "labels"),
    [
        (" Person, Car,", [], ["Person", "Car"]),
        ('Car, "shirt, blouse",12" pipe', [], ["Car", "shirt, blouse", '12" pipe']),
        ("Car,Shirt,blouse,shirt", ["shirt, blouse", "shirt", "Car"], ["Car", "shirt, blouse", "shirt"]),
        ("top, t-shirt, vest", ["top, t-shirt", "top, t-shirt, vest"], ["top, t-shirt, vest"]),
        ("shirt, blouse", ["shirt, blouse", "shirt", "blouse"], ["shirt", "blouse"]),
    ],
)
def test_a_label_may_hold_commas(flag, known, labels):
    assert split_labels(flag, known) == labels


def test_a_label_with_a_comma_needs_no_quotes_where_the_file_or_memory_has_it(run):
    write("teach.json", coco(scenes("teach", 2), label="shirt, blouse"))
    assert "2 new" in run("learn", "teach", "teach.json", "--labels", "shirt, blouse").out
    run("label", "teach", "--labels", "shirt, blouse,Car", "--out", "out.json")
    assert [c["name"] for c in json.loads(Path("out.json").read_text())["categories"]] == ["shirt, blouse", "Car"]
