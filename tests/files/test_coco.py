import io
import json

import numpy as np
import pytest
from pycocotools import mask as coco_rle
from pycocotools.coco import COCO

from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction, Region, Suppression
from insightseg_core.errors import InputError, LimitError
from insightseg_core.formats.coco import read_coco, write_coco

SHAPE = (40, 60)
BOX = Mask.from_box(SHAPE, (10, 5, 30, 25))
SQUARE = [10, 5, 30, 5, 30, 25, 10, 25]


def document(*annotations, **changes):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 40, "width": 60}],
        "categories": [{"id": 7, "name": "Cat"}],
        "annotations": [{"id": 3, "image_id": 1, "category_id": 7, **fields} for fields in annotations],
        **changes,
    }


def truth(*annotations, shape=SHAPE, **changes):
    return read_coco(document(*annotations, **changes)).images[0].truth(shape)


@pytest.mark.parametrize(
    "segmentation",
    [
        [SQUARE],
        SQUARE,
        [[1, 1, 2, 2], SQUARE],
        [[10, 5, 20, 5, 20, 25, 10, 25], [20, 5, 30, 5, 30, 25, 20, 25]],
        [[[10, 5], [30, 5], [30, 25], [10, 25]]],
        BOX.to_rle(),
        {"size": [40, 60], "counts": [405, *[20, 20] * 19, 20, 1215]},
    ],
)
def test_every_kind_of_segmentation_gives_the_same_mask(segmentation):
    assert truth({"segmentation": segmentation}).regions == (Region("Cat", BOX),)


def test_a_polygon_that_crosses_the_edge_is_drawn_as_pycocotools_draws_it():
    polygon = [-5.5, 3.2, 70.1, 12.7, 33.3, 44.9]
    expected = coco_rle.decode(coco_rle.frPyObjects([polygon], *SHAPE))[..., 0]
    assert truth({"segmentation": [polygon]}).regions[0].mask == Mask.from_dense(expected)


@pytest.mark.parametrize("nothing", [{}, *({"segmentation": empty} for empty in ([], None, [[]], {}))])
def test_a_box_alone_says_nothing_of_the_outline(nothing):
    assert truth({"bbox": [10, 5, 20, 20], **nothing}).regions == (Region("Cat", BOX, box_only=True),)


@pytest.mark.parametrize(("flag", "crowd"), [(1, True), (True, True), ("1", True), (0, False), ("0", False)])
def test_crowds_are_ignored_areas(flag, crowd):
    found = truth({"segmentation": [SQUARE], "iscrowd": flag})
    assert (len(found.regions), len(found.ignored)) == (not crowd, crowd)


def test_cvat_marks_a_painted_object_as_a_crowd():
    found = truth({"segmentation": BOX.to_rle(), "iscrowd": 1, "attributes": {"occluded": False}})
    assert (found.regions, found.ignored) == ((Region("Cat", BOX),), ())


def test_ids_may_be_written_as_floats():
    assert truth({"segmentation": [SQUARE], "image_id": 1.0, "category_id": 7.0}).regions == (Region("Cat", BOX),)


def test_ids_may_be_text_and_sizes_may_be_left_out():
    found = truth({"segmentation": [SQUARE], "category_id": "7"}, images=[{"id": "1", "file_name": "a.jpg"}])
    assert found.regions[0].mask == BOX


def test_labels_differing_in_case_are_one_and_take_the_policys_spelling():
    categories = [{"id": 7, "name": "Cat"}, {"id": 8, "name": "CAT "}, {"id": 9, "name": "dog"}]
    annotations = [{"segmentation": [SQUARE], "category_id": category} for category in (7, 8, 9)]
    coco = read_coco(document(*annotations, categories=categories))
    assert coco.labels == ("Cat", "dog")
    assert [r.label for r in coco.images[0].truth(SHAPE).under(Policy(("cat",))).regions] == ["cat", "cat"]


