import json
import os
import subprocess
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image

from insightseg.batch.journal import open_journal
from insightseg.batch.running import ahead
from insightseg.label_studio.annotations import decode
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.templates import template
from insightseg_core.data.masks import Mask
from insightseg_core.errors import ModelError
from insightseg_core.memory.steering import Steering
from insightseg_core.pipeline import Engine
from tests.files.support import (
    FAKE_CLI,
    UNWANTED,
    WANTED,
    counts_in,
    regions_in,
    scene,
    scenes,
    stored,
    teach_set,
    write,
)
from tests.support.fakes import BLUE, RED, SHAPE, draw
from tests.vlm.loopback import Ending, Http

LABEL = ("label", "new", "--labels", "Person", "--out", "out.json")
VLM = ("--vlm", "openai:qwen3-vl")


def test_an_imported_memory_is_derived_before_the_first_image(run):
    scenes("new", 1, start=100)
    run("learn", *teach_set(), "--memory", "team")
    run("insights", "export", "team.zip", "--memory", "team")
    run("insights", "import", "team.zip", "--memory", "copy")
    run(*LABEL, "--memory", "copy")
    assert counts_in("out.json") == {"100.png": 1}


def test_a_learned_mistake_is_gone_and_the_output_says_why(run):
    scenes("new", 1, start=100)
    run(*LABEL)
    assert counts_in("out.json") == {"100.png": 2}

    run("learn", *teach_set(), "--memory", "team")
    assert "1 region, 1 suppressed." in run(*LABEL, "--memory", "team").out
    (kept,) = regions_in("out.json")["100.png"]
    assert kept.mask.iou(Mask.from_box(SHAPE, WANTED)) > 0.9
    output = json.loads(Path("out.json").read_text())
    (suppressed,) = output["images"][0]["suppressed"]
    with stored("team") as memory:
        sentences = {insight.id: insight.sentence for insight in memory.snapshot().insights}
    assert suppressed["bbox"] == [70, 20, 30, 50]
    assert suppressed["insights"]
    assert {"id": suppressed["insights"][0], "text": sentences[suppressed["insights"][0]]} in output["insights"]
    assert 0 <= output["images"][0]["score"] <= 1

    run(*LABEL)
    assert counts_in("out.json") == {"100.png": 2}


def test_a_misspelt_memory_or_label_is_pointed_out(run):
    run("learn", *teach_set(1))
    scenes("new", 1)
    assert "warning" not in run(*LABEL).err
    assert "the memory defualt is empty" in run(*LABEL, "--memory", "defualt").err
    assert "knows none of these labels, only Person" in run(*LABEL, "--labels", "Car").err


def test_one_file(run):
    scenes("new", 2)
    run("label", "new/1.png", "--labels", " Person, Car,", "--out", "deep/er/out.json")
    assert counts_in("deep/er/out.json") == {"1.png": 2}


def test_bad_files_are_named_and_the_rest_is_written(run, predicted):
    names = scenes("new", 3)
    write("new/cut.png", scene(9)[:150])
    write("new/text.jpg", b"not a picture")
    write("new/empty.png", b"")
    write("new/phone.HEIC", b"....ftypheic")
    Path("new/gone.png").symlink_to("nowhere.png")
    result = run(*LABEL, code=1)
    for line in ("cut.png is a damaged image", "text.jpg is not an image", "empty.png is not", "gone.png: No such"):
        assert line in result.err
    assert "3 of 8 images" in result.out
    assert list(counts_in("out.json")) == names

    assert "phone.HEIC is not an image in a supported format" in result.err

    Path("new/phone.HEIC").unlink()
    for index, name in enumerate(("cut.png", "text.jpg", "empty.png", "nowhere.png")):
        write(f"new/{name}", scene(10 + index))
    predicted.clear()
    run(*LABEL)
    assert not set(predicted) & set(names)
    assert len(counts_in("out.json")) == 8


@pytest.mark.parametrize(
    ("error", "message", "written"),
    [
        (IndexError("odd"), "1.png: unexpected IndexError('odd') in test_label.py", ["0.png", "2.png"]),
        (ModelError("no model"), "error: no model", ["0.png"]),
    ],
)
def test_only_a_failure_that_would_recur_stops_the_batch(run, monkeypatch, error, message, written):
    predict = Engine.predict

    def failing(self, picture, *arguments):
        if picture.name.endswith("1.png"):
            raise error
        return predict(self, picture, *arguments)

    monkeypatch.setattr(Engine, "predict", failing)
    scenes("new", 3)
    assert message in run(*LABEL, code=1).err
    assert list(counts_in("out.json")) == written


