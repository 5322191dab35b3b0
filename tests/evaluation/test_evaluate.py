import json
from pathlib import Path

import lxml.html
import numpy as np
import pytest

from insightseg_core.evaluation.report import verdict
from insightseg_core.evaluation.statistics import estimate, resample
from insightseg_core.memory.memory import list_memories
from insightseg_core.pipeline import Engine
from tests.files.support import UNWANTED, WANTED, coco, scene, scenes, stored, teach_set, write
from tests.server import messages
from tests.support.fakes import draw
from tests.support.label_studio import data_url
from tests.vlm.loopback import Ending


def figures(path="evaluation.json"):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


def test_memory_is_shown_to_remove_a_repeated_mistake(run):
    printed = run("evaluate", *teach_set(10), "--shuffles", 2).out
    report = figures()
    whole, late = report["results"]["first_pass"], report["results"]["first_pass_second_half"]
    assert set(whole["arms"]) == {"none", "cls", "patch"}
    assert {"giou", "ciou", "precision", "recall", "dice", "fixes"} <= set(whole["arms"]["patch"])
    assert whole["arms"]["none"]["fixes"] == late["arms"]["none"]["fixes"] == {"value": 1, "low": 1, "high": 1}
    assert whole["arms"]["none"]["giou"]["value"] == pytest.approx(50, abs=3)
    assert late["arms"]["patch"]["fixes"]["value"] == 0
    gain = whole["differences"]["patch-none"]["giou"]
    assert 0 < gain["low"] < gain["value"] < gain["high"]
    assert len(whole["by_shuffle"]["patch"]["giou"]) == 2
    curve = report["curves"]["patch"]["giou"]
    assert len(curve) == 10
    assert curve[0] < curve[-1] > 90
    assert report["insights"][0]["kind"] == "false"
    assert printed.index("Predictions save 100% of the work") < printed.index("5 of 5") < printed.index("gIoU")
    assert "Edits per image" in printed and "minutes" not in printed
    actions = report["work_saved"]["actions"]
    assert [actions[name]["value"] for name in ("clicks", "none", "patch")] == [1, 1, 0]
    (label,) = report["readiness"]
    assert (label["label"], label["untouched"], label["images"], round(label["low"], 2)) == ("Person", 5, 5, 0.48)

    page = lxml.html.parse("evaluation.html").getroot()
    assert "save 100%" in page.find(".//main")[0].text_content()
    assert "likely 48 to 100%" in page.get_element_by_id("readiness").text_content()
    assert "fewer edits" in page.findtext(".//h1")
    assert len(page.xpath("//img[starts-with(@src, 'data:image/svg')]")) == 2
    assert len(page.xpath("//img[starts-with(@src, 'data:image/jpeg')]")) == 12
    assert not page.xpath("//script | //link | //*[@src and not(starts-with(@src, 'data:'))]")


def test_no_image_is_predicted_after_its_labels_were_learned(run, monkeypatch):
    run("learn", *teach_set(4), "--memory", "evaluate")
    with stored("evaluate") as memory:
        before = memory.origins()
    predict, seen = Engine.predict, []

    def spy(self, picture, policy, memory=None, *, recall="patch"):
        learned = [origin.task for origin in memory.origins().values()] if memory else None
        seen.append((recall, Path(picture.name).name, learned))
        return predict(self, picture, policy, memory, recall=recall)

    monkeypatch.setattr(Engine, "predict", spy)
    run("evaluate", "teach", "teach.json", "--shuffles", 2)
    assert [learned for *_, learned in seen[:4]] == [None] * 4
    rounds = [seen[start + arm : start + 8 : 2] for start in (4, 12) for arm in (0, 1)]
    orders = [[name for _, name, _ in steps] for steps in rounds]
    assert [{recall for recall, *_ in steps} for steps in rounds] == [{"cls"}, {"patch"}] * 2
    assert orders[0] == orders[1] != orders[2] == orders[3]
    assert set(orders[0][:2]) == set(orders[2][2:])  # so every image is met once with adapters
    for steps, order in zip(rounds, orders, strict=True):
        assert [sorted(learned) for *_, learned in steps] == [sorted(order[:count]) for count in range(4)]
    with stored("evaluate") as memory:
        assert (memory.origins(), list_memories(memory.database)) == (before, ["evaluate"])


