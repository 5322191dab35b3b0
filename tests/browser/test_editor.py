"""Real Label Studio in Chromium, on stand-in models. The backend holds a personal access token."""

import io
from contextlib import closing

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from playwright.sync_api import expect

from insightseg.label_studio.annotations import decode
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.crowds import MAX_PAINTED
from insightseg.label_studio.results import encode
from insightseg.label_studio.templates import template
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from tests.browser import exports
from tests.label_studio import configs
from tests.support.fakes import BLUE, GREEN, PINK, RED, YELLOW, draw
from tests.support.label_studio import eventually, start_backend

SHAPE = (200, 320)
LABELS = ["person", "car"]
WALKER, POSTER, CAR, CART = (20, 30, 90, 150), (120, 40, 190, 140), (220, 110, 290, 180), (215, 20, 285, 80)
SCENE = draw((RED, WALKER), (PINK, POSTER), (BLUE, CAR), (GREEN, CART), shape=SHAPE)
CONTROLS = ["brush", "bitmask", "polygon", "rectangle"]
SAM = configs.SAM.replace('"red"', '"person"').replace('"blue"', '"car"')


def combined(control):
    labels = '<Label value="person" alias="P" background="cyan"/><Label value="car" alias="C" background="orange"/>'
    return configs.combined(control.title(), labels)


def old(control):
    return configs.old_template(LABELS, control)


def new(control):
    return template(LABELS, control)


@pytest.fixture(scope="module")
def backend(label_studio, tmp_path_factory):
    env = label_studio.env | {"LABEL_STUDIO_API_KEY": label_studio.personal_token, "INSIGHTSEG_TRAIN_ADAPTERS": "true"}
    with start_backend(tmp_path_factory.mktemp("backend"), env) as process:
        process.wait_until_ready()
        yield process


@pytest.fixture
def start(label_studio, backend, editor):
    """Make a connected project of some images, and open the first."""

    def start(config, *images):
        project = label_studio.create_project(config=config)
        tasks = label_studio.upload(project, *images)
        label_studio.connect(project, backend.url)
        editor.open(project, tasks[0])
        return project, tasks

    return start


@pytest.fixture
def episode(backend):
    """Wait for a project's one episode."""
    with closing(Database.in_folder(backend.log.parent / "home")) as database:

        def episode(project):
            memory = Memory(database, f"project-{project}")
            (key,) = eventually(memory.origins)
            return memory.episode(key)

        yield episode


@pytest.fixture
def learned(episode):
    return lambda project: episode(project).corrections


def boxes(*corners, shape=SHAPE):
    return Mask.union(shape, (Mask.from_box(shape, xyxy) for xyxy in corners))


def centre(xyxy):
    return (xyxy[0] + xyxy[2]) / 2 / SHAPE[1], (xyxy[1] + xyxy[3]) / 2 / SHAPE[0]


def assert_drawn(editor, wanted):
    def drawn():
        if Mask.from_dense(editor.painted()).resized(wanted.shape).iou(wanted) > 0.9:
            return True
        editor.wait_for_image()  # on a busy machine the layout can settle after the image was fitted to it
        return False

    eventually(drawn, 30)


@pytest.mark.parametrize("form", [combined, old, new])
@pytest.mark.parametrize("control", CONTROLS)
def test_each_control_shows_regions_and_learns_from_a_deletion(start, editor, learned, label_studio, control, form):
    project, _ = start(form(control), SCENE)
    assert editor.labels() == ["car", "person", "person"]
    assert_drawn(editor, boxes(WALKER, POSTER, CAR))

    editor.delete(2)
    editor.submit()
    (correction,) = learned(project)
    assert (correction.kind, correction.label) == (CorrectionKind.FALSE, "person")
    assert correction.mask.iou(boxes(POSTER)) > 0.9

    (later,) = label_studio.upload(project, draw((PINK, WALKER), (RED, POSTER), shape=SHAPE))
    editor.open(project, later)
    assert editor.labels() == ["person"]
    assert_drawn(editor, boxes(POSTER))
    editor.regions.first.click()
    expect(editor.page.get_by_text("Memory left out 1 person region").first).to_be_visible()
    assert [region.note for region in decode(editor.submit()["result"], parse_config(form(control)), SHAPE)] == [""]


