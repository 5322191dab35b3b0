"""The commands, in processes of their own, on stand-in perception and the scripted server."""

import json
import os
import subprocess
import sys

import pytest

from insightseg_core.data.masks import Mask
from tests.support.fakes import draw
from tests.support.needs import ROOT
from tests.vlm.loopback import Ending, Http
from tests.vlm.scenes import LESSON, POSTER, RULES, SHAPE, STREET, WALKER, issue, lesson, seen


def run(*arguments):
    command = [sys.executable, "-m", "tests.support.fake_cli", *arguments]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, done.stdout + done.stderr


@pytest.fixture
def label(tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(3):
        (tmp_path / f"photos/{seed}.png").write_bytes(draw(*STREET, shape=SHAPE, seed=seed))
    (tmp_path / "rules.md").write_text(RULES)
    usual = "label", "photos", "--labels", "Person,Car", "--guidelines", "rules.md", "--out", "out.json"
    return lambda *more: run(*usual, *more)


def test_a_refined_batch_teaches_itself_and_prints_its_total(server, vlm, label, tmp_path):
    server.script("worker", lambda call: seen(WALKER) if "insight" in call.data else seen(WALKER, POSTER))
    server.script("critique", lambda call: {"issues": [issue("false", 2, rule=1)] * (len(call.data["regions"]) - 1)})
    server.script("analyst", lesson(1))
    code, output = label("--vlm", vlm, "--refine")

    assert code == 0, output
    assert server.agents == ["worker", "critique", "critique", "analyst", *["worker", "critique"] * 2]
    assert LESSON in server.of("worker")[1].data["insight"]["text"]
    assert "VLM: 8 calls, 8,000 tokens in, 1,600 out, about $0.0240" in output
    masks = [Mask.from_rle(a["segmentation"]) for a in json.loads((tmp_path / "out.json").read_text())["annotations"]]
    assert [mask.iou(Mask.from_box(SHAPE, WALKER)) > 0.9 for mask in masks] == [True] * 3


def test_a_refusal_fails_one_image_and_a_second_run_pays_for_that_one_alone(server, label, tmp_path, monkeypatch):
    monkeypatch.setenv("INSIGHTSEG_VLM_CONCURRENCY", "1")
    server.script("worker", seen(WALKER), Ending("refused"), seen(WALKER))
    code, output = label("--vlm", "gemini")
    assert code == 1 and "1.png" in output and "refused to answer" in output
    assert [i["file_name"] for i in json.loads((tmp_path / "out.json").read_text())["images"]] == ["0.png", "2.png"]

    code, output = label("--vlm", "gemini")
    assert (code, len(server.calls)) == (0, 4) and "VLM: 1 call," in output
    assert run("spending")[1].startswith("default: 4 calls, 4,000 tokens in, 800 out, about $0.0120\n")
    dearest = json.loads(run("spending", "--memory", "default", "--json")[1])[0]
    assert dearest["image"].endswith("1.png") and dearest["calls"] == 2


def test_a_spent_quota_stops_the_batch(server, label, monkeypatch):
    monkeypatch.setenv("INSIGHTSEG_VLM_CONCURRENCY", "1")
    server.script("worker", Http(429, {"error": {"code": "insufficient_quota", "message": "No credit."}}))
    code, output = label("--vlm", "openai:ours")
    assert code == 1 and "quota or credit is spent" in output
    assert len(server.calls) < 3
