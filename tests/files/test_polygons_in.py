"""Reading YOLO and LabelMe files."""

import base64
import io

import cv2
import numpy as np
import pytest
from PIL import Image

from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import KeyPoint, Region
from insightseg_core.errors import InputError
from insightseg_core.formats.yolo import write_yolo, yolo_truth
from tests.files.label_sets import A, B, C, box, in_tmp_path, photo, read  # noqa: F401
from tests.files.support import WANTED, scenes, stored, write
from tests.support.fakes import SHAPE

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def corners(xyxy):
    """The corner pixels of a box."""
    left, top, right, bottom = xyxy
    return [[left, top], [right - 1, top], [right - 1, bottom - 1], [left, bottom - 1]]


def line(number, points):
    return f"{number} {' '.join(f'{value:.6f}' for value in (np.array(points) / SHAPE[::-1]).ravel())}\n".encode()


def shape(label, points, kind="polygon", **fields):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, "mask": None, **fields}


def labelme(path, *shapes, **fields):
    sides = {"imageHeight": SHAPE[0], "imageWidth": SHAPE[1]}
    return write(path, {"shapes": shapes, "imagePath": "other.jpg", "imageData": None, **sides, **fields})


@pytest.mark.parametrize(("blur", "level"), [(0.1, 0.2), (0.1, 0.5), (0.1, 0.9), (0.7, 0.5), (3, 0.5)])
def test_any_mask_goes_out_as_yolo_and_comes_in_the_same(blur, level):
    for seed, size in enumerate([(1, 9), (9, 1), (2, 2), (12, 17), (40, 30), (40, 30)] * 4):
        noise = cv2.GaussianBlur(np.random.default_rng(seed).random(size), (0, 0), blur)
        mask = Mask.from_dense(noise >= np.quantile(noise, level))
        file = write("a.txt", write_yolo([Region("b", mask)], ["a", "b"]))
        assert yolo_truth(file, {1: "b"}, size).regions == (Region("b", mask),)


@pytest.mark.parametrize(
    ("config", "folder", "given"),
    [
        (b"path: /elsewhere\ntrain: images/train\nval: [images/val]\nnames:\n  0: Person\n  1: no", "{0}/{1}", "set"),
        (b"train: ../train/images\nval: ../val/images\nnc: 2\nnames: ['Person', 'no']", "{1}/{0}", "set/data.yaml"),
        (b"train: /gone/train\nval: /gone/val\nnames: [Person, no]", "{0}/{1}", "set/data.yaml"),
        (b"train: images/train\nval: images/val\nnames: [Person, no]", "{0}/{1}", "set/labels"),
    ],
    ids=["Ultralytics", "Roboflow", "moved", "the folder of labels"],
)
def test_a_yolo_set_with_its_splits(config, folder, given):
    write("set/data.yaml", config)
    for split, content in {"train": line(0, corners(A)), "val": line(1, corners(B))}.items():
        photo(f"set/{folder.format('images', split)}/a.jpg")
        write(f"set/{folder.format('labels', split)}/a.txt", content)
    found = read("set", given)
    assert (found.labels, found.errors) == (("Person", "no"), [])
    assert list(found.regions.values()) == [[("Person", box(A))], [("no", box(B))]]
    part = read(f"set/{folder.format('images', 'val')}", given)
    assert (part.regions, part.errors) == ({"a.jpg": [("no", box(B))]}, [])


def test_yolo_boxes_confidences_bridges_and_empty_files():
    for name in "abc":
        photo(f"images/{name}.jpg")
    joined = [*corners(A), corners(A)[0], *corners(B), corners(B)[0]]
    rows = line(0, joined), line(1, corners(C)).replace(b"\n", b" 0.87\r\n\r\n"), line(1, [[85, 35], [30, 30]])
    write("labels/a.txt", b"\xef\xbb\xbf" + b"".join(rows))
    write("labels/b.txt", b"")
    with pytest.raises(InputError, match="no file names the classes of labels"):
        read("images", "labels")
    found = read("images", "labels", labels="Person,Car")
    assert found.regions == {"a.jpg": [("Person", box(A) | box(B)), ("Car", box(C)), ("Car", box(B))], "b.jpg": []}
    assert [region.box_only for region in found.truths["a.jpg"].regions] == [False, False, True]
    write("classes.txt", b"Walker\nBus\nTram\n")
    named = read("images", "labels")
    assert (named.labels, named.unused) == (("Walker", "Bus", "Tram"), {"Tram"})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"0 10 10 40 10 40 60", "line 1: its coordinates should be fractions"),
        (b"0 0.1 0.1 0.4 nan 0.4 0.6", "line 1: its coordinates should be fractions"),
        (b"\n0 0,1 0,1 0,4 0,1 0,4 0,6", "line 2: it should be numbers between spaces"),
        (b"0 0.5 0.5", "a box or at least three points"),
        (line(1, corners(A)), "has no name for class 1"),
        (line(0, corners(A)) * 2001, "the limit is 2000"),
    ],
    ids=range(6),
)
def test_a_bad_yolo_file_costs_only_its_image(content, cause):
    for name, own in {"a": line(0, corners(A)), "b": content}.items():
        photo(f"set/{name}.jpg")
        write(f"set/{name}.txt", own)
    found = read("set", "set", labels="Person", complete=True)
    (error,) = found.errors
    assert (list(found.regions), error.startswith("set/b.txt"), cause in error) == (["a.jpg"], True, True), error