@pytest.mark.parametrize("control", ["brush", "bitmask"])
def test_an_erased_part_is_learned_with_the_annotators_note(start, editor, learned, control):
    project, _ = start(template(LABELS, control), draw((RED, WALKER), shape=SHAPE))
    editor.regions.first.click()
    editor.page.get_by_placeholder("Why did you change").fill("not the hat")
    editor.page.get_by_placeholder("Why did you change").press("Shift+Enter")
    editor.tool("eraser")
    editor.drag((0.1, 0.2), *((x, y / 200) for y in range(28, 60, 2) for x in (0.04, 0.31)))
    editor.submit()

    erased = max(learned(project), key=lambda correction: correction.mask.area)
    assert (erased.kind, erased.note) == (CorrectionKind.PART_ERASED, "not the hat")
    assert erased.mask.iou(boxes((20, 30, 90, 60))) > 0.7


def test_a_relabelled_region_is_learned(start, editor, learned):
    project, _ = start(combined("brush"), draw((RED, WALKER), shape=SHAPE))
    editor.regions.first.click()
    editor.choose("car")
    editor.submit()
    assert [(c.kind, c.previous_label, c.label) for c in learned(project)] == [
        (CorrectionKind.RELABELLED, "person", "car")
    ]


def accepted(editor, config):
    """Accept the suggestion, submit, and return the one region."""
    editor.accept()
    (region,) = decode(editor.submit()["result"], parse_config(config), SHAPE)
    return region


@pytest.mark.parametrize(
    ("config", "row"), [(new("brush"), None), (old("brush"), 0), (SAM, 1)], ids=["template", "old", "sam-example"]
)
def test_clicks_add_to_a_suggestion_and_an_alt_click_takes_away(start, editor, learned, config, row):
    project, _ = start(config, draw((GREEN, WALKER), (GREEN, POSTER), (GREEN, CAR), shape=SHAPE))
    editor.smart_tool("key-point-tool")
    for position, alt in ((centre(WALKER), False), (centre(POSTER), False), (centre(CAR), False), ((0.1, 0.6), True)):
        if row is not None:
            editor.choose("car", row)  # KeyPointLabels lets go of its label after each point
        with editor.prompting():
            editor.click(position, alt)
    editor.page.wait_for_function("!Htx.awaitingSuggestions")
    if row is None:
        editor.choose("car")

    region = accepted(editor, config)
    assert region.label == "car"
    assert region.mask.iou(boxes(POSTER, CAR)) > 0.9
    assert {(c.kind, c.label) for c in learned(project)} == {(CorrectionKind.MISSED, "car")}


def test_a_click_follows_what_earlier_corrections_taught(start, editor, label_studio, backend):
    trailer, config = (215, 80, 285, 110), template(["car"])
    images = [draw((GREEN, CART), (PINK, trailer), shape=SHAPE, seed=seed) for seed in range(4)]
    project, tasks = start(config, *images)

    def clicked_car():
        editor.open(project, tasks[0])
        while editor.regions.count():
            editor.delete(0)
        editor.smart_tool("key-point-tool")
        with editor.prompting():
            editor.click(centre(CART))
        editor.accept()
        return Mask.from_dense(editor.painted()).resized(SHAPE)

    assert clicked_car().iou(boxes(CART)) > 0.85
    corrected = encode(Prediction(SHAPE, (Region("car", boxes(CART, trailer)),)), parse_config(config), "drawn").result
    for task in tasks[1:]:
        label_studio.annotate(task, corrected)
    with closing(Database.in_folder(backend.log.parent / "home")) as database:
        eventually(lambda: Memory(database, f"project-{project}").snapshot().adapters_id)
    assert clicked_car().iou(boxes(CART, trailer)) > 0.85


