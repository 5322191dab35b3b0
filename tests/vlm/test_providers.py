"""What each real SDK puts on the wire, and the settings that choose it."""

import json
import subprocess
import sys

import pytest

from insightseg import assembly
from insightseg.settings import Settings
from insightseg_core.agents.vlm.errors import VlmAuthError, VlmSetupError
from insightseg_core.errors import InputError
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.settings import EngineSettings
from tests.support.fakes import fake_perception
from tests.vlm.scenes import KEY, POLICY, POSTER, SHAPE, WALKER, are, review, seen, street


def test_gemini_by_key(server, build):
    server.script("worker", '{"objects": [{"label": "Person", "box_2d": [208, 78, 833, 273]}]}')
    assert are(build("gemini").predict(street(), POLICY).regions, WALKER)
    (call,) = server.calls
    assert (call.path, call.headers["x-goog-api-key"]) == ("/v1beta/interactions", KEY)
    assert (call.body["model"], call.body["store"]) == ("gemini-3.8-flash", False)
    assert call.body["generation_config"] == {"thinking_level": "low", "max_output_tokens": 8192}
    assert "[ymin, xmin, ymax, xmax]" in call.system


@pytest.mark.parametrize("switch", ["GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_VERTEXAI"])
def test_gemini_on_vertex(server, build, monkeypatch, switch):
    monkeypatch.setenv(switch, "true")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    server.script("worker", seen(WALKER))
    assert are(build("gemini:gemini-helium").predict(street(), POLICY).regions, WALKER)
    (call,) = server.calls
    assert call.path == "/v1beta1/projects/my-project/locations/europe-west4/interactions"
    assert call.headers["authorization"] == f"Bearer {KEY}"
    assert "x-goog-api-key" not in call.headers
    assert (call.body["model"], call.body["store"]) == ("gemini-helium", False)


def test_vertex_with_a_missing_credentials_file(server, build, monkeypatch, tmp_path):
    monkeypatch.setenv("GOOGLE_GENAI_USE_ENTERPRISE", "true")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent.json"))
    with pytest.raises(VlmAuthError, match="GOOGLE_APPLICATION_CREDENTIALS"):
        build("gemini").predict(street(), POLICY)
    assert not server.calls


