"""`export`, on real Label Studio, from projects whose own exports are empty."""

import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from insightseg.label_studio.config import Tool
from insightseg.label_studio.shapes import draw as draw_with
from insightseg.service.projects import Projects
from insightseg.service.schema import migrate
from insightseg_core.data.masks import Mask
from tests.files.label_sets import read
from tests.files.support import WANTED, coco, scene, stored, write
from tests.support.fakes import SHAPE
from tests.support.label_studio import data_url, label_studio  # noqa: F401

FIRST_TEMPLATE = """<View>
  <Labels name="label" toName="image"><Label value="Person"/><Label value="Car" alias="c"/></Labels>
  <Image name="image" value="$image"/>
  <{tag} name="{tool}" toName="image" smart="false"/>
  <KeyPoint name="click" toName="image" smartOnly="true"/>
  <Rectangle name="box" toName="image" smartOnly="true"/>
  <TextArea name="why" toName="image" perRegion="true"/>
</View>"""
PAIRED = """<View><Image name="image" value="$image"/>
  <{tag}Labels name="{tool}" toName="image"><Label value="Person"/><Label value="Car" alias="c"/></{tag}Labels>
</View>"""
CAR, DRIVER = (60, 10, 120, 80), (70, 20, 90, 40)
EXPORT = ("--out", "done.json", "--images", "images", "--masks", "masks", "--instances", "instances", "--yolo", "yolo")


def drawn(label, box, tool="polygon", *, control=None, paired=False):
    """A region as the editor saves it."""
    ((value, _),) = draw_with(Mask.from_box(SHAPE, box), Tool(tool))
    entry = {"id": f"{label}{box}", "to_name": "image", "original_width": SHAPE[1], "original_height": SHAPE[0]}
    shape = {**entry, "from_name": control or tool, "type": tool, "value": value}
    if paired:
        return [{**shape, "type": f"{tool}labels", "value": {**value, f"{tool}labels": [label]}}]
    named = {**entry, "from_name": "label", "type": "labels", "value": {**value, "labels": [label]}}
    return [shape, named] if label else [shape]


@pytest.fixture
def studio(label_studio, run, monkeypatch):  # noqa: F811
    for name, value in label_studio.env.items():
        monkeypatch.setenv(name, value)
    return label_studio


def old_project(studio):
    return studio.create_project(config=FIRST_TEMPLATE.format(tag="Polygon", tool="polygon"))


def exported():
    """Each image's regions, as pycocotools reads them."""
    done = COCO("done.json")
    return {
        image["file_name"]: [
            (done.cats[a["category_id"]]["name"], Mask.from_dense(done.annToMask(a))) for a in done.imgToAnns[key]
        ]
        for key, image in done.imgs.items()
    }


def boxes():
    return {name: [(label, mask.xyxy) for label, mask in regions] for name, regions in exported().items()}


def learned():
    with stored() as memory:
        return {origin.task: memory.episode(key) for key, origin in memory.origins().items()}


def yolo_side(name):
    """Each listed image's label file, by the rule of Ultralytics' `img2label_paths`."""
    listing = Path("yolo", yaml.safe_load(Path("yolo/data.yaml").read_text())[name])
    images = [f"{listing.parent}{line.removeprefix('.')}" for line in listing.read_text().splitlines()]
    assert all(cv2.imread(image).shape[:2] == SHAPE for image in images)
    return {
        Path(i).name: Path("/labels/".join(i.rsplit("/images/", 1))).with_suffix(".txt").read_text() for i in images
    }