def test_a_seed_fixes_the_sample_and_the_figures(run):
    options = (*teach_set(8), "--shuffles", 1, "--limit", 3)
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        run("evaluate", *options, "--seed", seed, "--out", f"{name}.json")
    assert figures("a.json") == figures("b.json") != figures("c.json")
    assert figures("a.json")["image_count"] == 3


def test_where_there_is_nothing_to_learn_the_page_says_so(run):
    write("teach.json", coco(scenes("teach", 3), boxes=[WANTED, UNWANTED]))
    run("evaluate", "teach", "teach.json", "--shuffles", 1)
    assert "no clear difference" in lxml.html.parse("evaluation.html").findtext(".//h1")


def test_minutes_come_from_label_studio_s_lead_time(run):
    tasks = [
        {"data": {"image": data_url(messages.scene(seed))}, "annotations": [{"result": result, "lead_time": seconds}]}
        for seed, seconds in enumerate((30, 30, 30, 9000))
        for result in [messages.drawn(messages.WANTED)]
    ]
    printed = run("evaluate", ".", write("export.json", tasks), "--shuffles", 1).out
    assert "100 typical images took 50 minutes" in printed
    assert figures()["work_saved"]["minutes_per_100"] == {"spent": 50, "estimated": 0}


def test_undefined_figures_are_null(run):
    for seed in range(2):
        write(f"teach/{seed}.png", draw(seed=seed))
    run("evaluate", "teach", write("teach.json", coco(["0.png", "1.png"], boxes=[])), "--shuffles", 1, "--complete")
    assert figures()["results"]["first_pass"]["arms"]["patch"]["giou"] == {"value": None, "low": None, "high": None}


def test_boxes_are_scored_as_boxes(run):
    ring = draw(((220, 30, 30), WANTED), ((110, 110, 110), (15, 15, 35, 55)))
    data = coco(["0.png", "1.png"])
    for index, annotation in enumerate(data["annotations"]):
        write(f"teach/{index}.png", ring + bytes(index))
        annotation |= {"segmentation": [], "bbox": [10, 10, 30, 50]}
    run("evaluate", "teach", write("teach.json", data), "--shuffles", 1)
    assert figures()["boxes_only"]
    assert figures()["results"]["first_pass"]["arms"]["none"]["giou"]["value"] > 90


def test_bad_and_repeated_images_are_left_out_and_users_text_stays_text(run):
    attack = '"><img src=x onerror=alert(1)>'
    names = [f"{attack}{seed}.png" for seed in range(4)]
    for seed, name in enumerate(names):
        write(f"teach/{name}", scene(seed))
    write("teach/copy.png", scene(0))
    write("teach/<b>bad.png", b"")
    data = coco([*names, "copy.png", "<b>bad.png"])
    data["categories"].append({"id": 2, "name": f"$\\oops$ {attack}"})
    guidelines = write("rules.md", f"Do not label a person on a poster `{attack}`.".encode())
    run("evaluate", "teach", write("<i>.json", data), "--shuffles", 1, "--guidelines", guidelines, "--complete", code=1)
    assert (figures()["image_count"], len(figures()["skipped"])) == (4, 1)
    page = lxml.html.parse("evaluation.html").getroot()
    assert not page.xpath("//*[@onerror] | //i | //li/b")
    assert all(text in page.text_content() for text in (attack, "<b>bad.png", "<i>.json"))


@pytest.mark.parametrize(
    ("count", "more", "cause"),
    [
        (2, ["--out", "teach.html"], "would overwrite teach.json"),
        (2, ["--refine"], "--refine needs a VLM"),
        (2, ["--unattended"], "needs --refine"),
        (1, [], "at least two usable images"),
    ],
)
def test_refusals(run, count, more, cause):
    assert cause in run("evaluate", *teach_set(count), *more, code=1).err
    assert not Path("evaluation.html").exists()