def test_an_openai_compatible_server(server, build):
    server.script("worker", '{"objects": [{"label": "Person", "bbox_2d": [78, 208, 273, 833]}]}')
    assert are(build("openai:qwen3-vl:8b").predict(street(), POLICY).regions, WALKER)
    (call,) = server.calls
    assert (call.path, call.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (call.body["model"], call.body["max_tokens"], call.body["temperature"]) == ("qwen3-vl:8b", 8192, 0)
    assert call.body["response_format"]["json_schema"]["strict"] is True
    assert "[xmin, ymin, xmax, ymax] as integers from 0 to 1000" in call.system


@pytest.mark.parametrize(("model", "own"), [("Qwen/Qwen2.5-VL-7B-Instruct", {}), ("ours", {"boxes": "xyxy-pixels"})])
def test_pixel_boxes_count_in_the_image_as_it_was_sent(server, build, model, own):
    def in_pixels(call):
        scale = [sent / side for sent, side in zip(call.images[-1].size, SHAPE[::-1], strict=True)] * 2
        box = [round(value * factor) for value, factor in zip(WALKER, scale, strict=True)]
        return {"objects": [{"label": "Person", "bbox_2d": box}]}

    server.script("worker", in_pixels)
    assert are(build(f"openai:{model}", **own).predict(street(), POLICY).regions, WALKER)
    assert server.calls[0].images[0].size == (1120, 840)
    assert "1120 wide and 840 high" in server.calls[0].system


def test_the_schema_is_plain_and_strict(server, engine):
    engine.predict(street(), POLICY)
    (call,) = server.calls
    entry = call.schema["properties"]["objects"]["items"]
    assert "$ref" not in json.dumps(call.schema) and "prefixItems" not in json.dumps(call.schema)
    assert entry["required"] == ["label", call.box_key, "confidence", "add", "cut"]
    assert entry["additionalProperties"] is False
    assert entry["properties"]["label"]["enum"] == ["Person", "Car"]
    assert entry["properties"][call.box_key]["minItems"] == entry["properties"][call.box_key]["maxItems"] == 4


def test_the_schema_allows_only_the_numbers_that_were_given(server, engine):
    server.script("worker", seen(WALKER))
    engine.refine(street(), POLICY)
    worker, critique = (next(iter(call.schema["properties"].values()))["items"]["properties"] for call in server.calls)
    assert "insights" not in worker and '"maxItems": 0' not in json.dumps([call.schema for call in server.calls])
    assert critique["region"] == {"type": "integer", "minimum": 0, "maximum": 1}
    assert critique["rule"] == {"type": "integer", "minimum": 0, "maximum": 2}


def test_hundreds_of_labels_are_listed_in_the_data_and_not_in_the_schema(server, build):
    policy = parse_policy(f"Label {number}" for number in range(300))
    server.script("worker", seen(WALKER, label="label 299"))
    assert [region.label for region in build("gemini").predict(street(), policy).regions] == ["Label 299"]
    assert len(server.calls[0].data["labels"]) == 300
    assert "enum" not in json.dumps(server.calls[0].schema)


def test_a_key_alone_sends_nothing(server, database, memory, monkeypatch):
    monkeypatch.setattr(EngineSettings, "perception", lambda settings: fake_perception(settings.home))
    engine = assembly.build_engine(Settings.load(), database)
    assert engine.learn(review([WALKER, POSTER], [WALKER]), memory)
    assert engine.predict(street(1), POLICY, memory).regions
    with pytest.raises(InputError, match="--vlm"):
        engine.refine(street(1), POLICY, memory)
    assert not server.calls


def test_the_sdks_are_not_imported_until_a_vlm_is_built():
    code = "import sys, insightseg.vlm; print([name for name in ('openai', 'google.genai') if name in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_settings_may_be_in_a_dotenv_file(server, build, monkeypatch, tmp_path):
    for name in ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.delenv(name)
    text = f"GEMINI_API_KEY=from-the-file\r\nGOOGLE_GEMINI_BASE_URL={server.url}\r\n"
    (tmp_path / ".env").write_bytes(text.encode("utf-8-sig"))
    build("gemini").predict(street(), POLICY)
    assert server.calls[0].headers["x-goog-api-key"] == "from-the-file"


def test_a_server_of_one_s_own_needs_no_key_and_costs_nothing(server, build, monkeypatch):
    for name in ("OPENAI_API_KEY", "INSIGHTSEG_VLM_INPUT_PRICE", "INSIGHTSEG_VLM_OUTPUT_PRICE"):
        monkeypatch.delenv(name)
    usage = build("openai:ours", budget=0).predict(street(), POLICY).usage
    assert (usage.calls, usage.input_tokens, usage.cost) == (1, 1000, 0)


@pytest.mark.parametrize(
    ("name", "changes", "error", "named"),
    [
        ("claude", {}, VlmSetupError, "gemini:MODEL"),
        ("openai", {}, VlmSetupError, "openai:MODEL"),
        ("openai:x", {"OPENAI_BASE_URL": ""}, VlmSetupError, "OPENAI_BASE_URL"),
        ("openai:x", {"OPENAI_BASE_URL": "localhost:8000"}, InputError, "OPENAI_BASE_URL"),
        ("gemini", {"GEMINI_API_KEY": ""}, VlmAuthError, "GEMINI_API_KEY"),
        ("gemini", {"GEMINI_API_KEY": "\N{LEFT DOUBLE QUOTATION MARK}key"}, VlmAuthError, "GEMINI_API_KEY"),
        ("gemini", {"GOOGLE_GENAI_USE_ENTERPRISE": "1", "GOOGLE_CLOUD_PROJECT": ""}, VlmSetupError, "CLOUD_PROJECT"),
        ("gemini", {"INSIGHTSEG_VLM_BUDGET": "nan"}, InputError, "INSIGHTSEG_VLM_BUDGET"),
        ("gemini", {"INSIGHTSEG_VLM_BOXES": "xywh"}, InputError, "INSIGHTSEG_VLM_BOXES"),
    ],
)
def test_a_bad_setting_is_named_before_any_work(server, build, monkeypatch, name, changes, error, named):
    for setting, value in changes.items():
        monkeypatch.setenv(setting, value)
    with pytest.raises(error, match=named):
        build(name)


def test_the_engine_s_name_follows_what_changes_predictions(server, build):
    first = build("gemini").name
    assert build("gemini", budget=3, timeout=5).name == first
    assert len({first, build("gemini:other").name, build("gemini", close_ups=0).name}) == 3