def test_a_category_that_only_groups_the_others_is_no_label():
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 7, "name": "Cat", "supercategory": "pets"},
        {"id": 8, "name": "Dog", "supercategory": "Dog"},
    ]
    assert read_coco(document({"segmentation": [SQUARE]}, categories=categories)).labels == ("Cat", "Dog")


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        ({}, "needs a segmentation, or a bbox"),
        ({"bbox": [1, 2, 3]}, "needs a segmentation, or a bbox"),
        ({"bbox": [10, 10, -3, 4]}, "needs a segmentation, or a bbox"),
        ({"bbox": [1, 2, 3, float("nan")]}, "finite"),
        ({"bbox": [100, 10, 5, 5]}, "outside the image"),
        ({"bbox": [0.1, 0.2, 0.3, 0.4]}, "fractions"),
        ({"segmentation": [[0.1, 0.1, 0.9, 0.1, 0.5, 0.8]]}, "fractions"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "x and y in turn"),
        ({"segmentation": "mask.png"}, "x and y in turn"),
        ({"segmentation": 5}, "x and y in turn"),
        ({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "far outside"),
        ({"segmentation": [[0, 0, None, 0, 5, 5]]}, "far outside"),
        ({"segmentation": {"counts": [2400]}}, "need a size"),
        ({"segmentation": {"size": [40, 60]}}, "not valid COCO RLE"),
        ({"segmentation": {"size": [40, 60], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": {"size": [20, 30], "counts": [600]}}, "mask is for 30x20 pixels, but the image is 60x40"),
        ({"segmentation": {"size": [10**6, 10**6], "counts": [0, 10**12]}}, "mask is for 1000000x1000000"),
        ({"segmentation": [SQUARE], "category_id": 99}, "category 99 is not among"),
    ],
)
def test_a_bad_annotation_is_named_with_its_cause(annotation, cause):
    with pytest.raises(InputError, match=f"^annotation 3: .*{cause}"):
        truth(annotation)


def test_a_size_that_is_not_the_images_is_refused():
    with pytest.raises(InputError, match=r"for 60x40 pixels, but the image is 120x80$"):
        truth(shape=(80, 120))
    with pytest.raises(InputError, match="EXIF"):
        truth(shape=(60, 40))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("text", "COCO is an object"),
        ({}, "images: Field required"),
        ({"images": [], "categories": []}, "annotations: Field required"),
        (document(images=[{"id": 1}]), "images.0.file_name"),
        (document(images=[{"id": 1, "file_name": name} for name in "ab"]), "more than one image has the id 1"),
        (document(categories=[{"id": 1, "name": name} for name in "ab"]), "more than one category has the id 1"),
        (document(categories=[{"id": 1, "name": " "}]), "categories.0.name"),
        (document(annotations=[5]), "annotations.0: Should be an object"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_whole(data, cause):
    with pytest.raises(InputError, match=cause):
        read_coco(data)


def test_annotations_of_an_unlisted_image_are_reported():
    coco = read_coco(document({"image_id": 2}, {"image_id": 1}))
    assert coco.problems == ("image 2 has annotations but is not among the images",)


def test_limits(monkeypatch):
    assert len(truth(*[{"bbox": [1, 1, 5, 5]}] * 2000).regions) == 2000
    with pytest.raises(LimitError, match="2001 regions"):
        truth(*[{"bbox": [1, 1, 5, 5]}] * 2001)
    with pytest.raises(LimitError, match="outline"):
        truth({"segmentation": [[0, 0, 60, 40] * 50_000]})
    monkeypatch.setattr("insightseg_core.formats.checks.MAX_BOX_PIXELS", 5000)
    with pytest.raises(LimitError, match="boxes cover"):
        truth(*[{"bbox": [0, 0, 60, 40]}] * 3)


def test_what_is_written_is_read_by_pycocotools_and_by_us(tmp_path):
    ragged = Mask.from_dense(np.random.default_rng(0).random(SHAPE) > 0.5)
    regions = Region("Dog", BOX, 0.75, insights=("abc",)), Region("Cat", ragged)
    results = [
        ("é/a.jpg", Prediction(SHAPE, regions, (Suppression("Cat", (1, 2, 11, 22), ("abc",)),), 0.5)),
        ("b.jpg", Prediction(SHAPE)),
    ]
    text = io.StringIO()
    write_coco(text, ["Cat", "Dog"], lambda: results, {"abc": "Do this."})
    (tmp_path / "out.json").write_text(text.getvalue())

    theirs = COCO(tmp_path / "out.json")
    assert [Mask.from_dense(theirs.annToMask(a)) for a in theirs.anns.values()] == [BOX, ragged]
    assert {"bbox": [10, 5, 20, 20], "area": 400, "score": 0.75, "insights": ["abc"]}.items() <= theirs.anns[1].items()
    assert theirs.imgs[1]["suppressed"] == [{"category_id": 1, "bbox": [1, 2, 10, 20], "insights": ["abc"]}]
    assert (theirs.imgs[1]["score"], theirs.dataset["insights"]) == (0.5, [{"id": "abc", "text": "Do this."}])
    ours = read_coco(json.loads(text.getvalue()))
    assert [image.file_name for image in ours.images] == ["é/a.jpg", "b.jpg"]
    assert ours.images[0].truth(SHAPE).regions == (Region("Dog", BOX), Region("Cat", ragged))