def test_a_run_that_labels_nothing_leaves_the_last_output(run):
    scenes("new", 1)
    run(*LABEL)
    earlier = Path("out.json").read_bytes()
    write("new/0.png", b"not a picture")
    assert "was not written" in run(*LABEL, code=1).out
    assert Path("out.json").read_bytes() == earlier


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--out", "."], "it is not a file"),
        (["--out", "new/0.png/out.json"], "cannot write"),
        (["--label-studio", "out.json"], "a file of their own"),
        (["--overlays", "new"], "holds the images themselves"),
        (["--masks", "."], "holds the images themselves"),
        (["--labels", ","], "at least one label"),
        (["--labels", "Car,car"], "given twice"),
        (["--guidelines", "absent.md"], "absent.md: No such file"),
        (["--refine"], "--refine needs a VLM"),
        (["--image-url", "s3://b"], "--label-studio"),
        (["--memory", "a/b"], "cannot name a memory"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(run, predicted, more, cause):
    scenes("new", 1)
    assert cause in run(*LABEL, *more, code=1).err
    assert not predicted
    assert Path("new/0.png").read_bytes() == scene(0)


def test_a_killed_run_resumes_and_gives_the_same_file(run, predicted, tmp_path):
    scenes("new", 60)
    with subprocess.Popen([*FAKE_CLI, *LABEL, "--yolo", "yolo"], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not Path("yolo/12.txt").exists():
            time.sleep(0.005)
        process.kill()
    assert not Path("out.json").exists()
    (journal,) = (tmp_path / "home" / "runs").glob("*.jsonl")
    done = journal.read_bytes().count(b"\n")
    with journal.open("ab") as file:
        file.write(b'{"key": "cut sh')

    assert f"Reused {done} results" in run(*LABEL).out
    assert 5 <= done == 60 - len(predicted)
    assert not journal.exists()
    run(*LABEL, "--out", "undisturbed.json")
    assert Path("out.json").read_text() == Path("undisturbed.json").read_text()


def retire_all():
    with stored() as memory:
        for insight in memory.snapshot().insights:
            Steering(memory).retire(insight.id)


@pytest.mark.parametrize("change", ["nothing", "file", "labels", "guidelines", "lesson", "retirement", "memory"])
def test_only_results_that_still_hold_are_reused(run, predicted, change):
    run("learn", *teach_set(2))
    scenes("new", 2, start=100)
    write("new/bad.png", b"")
    run(*LABEL, code=1)
    predicted.clear()

    more = {"labels": ["--labels", "Person,Car"], "memory": ["--memory", "other"]}.get(change, [])
    if change == "file":
        before = Path("new/100.png").stat()
        write("new/100.png", draw((BLUE, WANTED)))
        os.utime("new/100.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "guidelines":
        more = ["--guidelines", write("rules.md", b"Label children too.")]
    elif change == "lesson":
        run("learn", *teach_set(3))
    elif change == "retirement":
        retire_all()
    run(*LABEL, *more, code=1)
    assert predicted == {"nothing": [], "file": ["100.png"]}.get(change, ["100.png", "101.png"])


def test_two_runs_never_write_one_file(run, tmp_path):
    scenes("new", 1)
    with open_journal(tmp_path / "home", Path("out.json")):
        assert "another run is writing out.json" in run(*LABEL, code=1).err


def test_work_runs_ahead_in_order_but_never_far():
    started = []
    for item, future in ahead(lambda n: started.append(n) or n * n, range(50), threads=3):
        assert future.result() == item * item
        assert max(started) <= item + 3
    assert sorted(started) == list(range(50))


def test_work_that_was_handed_out_is_never_cancelled():
    handed_out = list(ahead(lambda n: time.sleep(0.01) or n, range(5)))
    assert [future.result() for _, future in handed_out] == list(range(5))


def test_every_other_output_holds_the_same_regions(run):
    both = draw((RED, WANTED), (BLUE, UNWANTED))
    for name, data in {"a/x y.png": both, "b/x y.png": draw(), "b/x.y.jpg": both}.items():
        write(f"new/{name}", data)
    labels = ["Car", 'Odd: "one" #', "Person"]
    outputs = ["--masks", "new/masks", "--yolo", "yolo", "--overlays", "new/overlays", "--label-studio", "tasks.json"]
    for _ in range(2):  # the second run does not take the first one's pictures for images
        assert "Labelled 3 images" in run(*LABEL, "--labels", ",".join(labels), *outputs).out
    regions = regions_in("out.json")
    assert {region.label for region in regions["a/x y.png"]} == {"Car", "Person"}
    assert json.loads(Path("new/masks/labels.json").read_text()) == {"1": "Car", "2": labels[1], "3": "Person"}
    assert yaml.safe_load(Path("yolo/names.yaml").read_text()) == {"names": dict(enumerate(labels))}
    config = parse_config(Path("tasks.label_config.xml").read_text())
    tasks = json.loads(Path("tasks.json").read_text())
    assert tasks[0]["data"] == {"image": "/data/local-files/?d=a/x%20y.png"}

    for (name, own), stem, task in zip(regions.items(), ("a/x y", "b/x y", "b/x.y"), tasks, strict=True):
        expected = np.zeros(SHAPE, np.uint8)
        for region in own:
            expected[region.mask.dense()] = labels.index(region.label) + 1
        assert np.array_equal(Image.open(f"new/masks/{stem}.png"), expected)

        filled = np.zeros(SHAPE, np.uint8)
        for index, *points in map(str.split, Path(f"yolo/{stem}.txt").read_text().splitlines()):
            cv2.fillPoly(filled, [(np.array(points, float).reshape(-1, 2) * SHAPE[::-1]).astype(int)], int(index) + 1)
        assert np.array_equal(filled, expected)

        imported = decode(task["predictions"][0]["result"], config, SHAPE)
        assert {(r.label, r.mask) for r in imported} == {(r.label, r.mask) for r in own}

        drawn, original = (np.asarray(Image.open(p), int) for p in (f"new/overlays/{stem}.jpg", f"new/{name}"))
        assert (np.abs(drawn - original).sum(axis=2) > 40).any() == bool(own)


def test_masks_hold_more_labels_than_a_byte(run):
    scenes("new", 1)
    run(*LABEL, "--labels", ",".join([*(f"thing{n}" for n in range(299)), "Person"]), "--masks", "masks")
    assert np.asarray(Image.open("masks/0.png"))[30, 20] == 300


def test_tasks_fit_the_projects_own_config_and_storage(run):
    write("new/x y.png", scene(0))
    config = write("config.xml", template(["Person"], "polygon").replace("$image", "$photo").encode("utf-8-sig"))
    options = ["--label-studio", "tasks.json", "--label-config", config, "--image-url"]
    for base, url in {"s3://b/p": "s3://b/p/x y.png", "https://a.example/": "https://a.example/x%20y.png"}.items():
        run(*LABEL, *options, base)
        (task,) = json.loads(Path("tasks.json").read_text())
        assert task["data"] == {"photo": url}
        assert "points" in task["predictions"][0]["result"][0]["value"]
    assert "--label-config has no label Car" in run(*LABEL, *options, "s3://b", "--labels", "Car", code=1).err


def found(*boxes):
    return {"objects": [{"label": "Person", "box": box} for box in boxes]}


def drop_the_second(call):
    issue = {"kind": "false", "region": 2, "label": "Person", "reason": "A poster."}
    return {"issues": [issue] if len(call.data["regions"]) > 1 else []}


def test_a_vlm_refusal_costs_one_image_and_the_total_is_printed(run, vlm):
    scenes("new", 3)
    vlm.script("worker", Ending("refused"), found(WANTED))
    result = run(*LABEL, *VLM, code=1)
    assert list(counts_in("out.json").values()) == [1, 1]
    assert f"VLM: {len(vlm.calls)} calls, {1000 * len(vlm.calls):,} tokens in" in result.out


def test_a_refining_run_that_is_stopped_keeps_what_it_paid_for(run, vlm):
    scenes("new", 4)
    vlm.script("worker", *[found(WANTED, UNWANTED)] * 2, Http(401, {"error": {"message": "bad key"}}))
    vlm.script("critique", drop_the_second)
    result = run(*LABEL, *VLM, "--refine", code=1)
    assert "2 of 4 images" in result.out
    assert "VLM: " in result.out
    assert counts_in("out.json") == {"0.png": 1, "1.png": 1}
    with stored() as memory:
        assert memory.snapshot().insights

    vlm.script("worker", found(WANTED))
    result = run(*LABEL, *VLM, "--refine")
    assert "Reused 2 results" in result.out
    assert "1.00 passes an image" in result.out
    assert list(counts_in("out.json").values()) == [1] * 4


def test_a_refining_run_starts_over_once_a_person_has_steered_the_memory(run, vlm):
    scenes("new", 1)
    write("new/bad.png", b"")
    vlm.script("worker", found(WANTED, UNWANTED))
    vlm.script("critique", drop_the_second)
    run(*LABEL, *VLM, "--refine", code=1)
    assert "Reused" in run(*LABEL, *VLM, "--refine", code=1).out
    retire_all()
    assert "Reused" not in run(*LABEL, *VLM, "--refine", code=1).out


def test_labels_may_differ_from_the_configs_in_case_and_a_typo_is_pointed_out(run):
    run("learn", *teach_set(1))
    write("config.xml", template(["person", "persn"]).encode())
    outputs = ("--out", "out.json", "--label-studio", "tasks.json", "--label-config", "config.xml")
    assert "knows Person, but not Persn" in run("label", "teach", "--labels", "PERSON,Persn", *outputs).err
    assert '"brushlabels": ["person"]' in Path("tasks.json").read_text()
    run("insights", "rename-label", "Person", "Human")
    assert "warning" not in run("label", "teach", "--labels", "Person", "--out", "out.json").err
