"""The page of an audit, on the real server; and `audit --project`, on real Label Studio."""

import io
import json
import time
from pathlib import Path

import lxml.html
from PIL import Image

from insightseg.service.audits import AuditStore
from insightseg.service.projects import Projects
from insightseg.service.schema import migrate
from insightseg.settings import Settings
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.images import decode_picture
from insightseg_core.data.policy import Policy
from insightseg_core.memory.memory import Memory
from tests.audit.garage import LABELS, objects, png, wheels_as_mirrors, write_set
from tests.files.test_export_command import drawn
from tests.support.fakes import region
from tests.support.label_studio import label_studio  # noqa: F401

CONFIG = """<View><Image name="image" value="$image"/>
  <PolygonLabels name="polygon" toName="image"><Label value="Wheel"/><Label value="Mirror"/></PolygonLabels>
</View>"""
MARKUP = "<img src=x>.png"


def learn(engine, memory, seed, task):
    origin = Origin(f"annotation {seed}", time.time(), task=str(task))
    regions = tuple(region(*it) for it in objects(seed))
    engine.learn(Submission(origin, decode_picture(png(seed), "image"), Policy(LABELS), regions), memory)


def cards(http, name):
    return lxml.html.fromstring(http.get(f"/memories/{name}/audit").raise_for_status().text).xpath("//article")


def pictures(http, image):
    return [card.xpath("img/@src")[0] for card in cards(http, "team") if image in card.text_content()]


def test_a_purge_or_a_deletion_leaves_no_picture_and_an_audit_changes_no_memory(run, http, database, engine):
    memory, arguments = Memory(database, "team"), write_set({0: wheels_as_mirrors(0)}, images=5)
    Path("garage/4.png").rename(Path("garage", MARKUP))
    Path("garage.json").write_text(Path("garage.json").read_text().replace("4.png", MARKUP))
    for seed in (0, 1):
        learn(engine, memory, seed, f"{seed}.png")
    assert "None has been run" in http.get("/memories/team/audit").text
    before, store = memory.view(), AuditStore(Settings.load().home, "team")

    assert "/memories/team/audit" in run("audit", *arguments, "--memory", "team").err
    assert memory.view() is before
    purged, deleted, unlearned = (pictures(http, name) for name in ("0.png", "1.png", MARKUP))
    assert len(purged) == len(deleted) == len(unlearned) == 3
    Path("garage/0.png").unlink()
    for address in (purged[0], deleted[0], unlearned[0]):
        assert Image.open(io.BytesIO(http.get(address).content)).format == "JPEG"

    http.post("/memories/team/purge", data={"task": "0.png", "sure": "on"}).raise_for_status()
    memory.retract("annotation 1")
    Path("garage", MARKUP).write_bytes(png(9))
    assert not pictures(http, "0.png") and not pictures(http, "1.png")
    assert {http.get(address).status_code for address in (*purged, *deleted, *unlearned)} == {404}
    assert "0.png" not in store.read().model_dump_json()

    http.post("/memories/team/delete", data={"name": "team"}).raise_for_status()
    assert store.read() is None


def test_a_task_whose_wheels_were_all_labelled_mirror_comes_first_with_a_link(
    label_studio,  # noqa: F811
    request,
    run,
    database,
    engine,
    monkeypatch,
):
    for name, value in label_studio.env.items():
        monkeypatch.setenv(name, value)
    http, project = request.getfixturevalue("http"), label_studio.create_project(config=CONFIG)
    assert "has no finished task" in run("audit", "--project", project, code=1).err
    tasks = [label_studio.upload(project, png(seed), name=f"{seed}.png")[0] for seed in range(5)]
    for seed, task in enumerate(tasks):
        found = wheels_as_mirrors(seed) if seed == 2 else objects(seed)
        label_studio.annotate(task, [entry for it in found for entry in drawn(*it, paired=True)])
    name = Projects(database, engine.name, 0).create(label_studio.client.project(project).uid, CONFIG, "", None).memory

    rows = json.loads(run("audit", "--project", project, "--json").out)
    assert {(row["task_id"], row["image"], row["kind"], row["annotation_id"]) for row in rows[:2]} == {
        (tasks[2], "2.png", "wrong label", f"Mirror{box}") for _, box in objects(2)[:2]
    }
    worst = cards(http, name)[0]
    assert worst.xpath("a/@href") == [f"{label_studio.url}/projects/{project}/data?task={tasks[2]}"]
    assert http.get(worst.xpath("img/@src")[0]).headers["content-type"] == "image/jpeg"
    assert "edited since" not in worst.text_content()
    learn(engine, Memory(database, name), 2, tasks[2])
    assert "edited since" in cards(http, name)[0].text_content()


def test_a_label_that_the_memory_renamed_is_no_mistake(label_studio, run, database, engine, monkeypatch):  # noqa: F811
    for name, value in label_studio.env.items():
        monkeypatch.setenv(name, value)
    config = CONFIG.replace("Wheel", "Tyre")
    project = label_studio.create_project(config=config)
    for seed in range(3):
        found = [(label.replace("Wheel", "Tyre") if seed else label, box) for label, box in objects(seed)]
        (task,) = label_studio.upload(project, png(seed))
        label_studio.annotate(task, [entry for it in found for entry in drawn(*it, paired=True)])
    uid = label_studio.client.project(project).uid
    name = Projects(migrate(database), engine.name, 0).create(uid, config, "", None).memory
    learn(engine, Memory(database, name), 0, 0)
    run("insights", "rename-label", "Wheel", "Tyre", "--memory", name)

    rows = json.loads(run("audit", "--project", project, "--json").out)
    assert sorted(row["label"] for row in rows if "annotation_id" in row) == ["Mirror"] * 3 + ["Tyre"] * 6