def test_yolo_key_points_are_not_taken_for_polygons():
    photo("images/a.jpg")
    write("labels/a.txt", b"0 0.5 0.5 0.2 0.2 0.4 0.4 0.6 0.6")
    with pytest.raises(InputError, match="is for key points"):
        read("images", write("pose.yaml", b"kpt_shape: [2, 2]\nnames: [Person]"))


def test_every_kind_of_labelme_shape():
    photo("set/a.jpg")
    bitmap, hole = io.BytesIO(), (20, 20, 30, 30)
    Image.fromarray(np.eye(4, dtype=np.uint8)).save(bitmap, "PNG")
    labelme(
        "set/a.json",
        shape("Person", corners(A), group_id=0),
        shape("Person", corners(B), None, group_id=0),
        shape("Person", [[10, 10], [99, 59]], "rectangle", group_id=0),
        shape("_background_", corners(hole)),
        shape("Car", [[119, 89], [50, 70]], "rectangle", group_id=0),
        shape("Ball", [[60, 30], [63, 34]], "circle"),
        shape("Crack", [[2, 3], [5, 6]], "mask", mask=base64.b64encode(bitmap.getvalue()).decode()),
        shape("Crack", [[10, 80], [40, 80]], "linestrip"),
        shape("Nose", [[5, 90]], "point"),
        shape("__ignore__", corners((110, 0, 128, 9))),
    )
    found = read("set", "set")
    truth = found.truths["a.jpg"]
    person, car, ball, bits, stroke = truth.regions
    assert found.labels == ("Ball", "Car", "Crack", "Person")
    assert (person, car) == (Region("Person", (box(A) | box(B)) - box(hole)), Region("Car", box(C), box_only=True))
    assert (ball.mask.xyxy, 80 < ball.mask.area < 100) == ((55, 25, 66, 36), True)
    assert (bits.mask, stroke.mask.pixels.shape) == (Mask.from_crop(SHAPE, 3, 2, np.eye(4)), (10, 31))
    assert (truth.ignored, truth.points) == ((Region("", box((110, 0, 128, 9))),), (KeyPoint("Nose", 5, 90),))


def test_a_labelme_file_finds_its_image_by_its_own_name_or_the_one_inside():
    for name in "abc":
        photo(f"images/{name}.jpg")
    labelme("notes/a.json", shape("Car", corners(A)), imagePath="b.jpg")
    single = labelme("notes/second.json", shape("car", corners(B)), imagePath="..\\images\\b.jpg")
    labelme("notes/c.json")
    found = read("images", "notes")
    assert (found.labels, found.regions) == (
        ("Car",),
        {"a.jpg": [("Car", box(A))], "b.jpg": [("car", box(B))], "c.jpg": []},
    )
    assert list(read("images", single).regions) == ["b.jpg"]


@pytest.mark.parametrize(
    ("shapes", "fields", "cause"),
    [
        ([], {"imageHeight": SHAPE[1], "imageWidth": SHAPE[0]}, "as its EXIF orientation shows it"),
        ([shape("Car", [[1, 2], [3, 4]])], {}, "shape 1: a polygon needs at least 3 points"),
        ([shape("Car", corners(A), "cuboid")], {}, "its type cuboid is not one of"),
        ([shape("Car", corners((200, 200, 220, 220)))], {}, "lies outside the image"),
        ([shape("Car", [[1, 2], [1e12, 4]], "circle")], {}, "far outside the image"),
        ([shape("Car", [[1, 2], [3, 4]], "mask", mask="AAAA")], {}, "its mask is not an image"),
        ([{"label": "Car"}], {}, "b.json is not a LabelMe file: shapes.0.points"),
    ],
)
def test_a_bad_labelme_file_costs_only_its_image(shapes, fields, cause):
    for name in "ab":
        photo(f"set/{name}.jpg")
    labelme("set/a.json", shape("Car", corners(A)))
    labelme("set/b.json", *shapes, **fields)
    found = read("set", "set", complete=True)
    (error,) = found.errors
    assert (list(found.regions), cause in error) == (["a.jpg"], True), error


def test_a_folder_with_no_labels_is_refused():
    photo("set/a.jpg")
    with pytest.raises(InputError, match="holds no masks, YOLO files or LabelMe files"):
        read("set", "set")
    write("set/_annotations.coco.json", {"images": []})
    with pytest.raises(InputError, match=r"give set/_annotations\.coco\.json itself"):
        read("set", "set")


def test_the_commands_read_what_label_wrote(run):
    scenes("new", 2)
    run("label", "new", "--labels", "Person", "--out", "out.json", "--masks", "new/masks", "--yolo", "yolo")
    assert "2 new" in run("learn", "new", "yolo").out
    assert "2 already known" in run("learn", "new", "new/masks").out
    with stored() as memory:
        assert all(box(WANTED) in [it.mask for it in memory.episode(key).submitted] for key in memory.origins())
    assert "Wrote evaluation.html" in run("evaluate", "new", "new/masks", "--shuffles", 1).out
