"""The commands and programs in the docs of the release at commit eeb43e9, as they stand there."""

import io
import json
import shlex
from pathlib import Path

import pytest
import typer

from insightseg.cli.main import build_app
from tests.files.support import coco, counts_in, scene, scenes, stored, write

ON_FILES = """
evaluate photos/ finished.json
evaluate photos/ export.json --guidelines guidelines.md --limit 60
learn photos/ finished.json
learn finished/ finished.json --guidelines guidelines.md
label new/ --labels Person,Car --out masks.json
label new/ --labels Person,Car --guidelines guidelines.md --out new.json
insights list
memories
insights list --memory project-3
insights retire 18d5 --memory project-3
insights export streets.zip --memory project-3
insights import streets.zip --memory streets
insights export learned.md --memory project-3
backup backup.db
restore backup.db
"""

# What these do with Label Studio and a VLM is tested in tests/label_studio, tests/server and tests/vlm.
WITH_SERVERS = """
studio
studio photos/ --labels Person,Car --guidelines rules.md
serve
serve --vlm gemini
connect --project 3 --backend-url http://localhost:9090
doctor
prelabel --project 3
prelabel --project 3 --dry-run
prelabel --project 3 --tasks 8,20-40 --vlm gemini --refine
label photos --labels Pedestrian --guidelines rules.md --vlm gemini --refine --out labels.json
label photos --labels Car --vlm openai:qwen3-vl:8b --out labels.json
"""

LABELLER = """
from insightseg_core import Labeller

labeller = Labeller.open(["Person"], "Do not label passers-by.", memory="demo")
served = labeller.predict("street.jpg")
subject = max(served.regions, key=lambda region: region.mask.area)
labeller.learn("street.jpg", [subject], served)  # the others were wrong
print([insight.sentence for insight in labeller.insights()])
"""

STEERING = """
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.settings import EngineSettings

memory = Memory(EngineSettings.load().open_database(), "streets")  # the database that the commands use
for insight in memory.snapshot().insights:
    print(insight.id, insight.state, insight.sentence)
    if insight.overruled > insight.fired / 2:
        Steering(memory).retire(insight.id)
"""


@pytest.fixture(autouse=True)
def _files(run):
    scenes("finished", 6)
    scenes("new", 1, start=100)
    write("street.jpg", scene(200))
    for name in ("finished.json", "export.json"):
        write(name, coco(scenes("photos", 6)))
    for name in ("guidelines.md", "rules.md"):
        write(name, b"Do not label passers-by.")


def test_the_commands_on_files(run, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))  # `restore` asks
    run("learn", "photos", "finished.json", "--memory", "project-3")
    (insight,) = json.loads(run("insights", "list", "--json", "--memory", "project-3").out)
    for line in ON_FILES.strip().splitlines():
        run(*shlex.split(line.replace("18d5", insight["id"][:4])))
    assert counts_in("masks.json") == counts_in("new.json") == {"100.png": 1}
    assert Path("learned.md").exists()

    (insight,) = json.loads(run("insights", "list", "--json", "--memory", "streets").out)
    exec(STEERING, {})
    assert capsys.readouterr().out == f"{insight['id']} retired {insight['sentence']}\n"


@pytest.mark.parametrize("line", WITH_SERVERS.strip().splitlines())
def test_the_other_commands_take_the_same_arguments(line):
    name, *arguments = shlex.split(line)
    assert typer.main.get_command(build_app()).commands[name].make_context(name, arguments).args == []


def test_the_labeller(capsys):
    exec(LABELLER, {})
    with stored("demo") as memory:
        (insight,) = memory.snapshot().insights
    assert insight.sentence.startswith("Do not label")
    assert capsys.readouterr().out == f"{[insight.sentence]}\n"