def test_clicks_repair_a_predicted_mask_and_refine_a_box(start, editor, episode):
    bag, load = (60, 60, 90, 100), (255, 20, 285, 80)
    project, _ = start(new("brush"), draw((RED, WALKER), (YELLOW, bag), (GREEN, CART), (YELLOW, load), shape=SHAPE))
    editor.regions.first.click()
    editor.tool("eraser")
    editor.drag((0.1, 0.65), (0.24, 0.65))
    editor.smart_tool("key-point-tool")
    with editor.prompting():  # no draft has the stroke yet
        editor.click(centre(bag), alt=True, ctrl=True)
    editor.accept()

    editor.smart_tool("rectangle-tool")
    with editor.prompting():
        editor.drag((0.62, 0.05), (0.95, 0.5))
    editor.smart_tool("key-point-tool")
    with editor.prompting():
        editor.click(centre(load), alt=True, ctrl=True)
        editor.save_draft()
    editor.page.wait_for_function("!Htx.awaitingSuggestions")
    editor.accept()

    regions = decode(editor.submit()["result"], parse_config(new("brush")), SHAPE)
    learned = episode(project)
    walker, cart = (next(r for r in regions if r.mask.overlap(boxes(xyxy))) for xyxy in (WALKER, CART))
    served = next(r for r in learned.served.regions if r.id == walker.id)
    assert served.mask.overlap(boxes(bag)) == boxes(bag).area
    assert walker.mask.overlap(boxes(bag)) < 0.05 * boxes(bag).area
    assert walker.mask.overlap(boxes((40, 129, 70, 131))) == 0, "the stroke was undone"
    assert walker.mask.iou(boxes(WALKER) - boxes(bag)) > 0.9
    assert cart.mask.iou(boxes(CART) - boxes(load)) > 0.9
    assert any(c.kind is CorrectionKind.PART_ERASED and c.mask.iou(boxes(bag)) > 0.9 for c in learned.corrections)


@pytest.mark.parametrize(
    ("config", "row"),
    [(SAM, 2), *((old(control), 0) for control in CONTROLS[1:]), (new("rectangle"), 0)],
    ids=["sam-example", *(f"old-{control}" for control in CONTROLS[1:]), "rectangle"],
)
def test_a_box_gives_the_object_inside(start, editor, config, row):
    start(config, draw((GREEN, POSTER), shape=SHAPE))
    editor.choose("car", row)
    editor.smart_tool("rectangle-tool")
    editor.choose("car", row)
    with editor.prompting():
        editor.drag((0.3, 0.1), (0.7, 0.8))

    region = accepted(editor, config)
    assert region.label == "car"
    assert region.mask.iou(boxes(POSTER)) > 0.9


@pytest.mark.parametrize(
    ("control", "formats"),
    [
        ("brush", {"BRUSH_TO_COCO", "BRUSH_TO_NUMPY", "BRUSH_TO_PNG"}),
        ("bitmask", set()),
        ("polygon", {"COCO", "YOLO", "YOLO_OBB"}),
        ("rectangle", {"COCO", "YOLO", "YOLO_OBB", "VOC"}),
    ],
)
def test_a_template_exports_whole_in_every_format_that_is_offered(start, editor, label_studio, control, formats):
    """One task has predictions and a note. The other has only a report, and gets a region from a smart tool."""
    config = template([*LABELS, "gasket"], control)
    project, tasks = start(config, SCENE, draw((GREEN, CART), shape=SHAPE))
    editor.regions.first.click()
    editor.page.get_by_placeholder("Why did you change").fill("looks right")
    editor.page.get_by_placeholder("Why did you change").press("Shift+Enter")
    editor.submit()

    editor.open(project, tasks[1])
    editor.smart_tool("key-point-tool" if control == "rectangle" else "rectangle-tool")
    with editor.prompting():
        editor.click(centre(CART)) if control == "rectangle" else editor.drag((0.62, 0.05), (0.95, 0.5))
    editor.choose("gasket")
    region = accepted(editor, config)
    assert (region.label, region.mask.iou(boxes(CART)) > 0.9) == ("gasket", True)

    names = exports.offered(label_studio, project)
    wanted = [("car", CAR), ("gasket", CART), ("person", WALKER), ("person", POSTER)]
    for name in sorted(names):
        found = exports.exported(label_studio, project, name, SHAPE)
        assert found == [(label, pytest.approx(xyxy, abs=3)) for label, xyxy in wanted], name
    assert {name.removesuffix("_WITH_IMAGES") for name in names} == formats


