import base64
import json
import shutil
from pathlib import Path

import pytest

from insightseg.label_studio.config import parse_config
from insightseg.label_studio.results import encode
from insightseg.label_studio.templates import template
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.regions import Prediction
from insightseg_core.memory.steering import Steering
from insightseg_core.pipeline import Engine
from tests.files.support import UNWANTED, WANTED, coco, counts_in, scene, scenes, stored, teach_set, write
from tests.support.fakes import SHAPE, draw, region
from tests.vlm.loopback import Http


def state():
    with stored() as memory:
        return memory.snapshot().digest, memory.origins()


def episodes():
    with stored() as memory:
        return {origin.task: memory.episode(key) for key, origin in memory.origins().items()}


def lessons():
    edits = (edit for episode in episodes().values() for edit in episode.corrections)
    return [edit.kind for edit in edits if edit.kind is not CorrectionKind.BOUNDARY]


def labelled(run):
    scenes("new", 1, start=100)
    run("label", "new", "--labels", "Person", "--out", "out.json")
    return counts_in("out.json")["100.png"]


def test_a_second_run_changes_nothing_even_under_other_names(run):
    assert "6 new" in run("learn", *teach_set()).out
    before = state()
    assert "6 already known" in run("learn", "teach", "teach.json").out
    shutil.copytree("teach", "copy/nested")
    write("reversed.json", coco([f"nested/{seed}.png" for seed in reversed(range(6))]))
    run("learn", "copy", "reversed.json")
    assert state() == before


def test_changed_labels_replace_what_an_image_taught(run):
    run("learn", *teach_set())
    assert (labelled(run), lessons()) == (1, [CorrectionKind.FALSE] * 6)
    write("teach.json", coco(scenes("teach", 6), boxes=[WANTED, UNWANTED]))
    assert "6 with changed labels" in run("learn", "teach", "teach.json").out
    assert (labelled(run), lessons(), len(episodes())) == (2, [], 6)


def test_copies_of_an_image_with_other_labels_settle_on_the_last(run):
    for name in ("a.png", "b.png"):
        write(f"teach/{name}", scene(0))
    data = coco(["a.png", "b.png"])
    write("teach.json", {**data, "annotations": data["annotations"][1:]})
    assert "such as a.png and b.png" in run("learn", "teach", "teach.json", "--complete").err
    before = state()
    run("learn", "teach", "teach.json", "--complete")
    assert (state(), len(episodes()["b.png"].submitted)) == (before, 1)


def test_the_next_prediction_does_not_wait_for_a_fit(run, monkeypatch):
    run("learn", *teach_set())
    monkeypatch.setattr("insightseg_core.memory.fits.fit_sources", None)
    assert labelled(run) == 1


def test_boxes_alone_teach_which_objects_are_wanted(run):
    data = coco(scenes("teach", 6), label="PERSON")
    for annotation in data["annotations"]:
        annotation |= {"segmentation": [], "bbox": [10, 10, 30, 50]}
    run("learn", "teach", write("teach.json", data))
    assert labelled(run) == 1
    assert "6 already known" in run("learn", "teach", "teach.json").out


def test_crowds_teach_nothing_either_way(run):
    data = coco(scenes("teach", 6), boxes=[WANTED, UNWANTED])
    for annotation in data["annotations"][1::2]:
        annotation["iscrowd"] = 1
    run("learn", "teach", write("teach.json", data))
    assert (labelled(run), lessons()) == (2, [])


def test_some_labels_can_be_chosen_but_none_invented(run):
    data = coco(scenes("teach", 1))
    data["categories"] += [{"id": number, "name": f"kind {number}"} for number in range(2, 600)]
    write("teach.json", data)
    assert "choose up to 500 with --labels" in run("learn", "teach", "teach.json", "--complete", code=1).err
    assert "has no label Persn" in run("learn", "teach", "teach.json", "--labels", "Persn", code=1).err
    run("learn", "teach", "teach.json", "--labels", "person")
    assert episodes()["0.png"].policy.labels == ("person",)


