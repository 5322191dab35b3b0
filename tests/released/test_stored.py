"""What the release at commit eeb43e9 stored opens whole, with people's edits and retirements, and predicts the same."""

import gzip
import json
from pathlib import Path

import pytest

from insightseg.settings import Settings
from insightseg_core.memory.database import FILE_NAME
from tests.files.support import stored, write
from tests.released.write_format_1 import LABELS, OUT


def unpacked(name, path=None):
    return write(path or name, gzip.decompress((OUT / f"{name}.gz").read_bytes()))


WAYS_IN = {
    "database": lambda run: unpacked("backup.db", Settings.load().home / FILE_NAME),
    "backup": lambda run: run("restore", unpacked("backup.db")),
    "export": lambda run: run("insights", "import", unpacked("export.zip")),
    "trusted export": lambda run: run("insights", "import", unpacked("export.zip"), "--trust"),
}


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_it_has_the_same_insights_and_gives_the_same_labels(run, way_in):
    WAYS_IN[way_in](run)
    with stored() as memory:
        outdated = memory.outdated(Settings.load().perception().encoder)
        assert (len(memory.origins()), len(outdated)) == (6, 6)

    write("new/new.png", (OUT / "new.png").read_bytes())
    run("label", "new", "--labels", LABELS, "--out", "new.json")
    now, then = (json.loads(path.read_text()) for path in (Path("new.json"), OUT / "new.json"))
    then["images"][0]["score"] = 0.5176  # counts outlines too, which that release's did not
    for entry in (*then["images"], *then["annotations"]):
        entry["score"] = pytest.approx(entry["score"], abs=1e-3)
    assert now == {**then, "info": now["info"], "insights": now["insights"]}
    assert [each["id"] for each in now["insights"]] == [each["id"] for each in then["insights"]]

    # Only a sentence that a person wrote is stored. The others are worded anew from the episodes.
    insights, listed = (
        json.loads((OUT / "insights.json").read_text()),
        json.loads(run("insights", "list", "--json").out),
    )
    kept = insights[0].keys() - {"text", "sentence"}
    assert [{name: each[name] for name in kept} for each in listed] == [
        {name: each[name] for name in kept} for each in insights
    ]
    assert [each["state"] for each in listed] == ["active", "retired", "active"]
    assert listed[2]["text"] == insights[2]["text"] == "Leave out people in pink."
    assert listed[1]["support"].startswith("Deleted 6 of 6 predicted Car regions.")