@pytest.mark.parametrize("config", [FIRST_TEMPLATE, PAIRED], ids=["first template", "paired"])
@pytest.mark.parametrize("tool", ["brush", "bitmask", "polygon", "rectangle"])
def test_finished_labels_come_out_and_go_in_again(run, studio, tool, config):
    project = studio.create_project(config=config.format(tag=tool.title(), tool=tool))
    full, empty, skipped, _ = (
        studio.upload(project, write(f"originals/my {seed}.png", scene(seed)).read_bytes(), name=f"my {seed}.png")[0]
        for seed in range(4)
    )
    regions = [("Person", WANTED), ("c", CAR), ("Person", DRIVER)]
    result = [entry for region in regions for entry in drawn(*region, tool, paired=config is PAIRED)]
    studio.annotate(full, result)
    studio.annotate(empty, [])
    studio.annotate(skipped, result, was_cancelled=True)

    assert "Exported 2 images with 3 regions" in run("export", "--project", project, *EXPORT).out

    masks = [
        (label, Mask.from_box(SHAPE, box)) for label, box in (("Person", DRIVER), ("Person", WANTED), ("Car", CAR))
    ]
    assert exported() == {"my_0.png": masks, "my_1.png": []}
    assert Path("images/my_0.png").read_bytes() == scene(0)
    probes = [30, 30, 70, 90], [80, 20, 110, 5]  # the driver, the other person, the car, the ground
    assert np.asarray(Image.open("masks/my_0.png"))[probes].tolist() == [1, 1, 2, 0]
    assert np.asarray(Image.open("instances/my_0.png"))[probes].tolist() == [1, 2, 3, 0]
    train, val = yolo_side("train"), yolo_side("val")
    lines = {name: [line[0] for line in text.splitlines()] for name, text in (train | val).items()}
    assert (len(train), len(val), lines) == (1, 1, {"my_0.png": ["0", "0", "1"], "my_1.png": []})

    assert "2 new" in run("learn", "images", "done.json").out
    again = learned()
    assert [(r.label, r.mask) for r in again["my_0.png"].submitted] == masks
    assert {r.box_only for r in again["my_0.png"].submitted} == {tool == "rectangle"}
    assert again["my_1.png"].submitted == ()
    assert "2 already known" in run("learn", "originals", "done.json").out

    driver, person, (_, car) = masks  # a PNG has one region on each pixel
    flat = [driver, person, ("Car", car - driver[1])]
    for images, labels, expected in (
        ("images", "masks", flat),
        ("images", "instances", flat),
        ("images", "yolo", masks),
        ("yolo/images", "yolo/data.yaml", masks),
    ):
        regions = read(images, labels).regions
        assert ({*regions["my_0.png"]}, regions["my_1.png"]) == ({*expected}, [])


def test_predictions_accepted_in_bulk_are_exported_but_teach_nothing(run, studio):
    project = old_project(studio)
    tasks = bulk, corrected, skipped = [studio.upload(project, scene(n), name=f"{n}.png")[0] for n in range(3)]
    for task in tasks:
        for box in (CAR, DRIVER):
            studio.client.create_prediction(task, {"result": drawn("Person", box), "model_version": "v"})
    studio.annotate(corrected, drawn("Person", WANTED))
    studio.annotate(skipped, [], was_cancelled=True)
    action = {"id": "predictions_to_annotations", "project": project}
    studio.call("POST", "/api/dm/actions", params=action, json={"selectedItems": {"all": True, "excluded": []}})
    assert len(studio.client.task(project, bulk).annotations) == 2

    assert "2 images, 1 of them accepted in bulk" in run("export", "--project", project, *EXPORT).out
    assert boxes() == {"0.png": [("Person", DRIVER)], "1.png": [("Person", WANTED)]}
    assert "left out 1 image whose predictions" in run("learn", "images", "done.json").err
    assert list(learned()) == ["1.png"]


def test_a_former_label_comes_out_and_a_prompt_does_not(run, studio):
    project = old_project(studio)
    (task,) = studio.upload(project, scene(0))
    prompt = drawn("Person", WANTED, "rectangle", control="box")
    studio.annotate(task, [*drawn("Walker", DRIVER), *prompt, *drawn("", CAR)])
    warnings = run("export", "--project", project, *EXPORT).err
    assert boxes() == {"image.png": [("Walker", DRIVER)]}
    assert ("also use Walker" in warnings, "left out 2 marks" in warnings) == (True, True)
    run("learn", "images", "done.json")
    (ignored,) = learned()["image.png"].ignored
    assert (ignored.label, ignored.mask) == ("Walker", Mask.from_box(SHAPE, WANTED) | Mask.from_box(SHAPE, CAR))