def test_annotations_that_do_not_match_their_images_cost_only_those(run):
    data = coco([*scenes("teach", 5), "absent.png"])
    write("teach/1.png", draw(shape=(50, 50)))
    write("teach/2.png", b"broken")
    data["annotations"][3]["segmentation"] = {"size": [96, 128], "counts": [1, 2]}
    data["annotations"].append({**data["annotations"][0], "image_id": 77})
    errors = run("learn", "teach", write("teach.json", data), code=1).err
    for line in (
        "1.png: the annotations are for 128x96 pixels, but the image is 50x50",
        "2.png is not an image",
        "3.png: annotation 3: a mask's run lengths",
        "absent.png: no such image in teach",
        "teach.json: image 77 has annotations",
        "5 inputs could not be used",
    ):
        assert line in errors
    assert sorted(episodes()) == ["0.png", "4.png"]


def test_an_image_whose_annotations_went_astray_is_not_learned_as_empty(run):
    data = coco(scenes("teach", 2))
    data["annotations"][1]["image_id"] = 100
    assert "1.png is left out" in run("learn", "teach", write("teach.json", data), "--complete", code=1).err
    assert list(episodes()) == ["0.png"]
    assert "left out 2 images" in run("learn", "teach", write("teach.json", {**data, "annotations": []}), code=1).err


def test_label_studios_coco_export_finds_the_original_files(run):
    scenes("teach", 5)
    names = [
        "20240101-4.png",
        "images/0a1b2c3d-0.png",
        "images\\12345678__0a1b2c3d-1.png",
        "abcdef01__2.png",
        "3.png",
        "ffffffff-3.png",
    ]
    assert "ffffffff-3.png: no such image" in run("learn", "teach", write("teach.json", coco(names)), code=1).err
    assert sorted(episodes()) == ["0.png", "1.png", "2.png", "3.png"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not valid JSON"),
        (b'{"images": [', "is not valid JSON: Expecting value: line 1"),
        (b"[" * 100_000, "is not valid JSON"),
        ('{"images": "é"}'.encode("cp1252"), "is not UTF-8"),
        (b'{"shapes": []}', "is neither COCO instances nor a Label Studio export: images"),
        (b"[]", "has no finished labels"),
        (b'[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', "has no finished labels"),
        (b'[{"image_id": 1, "category_id": 1, "score": 0.9}]', "is a list of COCO results"),
        (b'{"images": [{"id": 1}]}', "is not valid COCO: images.0.file_name"),
        (json.dumps(coco(["other.png"])).encode(), "has no finished labels for any image in teach"),
    ],
    ids=range(10),
)
def test_a_file_that_is_not_labels_is_refused(run, content, cause):
    scenes("teach", 1)
    assert f"teach.json {cause}" in run("learn", "teach", write("teach.json", content), code=1).err


def test_an_interrupted_run_goes_on_where_it_was(run, monkeypatch):
    learn, calls = Engine.learn, []

    def interrupted(self, review, memory):
        calls.append(review.origin.task)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return learn(self, review, memory)

    monkeypatch.setattr(Engine, "learn", interrupted)
    run("learn", *teach_set(4), code=130)
    assert "2 already known, 2 new" in run("learn", "teach", "teach.json").out
    assert calls == ["0.png", "1.png", "2.png", "2.png", "3.png"]


def test_a_paused_memory_and_a_purged_image_are_pointed_out(run):
    run("learn", *teach_set(2))
    digest = episodes()["0.png"].picture.digest
    with stored() as memory:
        Steering(memory).purge(digest)
        Steering(memory).pause(True)
    result = run("learn", *teach_set(3))
    assert "1 left out because they were purged" in result.out
    assert "learning is paused" in result.err
    assert "0.png" not in episodes()


def test_an_analysis_that_failed_is_made_on_the_next_run(run, vlm):
    arguments = ("learn", *teach_set(1), "--vlm", "openai:qwen3-vl")
    vlm.script("analyst", Http(400, {"error": {"message": "too long"}}))
    assert "0.png" in run(*arguments, code=1).err
    vlm.script("analyst", {"insights": [{"directive": "Leave out posters.", "corrections": [{"number": 1}]}]})
    assert "VLM: 1 call," in run(*arguments).out
    with stored() as memory:
        assert [insight.text for insight in memory.snapshot().insights] == ["Leave out posters."]


def annotation(boxes, day=1, control="brush", **fields):
    prediction = Prediction(SHAPE, tuple(region("Person", box) for box in boxes))
    result = encode(prediction, parse_config(template(["Person"], control)), "a").result
    return {"result": result, "lead_time": 3, "completed_by": 4, "updated_at": f"2026-01-{day:02}T10:00:00Z", **fields}


