"""Reading folders of masks, as people have them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from insightseg_core.data.masks import Mask
from insightseg_core.errors import InputError
from insightseg_core.formats.legends import read_legend
from tests.files.label_sets import A, B, C, box, in_tmp_path, painted, photo, read, save  # noqa: F401
from tests.files.support import write
from tests.support.fakes import SHAPE

pytestmark = pytest.mark.usefixtures("in_tmp_path")

RED, GREEN, YELLOW = (128, 0, 0), (0, 128, 0), (128, 128, 0)
PEOPLE_AND_CAR = [("Person", box(A)), ("Person", box(B)), ("Car", box(C))]


def with_palette(values, colours):
    image = Image.fromarray(values)
    image.putpalette([channel for colour in colours for channel in colour])
    return image


def disc(x, y, radius):
    """The share of each pixel that it covers."""
    rows, columns = np.mgrid[: SHAPE[0], : SHAPE[1]]
    return (radius + 0.5 - np.hypot(columns - x, rows - y)).clip(0, 1)


@pytest.mark.parametrize(
    ("legend", "content", "values"),
    [
        ("labels.json", {"1": "Person", "2": "Car"}, (1, 2)),
        ("labels.json", {"background": 0, "Person": 7, "Car": 300}, (7, 300)),
        ("labels.json", {"Person": [128, 0, 0], "Car": "#008000"}, (RED, GREEN)),
        ("labels.json", {"128,0,0": "Person", "#808080": "Car"}, (RED, (128, 128, 128))),
        ("classes.txt", b"Person\r\nCar\r\n\r\n", (1, 2)),
        ("classes.txt", b"3 Person\n255 Car\n", (3, 255)),
        ("labels.txt", b"__ignore__\n_background_\nPerson\nCar\n", (1, 2)),
        ("_classes.csv", b"Pixel Value, Class\n0, background\n1, Person\n2, Car\n", (1, 2)),
        ("class_dict.csv", "name;b;g;r\nPerson;0;0;128\nCar;0;128;0".encode("utf-8-sig"), (RED, GREEN)),
        ("../labelmap.txt", b"# label:color_rgb\nbackground:0,0,0::\nPerson:128,0,0::\nCar:0,128,0::", (RED, GREEN)),
        ("labelmap.txt", b"background:0,0,0::\nPerson:128,0,0::\nCar:0,128,0::", (1, 2)),
    ],
)
def test_a_legend_names_the_classes_and_each_piece_is_a_region(legend, content, values):
    photo("images/a.jpg")
    save("masks/a.png", painted({A: values[0], B: values[0], C: values[1]}))
    write(f"masks/{legend}", content)
    found = read("images", "masks")
    assert (found.labels, {*found.regions["a.jpg"]}, found.errors) == (("Person", "Car"), {*PEOPLE_AND_CAR}, [])


@pytest.mark.parametrize(
    "mask",
    [
        painted({A: 255, B: 255}),
        painted({A: 1, B: 1}),
        painted({A: 255, B: 255}) > 0,
        painted({A: (255, 255, 255), B: (255, 255, 255)}),
        painted({A: (0, 0, 0, 255), B: (0, 0, 0, 255)}),
        with_palette(1 - painted({A: 1, B: 1}), [(255, 255, 255), (0, 0, 0)]),
    ],
    ids=["white", "ones", "one bit", "RGB", "alpha", "reordered palette"],
)
@pytest.mark.parametrize("named_by", ["option", "legend"])
def test_black_and_white_masks(mask, named_by):
    photo("images/a.jpg")
    save("masks/a_mask.png", mask)
    if named_by == "legend":
        write("masks/labels.json", {"1": "Cell"})
    found = read("images", "masks", labels="Cell" if named_by == "option" else None)
    assert {*found.regions["a.jpg"]} == {("Cell", box(A)), ("Cell", box(B))}


@pytest.mark.parametrize(
    ("background", "options"), [((0, 0, 0), {}), ((255, 255, 255), {"transparency": 1})], ids=["black", "transparent"]
)
@pytest.mark.parametrize("legend", [None, {"Cell": RED}])
def test_a_palette_whose_background_is_not_its_first_colour(background, options, legend):
    photo("images/a.jpg")
    save("masks/a.png", with_palette(1 - painted({A: 1}), [RED, background]), **options)
    if legend:
        write("masks/labels.json", legend)
    found = read("images", "masks", labels="Cell")
    assert (found.regions, found.truths["a.jpg"].ignored) == ({"a.jpg": [("Cell", box(A))]}, ())


def test_a_legends_numbers_hold_whatever_the_palette_shows():
    photo("images/a.jpg")
    save("masks/a.png", with_palette(painted({A: 1, C: 2}), [RED, (0, 0, 0), GREEN]))
    write("masks/labels.json", {"1": "Person", "2": "Car"})
    assert read("images", "masks").regions == {"a.jpg": [("Person", box(A)), ("Car", box(C))]}


def test_a_class_that_a_palette_shows_in_grey_keeps_its_number():
    for name, number in {"a": 1, "b": 2}.items():
        photo(f"images/{name}.jpg")
        save(f"masks/{name}.png", with_palette(painted({A: number}), [(0, 0, 0), (128, 128, 128), RED]))
    found = read("images", "masks", labels="Person,Car")
    assert found.regions == {"a.jpg": [("Person", box(A))], "b.jpg": [("Car", box(A))]}


def test_a_mask_that_is_all_void_is_no_object():
    for name, values in {"a": {A: 1}, "b": {A: 255}}.items():
        photo(f"images/{name}.jpg")
        save(f"masks/{name}.png", painted(values))
    write("masks/labels.json", {"1": "Roof"})
    found = read("images", "masks")
    assert (found.regions["b.jpg"], found.truths["b.jpg"].ignored[0].mask) == ([], box(A))


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("legend", [None, {"1": "Cell"}, {"Cell": 255}])
def test_soft_edges_of_a_white_mask_are_cut_in_the_middle(suffix, legend):
    photo("images/a.png")
    save(f"masks/a.{suffix}", (disc(50, 40, 25) * 255).round().astype(np.uint8))
    if legend:
        write("masks/labels.json", legend)
    ((_, mask),) = read("images", "masks", labels="Cell").regions["a.png"]
    assert mask.iou(Mask.from_dense(disc(50, 40, 25) >= 0.5)) >= (1 if suffix == "png" else 0.99)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_blends_of_two_colours_do_not_become_a_third(suffix):
    photo("images/a.png")
    first, second = disc(35, 30, 25), disc(70, 30, 25)
    pixels = (first * (1 - second))[..., None] * (255, 0, 0) + second[..., None] * (0, 255, 0)
    save(f"masks/a.{suffix}", np.maximum(pixels.round().astype(np.uint8), painted({C: RED})))
    write("masks/labels.json", {"Left": [255, 0, 0], "Right": [0, 255, 0], "Blend": YELLOW, "Dim": RED})
    regions = sorted(read("images", "masks").regions["a.png"], key=lambda region: region[0])
    assert [label for label, _ in regions] == ["Dim", "Left", "Right"]
    dim, one, other = (mask for _, mask in regions)
    assert dim.iou(box(C)) > 0.95
    assert one.iou(Mask.from_dense(first * (1 - second) > 0.5)) > 0.95
    assert other.iou(Mask.from_dense(second > 0.5)) > 0.95


@pytest.mark.parametrize("values", [(1, 2), (700, 40_000), (RED, GREEN)])
def test_with_one_label_each_value_is_an_object(values, capsys):
    photo("images/a.jpg")
    touching = (40, 10, 60, 30)
    save("masks/a.png", painted({A: values[0], C: values[0], touching: values[1]}))
    found = read("images", "masks", labels="Cell")
    assert {*found.regions["a.jpg"]} == {("Cell", box(A) | box(C)), ("Cell", box(touching))}
    assert "each value in a mask counts as one Cell" in capsys.readouterr().err


def test_two_classes_do_not_become_one_label_unnoticed(capsys):
    for name, number in {"a": 1, "b": 2}.items():
        photo(f"images/{name}.jpg")
        save(f"masks/{name}.png", painted({A: number}))
    read("images", "masks", labels="Person")
    assert "if the values are classes, name them all" in capsys.readouterr().err


@pytest.mark.parametrize(("values", "labels"), [((1, 3), "Person,Bus,Car"), ((127, 255), "Person,Car")])
def test_several_labels_name_the_classes_in_order(values, labels):
    photo("images/a.jpg")
    save("masks/a.png", painted({A: values[0], B: values[0], C: values[1]}))
    found = read("images", "masks", labels=labels)
    assert ({*found.regions["a.jpg"]}, found.unused) == ({*PEOPLE_AND_CAR}, {"Bus"} & {*labels.split(",")})


@pytest.mark.parametrize("given", ["voc", "voc/SegmentationClass", "voc/SegmentationObject"])
@pytest.mark.parametrize("named_by", ["option", "legend"])
def test_pascal_voc_has_objects_and_void(given, named_by):
    photo("voc/JPEGImages/a.jpg")
    touching, edge = (40, 10, 60, 30), (0, 0, 128, 4)
    colours = [(0, 0, 0), RED, GREEN, YELLOW, *[(0, 0, 128)] * 251, (224, 224, 192)]
    save("voc/SegmentationClass/a.png", with_palette(painted({A: 1, touching: 1, C: 2, edge: 255}), colours))
    save("voc/SegmentationObject/a.png", with_palette(painted({A: 3, touching: 1, C: 2, edge: 255}), colours))
    if named_by == "legend":
        write("voc/labelmap.txt", b"background:0,0,0::\nPerson:128,0,0::\nCar:0,128,0::\n")
    found = read("voc", given, labels="Person,Car" if named_by == "option" else None)
    (name,) = found.regions
    assert {*found.regions[name]} == {("Person", box(A)), ("Person", box(touching)), ("Car", box(C))}
    assert [(it.label, it.mask) for it in found.truths[name].ignored] == [("", box(edge))]


@pytest.mark.parametrize(
    ("images", "masks", "photos", "mask"),
    [
        ("set", "set", ["set/a.jpg"], "set/a_mask.png"),
        ("set", "set", ["set/a.jpg"], "set/a.png"),
        ("set", "set", ["set/images/a.png"], "set/masks/a.png"),
        ("set", "set/gt", ["set/a.png"], "set/gt/a.png"),
        ("set/img", "set", ["set/img/a.png"], "set/drawn/a.png"),
        ("x", "y", ["x/a.jpg", "x/a.png"], "y/a.jpg.png"),
        ("x", "y", ["x/Café 1.JPG"], "y/mask_cafe\u0301 1.PNG"),
        ("x", "y", ["x/val/a.jpg", "x/train/a.jpg"], "y/val/a.png"),
        ("x", "y/val", ["x/val/a.jpg", "x/train/a.jpg"], "y/val/a.png"),
        ("x", "y", ["x/a_l.jpg", "x/a.jpg"], "y/a_l.tif"),
        ("x", "y", ["x/image_7.jpg"], "y/mask_7.png"),
    ],
)
def test_a_mask_finds_its_image(images, masks, photos, mask):
    for name in photos:
        photo(name)
    save(mask, painted({A: 255}))
    found = read(images, masks, labels="Cell")
    assert (found.regions, found.errors) == ({Path(photos[0]).relative_to(images).as_posix(): [("Cell", box(A))]}, [])


def test_a_mask_of_another_split_is_not_taken_for_an_image_of_the_same_name():
    for name in ("images/train/a.jpg", "images/train/b.jpg"):
        photo(name)
    for name in ("masks/val/a.png", "masks/train/b.png"):
        save(name, painted({A: 255}))
    found = read("images/train", "masks", labels="Cell")
    assert (list(found.regions), found.errors) == (["b.jpg"], [])


def test_an_empty_mask_is_an_answer_and_a_missing_one_is_not(capsys):
    for name in "abc":
        photo(f"images/{name}.jpg")
    save("masks/a.png", painted({A: 255}))
    save("masks/b.png", painted({}))
    assert read("images", "masks", labels="Cell").regions == {"a.jpg": [("Cell", box(A))], "b.jpg": []}
    assert "left out 1 image with no mask file" in capsys.readouterr().err
    assert read("images", "masks", labels="Cell", complete=True).regions["c.jpg"] == []
    save("masks/c_final.png", painted({A: 255}))
    found = read("images", "masks", labels="Cell", complete=True)
    assert (list(found.regions), found.errors) == (["a.jpg", "b.jpg"], ["masks/c_final.png: no such image in images"])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
def test_a_photo_that_exif_turns(orientation, drawn_on):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = painted({A: 255})
    save("images/a.png", stored, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open("images/a.png")))
    save("masks/a.png", upright if drawn_on == "upright" else stored)
    assert read("images", "masks", labels="Cell").regions == {"a.png": [("Cell", Mask.from_dense(upright))]}


SPECKS = np.zeros(SHAPE, np.uint8)
SPECKS[::2, ::2] = 1


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (painted({A: 1})[:50], "the mask is 128x50 pixels, but the image is 128x96"),
        (painted({A: 1}).T, "the mask is 96x128 pixels"),
        (painted({A: 1, B: 3}), "labels.json has no name for its values 3"),
        (painted({A: RED}), "has no name for its values #800000"),
        (SPECKS, "has 3072 regions; the limit is 2000"),
        (None, "is not an image"),
    ],
)
def test_a_bad_mask_costs_only_its_image(mask, cause):
    for name in "ab":
        photo(f"images/{name}.jpg")
    save("masks/a.png", painted({A: 1, C: 2}))
    write("masks/b.png", b"no") if mask is None else save("masks/b.png", mask)
    write("masks/labels.json", {"1": "Person", "2": "Car"})
    found = read("images", "masks", complete=True)
    (error,) = found.errors
    assert (list(found.regions), cause in error) == (["a.jpg"], True), error


@pytest.mark.parametrize(
    ("values", "labels", "legend", "cause"),
    [
        ((1, 2), None, None, r"values \(0, 1, 2\) stand for; name them with --labels"),
        ((1, 2), "background,Person,Car", None, "leave background out of --labels"),
        ((RED, GREEN), "Person,Car", None, "#008000, #800000, and it is not clear"),
        ((1, 2), None, b"Road\nPerson\nCar", "whether masks/classes.txt counts from 0 or from 1"),
        ((1, 2), None, b"1 Person\n1 Car", "gives 1 to both Person and Car"),
    ],
)
def test_what_is_ambiguous_is_refused(values, labels, legend, cause):
    photo("images/a.jpg")
    save("masks/a.png", painted({A: values[0], C: values[1]}))
    if legend:
        write("masks/classes.txt", legend)
    with pytest.raises(InputError, match=cause):
        read("images", "masks", labels=labels)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("labelmap.txt", b"Person:128,0,0::\nCar:0;128;0::", "'Car' needs a number or a colour"),
        ("class_dict.csv", b"name,r,g,b\nPerson,,0,0", "the row Person,,0,0 needs"),
        ("labels.json", {"1": None, "2": "Car"}, "1 needs a name"),
        ("labels.json", {"images": []}, "'images' needs a number or a colour"),
        ("names.yaml", b"names: [", "is not valid YAML"),
        ("classes.txt", "Café".encode("cp1252"), "is not UTF-8"),
    ],
)
def test_a_damaged_legend_is_refused(name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_legend(write(name, content))


def test_photos_are_not_taken_for_masks(capsys):
    save("images/a.png", np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8))
    save("masks/a.png", painted({A: 255}))
    with pytest.raises(InputError, match="no mask in images could be read"):
        read("masks", "images", labels="Cell")
    assert "looks like a photo" in capsys.readouterr().err
