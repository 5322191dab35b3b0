"""`label` replaces its own untouched outputs, and nothing else."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from insightseg_core.pipeline import Engine
from tests.files.support import coco, counts_in, scene, scenes, teach_set, write

FOLDERS = ("--masks", "masks", "--yolo", "yolo", "--overlays", "seen")
LABEL = ("label", "new", "--labels", "Person", "--out", "out.json", "--label-studio", "tasks.json", *FOLDERS)


def files():
    visible = (path for path in Path().rglob("*.*") if path.parts[0] != "home" and not path.name.startswith("."))
    return {path: path.read_bytes() for path in visible if path.suffix != ".bak"}


def replace_once(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new, 1))


def paint(path):
    with Image.open(path) as mask:
        mask.putpixel((0, 0), 1)
        mask.save(path)


def drop_the_first_region(path):
    lines = Path(path).read_text().splitlines(keepends=True)
    Path(path).write_text("".join(line for line in lines if not line.startswith('{"id": 1, "image_id"')))


CORRECTIONS = [
    ("masks/1.png", paint),
    ("yolo/1.txt", lambda path: write(path, b"")),
    ("yolo/names.yaml", lambda path: replace_once(path, "Person", "Pedestrian")),
    ("out.json", drop_the_first_region),
    ("out.json", lambda path: write(path, Path(path).read_text().encode("utf-16"))),
    ("tasks.json", lambda path: replace_once(path, '"predictions"', '"annotations"')),
]


@pytest.fixture(params=["this version", "0.1.0"])
def earlier_run(request, run):
    scenes("new", 2)
    if request.param == "0.1.0":
        shutil.copytree(Path(__file__).parent / "cases/output-of-0.1.0", ".", dirs_exist_ok=True)
    else:
        run(*LABEL)


@pytest.mark.parametrize(("path", "correct"), CORRECTIONS)
def test_a_corrected_output_is_never_replaced(run, earlier_run, predicted, path, correct):
    correct(path)
    before = files()
    for _ in range(2):
        assert f"{path} would be replaced" in run(*LABEL, code=1).err
    assert (files(), predicted) == (before, [])


def test_untouched_outputs_are_replaced_with_newer_results(run, earlier_run):
    run("learn", *teach_set())
    for _ in range(2):
        run(*LABEL, "--labels", "Car,Person")
        assert counts_in("out.json") == {"0.png": 1, "1.png": 1}
        assert [line[0] for line in Path("yolo/1.txt").read_text().splitlines()] == ["1"]
        assert np.asarray(Image.open("masks/1.png"))[30, [20, 80]].tolist() == [2, 0]


def test_one_changed_value_is_never_lost(run, earlier_run, request):
    replace_once("out.json", '"iscrowd": 0', '"iscrowd": 1')
    edited, old = Path("out.json").read_text(), "0.1.0" in request.node.name
    run(*LABEL[:6], code=0 if old else 1)
    assert Path("out.json.1.bak" if old else "out.json").read_text() == edited


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("out.json", json.dumps(coco(["0.png"])).encode("utf-16")),
        ("out.json", b'{"shapes": [{"label": "Person"}]}'),
        ("tasks.json", json.dumps(coco(["0.png"])).encode()),
        ("tasks.label_config.xml", b"<annotations/>"),
        ("yolo/0.txt", b"0 0.1 0.1 0.2 0.2 0.1 0.2"),
        ("yolo/0.txt", b""),
        ("masks/labels.json", b'{"1": "Car"}'),
        ("seen/0.jpg", b"a photo"),
    ],
    ids=range(8),
)
def test_a_file_from_elsewhere_is_never_replaced(run, predicted, path, content):
    scenes("new", 1)
    write(path, content)
    assert f"{path} would be replaced" in run(*LABEL, code=1).err
    assert (Path(path).read_bytes(), predicted) == (content, [])


def test_a_report_never_replaces_labels(run):
    content = write("finished.json", json.dumps(coco(["0.png"])).encode("utf-16")).read_bytes()
    evaluate = ("evaluate", *teach_set(2), "--shuffles", 1)
    assert "would overwrite finished.json" in run(*evaluate, "--out", "finished.html", code=1).err
    assert Path("finished.json").read_bytes() == content
    for _ in range(2):
        run(*evaluate)


def test_a_correction_made_during_the_run_is_kept(run, monkeypatch):
    scenes("new", 1)
    run(*LABEL)
    predict = Engine.predict
    monkeypatch.setattr(Engine, "predict", lambda *given: write("yolo/0.txt", b"mine") and predict(*given))
    assert "0.txt would be replaced" in run(*LABEL, code=1).err
    assert Path("yolo/0.txt").read_text() == "mine"


def test_other_labels_never_change_the_meaning_of_files_that_stay(run):
    scenes("new", 2)
    run(*LABEL)
    before = files()
    error = run("label", "new/0.png", "--labels", "Car,Person", "--out", "one.json", *FOLDERS, code=1).err
    assert ("1.png is numbered by other labels" in error, files()) == (True, before)


def test_yolo_is_refused_where_two_images_would_share_their_labels(run, predicted):
    for seed, name in enumerate(("a.jpg", "a.png", "a.jpg.png")):
        write(f"new/{name}", scene(seed))
    assert "YOLO would give a.jpg and a.png the same labels" in run(*LABEL, code=1).err
    assert (predicted, Path("masks").exists()) == ([], False)
    run(*LABEL[:6], "--masks", "masks")
    assert {path.name for path in Path("masks").glob("*.png")} == {"a.jpg.png", "a.png.png", "a.jpg.png.png"}
    Path("new/a.png").unlink()
    run(*LABEL[:6], "--yolo", "yolo")
    assert {path.name for path in Path("yolo").glob("*.txt")} == {"a.txt", "a.jpg.txt"}