def test_an_image_on_which_the_vlm_fails_late_is_left_out_of_every_arm(run, vlm):
    objects = {"objects": [{"label": "Person", "box": box} for box in (WANTED, UNWANTED)]}
    vlm.script("worker", *[objects] * 5, Ending("refused"), objects)
    run("evaluate", *teach_set(4), "--shuffles", 1, "--vlm", "openai:qwen3-vl", code=1)
    report = figures()
    assert (report["image_count"], len(report["skipped"])) == (3, 1)
    assert sorted(image["positions"] for image in report["images"]) == [[1], [2], [3]]
    assert not any(image["name"] in report["skipped"][0] for image in report["images"])


@pytest.mark.parametrize("teachers", [[], ["--unattended"]])
def test_refinement_reports_first_pass_final_pass_and_passes(run, vlm, teachers):
    """The scripted Worker obeys any insight that it is shown, so this checks the bookkeeping and not the method."""

    def work(call):
        boxes = [WANTED] if call.data.get("insights") else [WANTED, UNWANTED]
        return {"objects": [{"label": "Person", "box": box} for box in boxes]}

    issue = {"kind": "false", "region": 2, "label": "Person", "reason": "A poster."}
    vlm.script("worker", work)
    vlm.script("critique", lambda call: {"issues": [issue] * (len(call.data["regions"]) - 1)})
    options = ["--shuffles", 1, "--vlm", "openai:qwen3-vl", "--refine", *teachers]
    printed = run("evaluate", *teach_set(4), *options).out
    assert f"VLM: {len(vlm.calls)} calls" in printed
    first, final = (figures()["results"][stage]["arms"] for stage in ("first_pass", "final_pass"))
    assert [first[arm]["fixes"]["value"] for arm in ("none", "patch")] == [1, 0.25]
    assert [final[arm]["fixes"]["value"] for arm in ("none", "patch")] == [0, 0]
    assert [final[arm]["passes"]["value"] for arm in ("none", "patch")] == [2, 1.25]
    assert "Passes per image" in Path("evaluation.html").read_text()


def test_intervals_have_the_width_of_theory_and_pairing_narrows_them():
    values = np.random.default_rng(0).normal(50, 20, (400, 1))
    plain, shifted = (resample(column, seed=3)[:, 0] / 400 for column in (values, values + 1))
    interval = estimate(plain)
    assert interval["value"] == pytest.approx(values.mean(), abs=0.001)
    assert interval["high"] - interval["low"] == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    assert estimate(shifted - plain) == {"value": 1, "low": 1, "high": 1}


@pytest.mark.parametrize(
    ("low", "high", "measure", "expected"),
    [
        (1, 2, "giou", "better"),
        (1, 2, "fixes", "worse"),
        (-2, -1, "passes", "better"),
        (-2, -1, "dice", "worse"),
        (-1, 2, "giou", "unclear"),
        (0, 0, "fixes", "unclear"),
        (None, None, "giou", "unclear"),
    ],
)
def test_a_verdict_needs_an_interval_without_zero(low, high, measure, expected):
    assert verdict({"low": low, "high": high}, measure) == expected


def test_a_memory_counts_the_edits_that_evaluate_counts(run):
    joined, slightly_off = [(10, 10, 24, 60), (26, 10, 40, 60)], [(70, 21, 100, 70)]
    write("teach.json", coco(scenes("teach", 2), [*joined, *slightly_off]))
    run("learn", "teach", "teach.json")
    run("evaluate", "teach", "teach.json", "--shuffles", 1)
    figures = json.loads(Path("evaluation.json").read_text())["results"]["first_pass"]["arms"]["none"]
    assert (figures["merged"]["value"], figures["fixes"]["value"]) == (1, 1)
    assert "1.0 an image" in run("insights", "status").out