def test_a_label_that_the_memory_renamed_is_one_category(run, studio):
    project = old_project(studio)
    for seed, label in enumerate(("Walker", "Person")):
        studio.annotate(studio.upload(project, scene(seed), name=f"{seed}.png")[0], drawn(label, WANTED))
    write("old/0.png", scene(0))
    run("learn", "old", write("old.json", coco(["0.png"], label="Walker")))
    run("insights", "rename-label", "Walker", "Person")
    with stored() as memory:
        Projects(migrate(memory.database), "", 0).create(studio.client.project(project).uid, "", None, memory.name)
    assert "also use" not in run("export", "--project", project, *EXPORT).err
    assert boxes() == {"0.png": [("Person", WANTED)], "1.png": [("Person", WANTED)]}
    assert [category["name"] for category in COCO("done.json").cats.values()] == ["Person", "Car"]


def test_each_of_a_tasks_images_keeps_its_regions(run, studio):
    second = '<Image name="after" value="$after"/><PolygonLabels name="more" toName="after"><Label value="Car"/>'
    config = PAIRED.format(tag="Polygon", tool="polygon").replace("</View>", f"{second}</PolygonLabels></View>")
    project = studio.create_project(config=config)
    (task,) = studio.import_tasks(project, [{"image": data_url(scene(0)), "after": data_url(scene(1))}])
    (car,) = drawn("Car", CAR, control="more", paired=True)
    studio.annotate(task, [*drawn("Person", WANTED, paired=True), {**car, "to_name": "after"}])
    run("export", "--project", project, *EXPORT)
    assert boxes() == {f"task{task}.png": [("Person", WANTED)], f"task{task}-after.png": [("Car", CAR)]}
    assert Path(f"images/task{task}-after.png").read_bytes() == scene(1)


def test_every_image_gets_a_name_of_its_own_and_a_lost_one_costs_only_itself(run, studio):
    project, gif = old_project(studio), io.BytesIO()
    Image.open(io.BytesIO(scene(2))).save(gif, "GIF")
    write(studio.files / f"set{project}/images/b.png", scene(3))
    storage = {"project": project, "path": str(studio.files / f"set{project}")}
    studio.call("POST", "/api/storages/localfiles/", json=storage)
    uploads = {"a.png": scene(0), "a.jpg": scene(1), "c.gif": gif.getvalue()}
    tasks = [studio.upload(project, content, name=name)[0] for name, content in uploads.items()]
    local = [{"image": f"/data/local-files/?d=set{project}/images/{name}"} for name in ("b.png", "gone.png")]
    tasks += studio.import_tasks(project, local)
    for task in tasks:
        studio.annotate(task, drawn("Person", WANTED))
    assert (
        f"task {tasks[-1]}: Label Studio answered HTTP 404" in run("export", "--project", project, *EXPORT, code=1).err
    )
    assert list(boxes()) == [f"a-task{tasks[0]}.png", f"a-task{tasks[1]}.jpg", "c.gif", f"set{project}/images/b.png"]
    listed = yolo_side("train") | yolo_side("val")
    assert (len(listed), "c.png" in listed, all(listed.values())) == (4, True, True)
    assert [list(read("images", labels).regions) for labels in ("masks", "instances", "yolo")] == [sorted(boxes())] * 3


def test_an_export_replaces_only_its_own_untouched_files(run, studio):
    project, other = old_project(studio), old_project(studio)
    export = ("export", "--project", project, *EXPORT)
    assert "has no finished task" in run(*export, code=1).err
    tasks = [studio.upload(project, scene(seed), name=f"{seed}.png")[0] for seed in range(2)]
    first, second = (studio.annotate(task, drawn("Person", WANTED))["id"] for task in tasks)
    run(*export)
    studio.call("PATCH", f"/api/annotations/{first}/", json={"result": drawn("c", CAR)})
    studio.call("DELETE", f"/api/annotations/{second}/")
    run(*export)
    assert (boxes(), Path("masks/1.png").exists()) == ({"0.png": [("Car", CAR)]}, False)
    assert list(read("images", "yolo/labels").regions) == ["0.png"]
    assert list(yolo_side("train") | yolo_side("val")) == ["0.png"]

    done = json.loads(Path("done.json").read_text())
    for command in (("label", "images", "--labels", "Car"), ("export", "--project", other)):
        assert "done.json would be replaced" in run(*command, "--out", "done.json", code=1).err
    write("yolo/labels/0.txt", b"corrected")
    assert "0.txt would be replaced" in run(*export, code=1).err
    assert (json.loads(Path("done.json").read_text()), Path("yolo/labels/0.txt").read_text()) == (done, "corrected")