@pytest.mark.parametrize("control", CONTROLS)
def test_on_a_laptop_the_report_is_in_sight_and_a_click_selects(start, editor, control):
    editor.page.set_viewport_size({"width": 1280, "height": 800})
    start(template([*LABELS, "gasket"], control), draw((RED, (20, 30, 90, 150)), shape=(320, 200)))
    editor.click((0.3, 0.3))
    assert editor.labels() == ["person"]
    bar = editor.page.get_by_test_id("bottombar-submit-button").bounding_box()
    report = editor.page.get_by_text("Not learned yet: gasket. Draw the first few")
    for part in (report, editor.page.get_by_placeholder("Why did you change")):  # the second shows once selected
        box = part.bounding_box()
        assert box["y"] + box["height"] < bar["y"]
    editor.page.keyboard.press("Backspace")
    expect(editor.regions).to_have_count(0)
    assert editor.submit()["result"] == []


@pytest.mark.parametrize("control", CONTROLS[:2])
def test_choosing_a_label_takes_up_the_brush(start, editor, control):
    start(new(control), draw(shape=SHAPE))
    editor.choose("car")
    editor.drag((0.2, 0.5), (0.5, 0.5))
    (region,) = decode(editor.submit()["result"], parse_config(new(control)), SHAPE)
    assert (region.label, centre(region.mask.xyxy)) == ("car", pytest.approx((0.35, 0.5), abs=0.01))


def test_masks_lie_on_the_object_in_all_eight_exif_orientations(start, editor):
    photos, wanted = [], []
    for orientation in range(1, 9):
        exif, photo = Image.Exif(), io.BytesIO()
        exif[ExifTags.Base.Orientation] = orientation
        Image.open(io.BytesIO(draw((RED, WALKER), shape=SHAPE))).save(photo, "JPEG", exif=exif, quality=95)
        photos.append(photo.getvalue())
        wanted.append(ImageOps.exif_transpose(Image.open(photo)).size)
    project, tasks = start(template(LABELS), *photos)
    for task, size in zip(tasks, wanted, strict=True):
        editor.open(project, task)
        assert editor.labels() == ["person"]
        seen = editor.pixels(regions=False).astype(int)  # the browser says where the object is
        assert (seen.shape[1] > seen.shape[0]) == (size[0] > size[1])
        assert_drawn(editor, Mask.from_dense(np.abs(seen - RED).max(axis=2) < 40))


def test_a_crowd_stays_within_the_limit_and_what_is_not_shown_is_no_absence(start, editor, episode, label_studio):
    crowd = [(x, y, x + 24, y + 24) for x in range(8, 260, 32) for y in range(8, 190, 36)][:30]
    config = template(LABELS)
    project, tasks = start(config, draw(*((RED, xyxy) for xyxy in crowd), (BLUE, (20, 20, 52, 52)), shape=SHAPE))
    expect(editor.page.get_by_text("Found but not shown: 7 person regions")).to_be_visible()
    *_, stored = label_studio.client.task(project, tasks[0]).predictions
    assert_drawn(editor, Mask.union(SHAPE, (r.mask for r in decode(stored.result, parse_config(config), SHAPE))))

    regions = decode(editor.submit()["result"], parse_config(config), SHAPE)
    shown = Mask.union(SHAPE, (region.mask for region in regions))
    assert [len(region.mask.pieces()) for region in regions] == [1] * MAX_PAINTED
    assert sum(region.mask.area for region in regions) == shown.area
    learned = episode(project)
    assert learned.corrections == ()
    assert Mask.union(SHAPE, [shown, *(r.mask for r in learned.ignored)]).iou(boxes(*crowd, (20, 20, 52, 52))) > 0.9
