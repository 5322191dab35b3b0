"""The path of docs/finishing.md, on real Label Studio."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools.coco import COCO

from insightseg.launcher.loading import read_finished
from insightseg.launcher.workspace import Workspace
from tests.files.label_sets import painted, save
from tests.files.support import run, write  # noqa: F401
from tests.server.messages import ELSEWHERE, UNWANTED, boxes, only
from tests.support.fakes import BLUE, PINK, RED, draw
from tests.support.label_studio import eventually

WITH_MASKS, CHECKED, UNSEEN = range(4), range(4, 10), range(10, 13)
MISLABELLED, CORRECTED = 0, CHECKED[-1]
CAR = (4, 72, 44, 92)


def person(number):
    """No two images have the same mask."""
    return 16, 16, 36 + number, 64


def true_mask(number):
    return painted({person(number): 1, CAR: 2})


def test_from_png_masks_to_a_finished_data_set(label_studio, settings, start, run):  # noqa: F811
    settings(**label_studio.env)
    studio, backend, numbers = label_studio.client, start(), [*WITH_MASKS, *CHECKED, *UNSEEN]
    for number in numbers:
        passer_by = [(PINK, UNWANTED)] * (number == CORRECTED)
        write(f"photos/{number:02}.png", draw((RED, person(number)), (BLUE, CAR), *passer_by, seed=number))
    for number in WITH_MASKS:
        save(f"masks/{number:02}.png", true_mask(number) + painted({ELSEWHERE: 2 * (number == MISLABELLED)}))

    finished, workspace = read_finished(Path("photos"), Path("masks"), "person,car", complete=False), Workspace(Path())
    plan = workspace.plan(Path("photos"), [], finished.dataset.labels)
    imported = workspace.open(studio, plan, None, finished.tool)
    workspace.import_images(studio, imported, plan.files)
    workspace.load_annotations(studio, imported, finished)
    label_studio.connect(project := imported.id, backend.url)
    ids = sorted(studio.task_ids(project))

    eventually(lambda: len(backend.memory(project).origins()) == len(WITH_MASKS))
    backend.rest()
    assert "4 already labelled" in run("prelabel", "--project", project).out
    for number, task in zip(CHECKED, studio.tasks(project, ids=[ids[number] for number in CHECKED]), strict=True):
        served = task.predictions[-1].result
        assert boxes(served) == sorted([person(number), CAR, *[UNWANTED] * (number == CORRECTED)])
        label_studio.annotate(task.id, only(served, person(number), CAR))
    backend.rest()

    worst = json.loads(run("audit", "--project", project, "--json").out)[0]
    assert (worst["task_id"], worst["kind"], worst["label"]) == (ids[MISLABELLED], "stray region", "car")
    (loaded,) = studio.task(project, worst["task_id"]).annotations
    mended = [entry for entry in loaded.result if entry["id"] != worst["annotation_id"]]
    label_studio.call("PATCH", f"/api/annotations/{loaded.id}/", json={"result": mended, "lead_time": 2})
    backend.rest()

    run("prelabel", "--project", project)
    assert "checked 6 predictions here, of which 1" in run("accept", "--project", project, "--max-error", "5%").out
    said = run("accept", "--project", project, "--max-error", "60%", "--leave", "0.1%").out
    assert "2 accepted, 1 left for people" in said
    (left,) = studio.task_ids(project, unlabelled=True)
    label_studio.annotate(left, studio.task(project, left).predictions[-1].result)

    exported = run("export", "--project", project, "--out", "done.json", "--masks", "out")
    assert "13 images, 2 of them accepted in bulk" in exported.out
    assert "out cannot mark what was accepted in bulk" in exported.err
    coco = COCO("done.json")
    assert [category["name"] for category in coco.loadCats([1, 2])] == ["person", "car"]
    for number, image in zip(numbers, coco.imgs.values(), strict=True):
        assert (image["file_name"], image["task_id"]) == (f"{number:02}.png", ids[number])
        assert image["reviewed"] == (number not in UNSEEN or ids[number] == left)
        regions = [it["category_id"] * coco.annToMask(it) for it in coco.imgToAnns[image["id"]]]
        assert len(regions) == 2 and np.array_equal(sum(regions), true_mask(number))
        assert np.array_equal(Image.open(f"out/{image['file_name']}"), true_mask(number))