def task(number, url, *annotations):
    return {"id": number, "data": {"image": url}, "annotations": list(annotations)}


def test_a_label_studio_export_teaches_what_people_reviewed(run):
    scenes("teach", 7)
    write("teach/sub dir/é.png", scene(7))
    right, wrong = [WANTED], [WANTED, UNWANTED]
    tasks = [
        task(1, "/data/upload/3/0a1b2c3d-0.png", annotation(right)),
        task(2, "/data/local-files/?d=teach/1.png", annotation(right, 5, "polygon"), annotation(wrong, 4)),
        task(3, "s3://bucket/2.png", annotation(right, 1, "bitmask", ground_truth=True), annotation(wrong, 9)),
        task(4, "https://photos.example/3.png?signature=x", annotation(right, 1, "rectangle")),
        task(5, "/data/local-files/?d=sub%20dir/%C3%A9.png", annotation(right)),
        task(6, f"data:image/png;base64,{base64.b64encode(scene(8)).decode()}", annotation(right)),
        task(7, "/data/upload/3/0a1b2c3d-4.png", annotation(wrong, was_cancelled=True)),
        task(8, "/data/upload/3/0a1b2c3d-5.png", annotation(wrong, lead_time=None, parent_prediction=1)),
        task(9, "/data/upload/3/0a1b2c3d-6.png"),
    ]
    assert "6 new" in run("learn", "teach", write("export.json", tasks)).out
    assert (labelled(run), lessons()) == (1, [CorrectionKind.FALSE] * 6)
    assert {episode.origin.teacher for episode in episodes().values()} == {"user 4"}
    assert "6 already known" in run("learn", "teach", "export.json").out

    tasks[0]["annotations"] = [annotation(wrong)]
    tasks.append(task(10, "/data/upload/3/0a1b2c3d-absent.png", annotation(right)))
    result = run("learn", "teach", write("export.json", tasks), code=1)
    assert "task 10" in result.err
    assert "1 with changed labels" in result.out


def test_one_task_with_two_images_teaches_the_one_that_was_drawn_on(run):
    scenes("teach", 2)
    drawn = annotation([WANTED])
    drawn["result"] = [{**entry, "to_name": "photo"} for entry in drawn["result"]]
    run(
        "learn",
        "teach",
        write("task.json", {"id": 1, "data": {"thumb": "0.png", "photo": "1.png"}, "annotations": [drawn]}),
    )
    assert list(episodes()) == ["task 1 (1.png)"]


def test_a_task_never_gets_another_images_file(run):
    write("teach/b/1.png", scene(0))
    write("teach/2.png", scene(1))
    write("teach/3.png", scene(2))
    urls = ["/data/local-files/?d=a/1.png", "/data/upload/1/aaaaaaaa-2.png", "/data/upload/1/bbbbbbbb-2.png", "3.png"]
    tasks = [task(number, url, annotation([WANTED])) for number, url in enumerate(urls, 1)]
    assert "3 inputs could not be used" in run("learn", "teach", write("export.json", tasks), code=1).err
    assert list(episodes()) == ["task 4 (3.png)"]


def test_the_output_of_label_can_be_learned(run):
    scenes("new", 2)
    run("label", "new", "--labels", "Person", "--out", "out.json")
    run("learn", "new", Path("out.json"))
    assert [episode.corrections for episode in episodes().values()] == [(), ()]


def test_many_absent_images_take_a_few_lines(run):
    names = [*scenes("teach", 1), *(f"absent-{number}.png" for number in range(500))]
    errors = run("learn", "teach", write("teach.json", coco(names)), code=1).err
    assert (errors.count("no such image"), "490 more" in errors, "500 inputs" in errors) == (10, True, True)
    assert "give the images first" in run("learn", "teach.json", "teach", code=1).err


@pytest.mark.parametrize("name", ["100", "task 100", "0.png"])
def test_a_task_of_an_export_is_purged_by_its_id_or_its_files_name(run, name):
    scenes("teach", 1)
    run("insights", "require-approval", "--create")
    assert (
        "once approved" in run("learn", "teach", write("export.json", [task(100, "0.png", annotation([WANTED]))])).err
    )
    assert "Episodes erased: 1" in run("insights", "purge", name, "--yes").out
