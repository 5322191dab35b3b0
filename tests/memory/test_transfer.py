import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from markdown_it import MarkdownIt

from insightseg_core.data.arrays import pack
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy, Rule
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.submissions import build_episode
from insightseg_core.errors import InputError, LimitError
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory import records
from insightseg_core.memory.archive import MANIFEST
from insightseg_core.memory.markdown import to_markdown
from insightseg_core.memory.memory import Memory, list_memories
from insightseg_core.memory.model import Learned
from insightseg_core.memory.steering import Steering
from insightseg_core.memory.transfer import export_memory, import_memory
from tests.memory.making import POSTERS, RIDERS, added, deleted, picture, teach, view
from tests.memory.sample import fill

LAST = "episodes/1/episode.json"


@pytest.fixture
def exported(memory, tmp_path):
    teach(memory, deleted("a", 1), added("b", 2))
    (tmp_path / "out").mkdir()
    export_memory(memory, tmp_path / "out/memory.zip")
    return tmp_path / "out/memory.zip"


def rewrite(path, name, change, compression=zipfile.ZIP_DEFLATED):
    """`change` is a member's new bytes, None to drop it, or a function that alters its JSON."""
    with zipfile.ZipFile(path) as old:
        members = {each: old.read(each) for each in old.namelist()}
    if callable(change):
        change(data := json.loads(members[name]))
        change = json.dumps(data)
    with zipfile.ZipFile(path, "w", compression) as new:
        for each, data in {**members, name: change}.items():
            if data is not None:
                new.writestr(each, data)


def test_a_whole_memory_moves(memory, stored, tmp_path):
    fill(memory)
    text = "\0 \udce9 <b>"
    teach(memory, deleted("odd", 50, text, note=text, teacher=text, task=text))
    count = export_memory(memory, tmp_path / "m.zip")
    assert import_memory(stored, tmp_path / "m.zip", recompute=False) == count == len(memory.origins())
    assert view(stored) == view(memory)
    assert (stored.controls(), stored.origins()) == (memory.controls(), memory.origins())
    assert stored.unanalysed() == memory.unanalysed() != []
    for key in memory.origins():
        ours, theirs = memory.episode(key), stored.episode(key)
        assert replace(theirs, picture=ours.picture) == ours
        assert np.array_equal(theirs.picture.pixels, ours.picture.pixels)
    assert not deleted("retracted", 99).into(stored)
    assert stored.is_purged(picture("purged").digest)


def test_a_memory_in_use_takes_an_import_only_as_a_merge(database, exported):
    target = Memory(database, "target")
    teach(target, deleted("a", 7, POSTERS))
    with pytest.raises(InputError, match="'target' is not empty"):
        import_memory(target, exported)
    assert [import_memory(target, exported, merge=True) for _ in range(2)] == [1, 0]
    assert {key: origin.time for key, origin in target.origins().items()} == {"a": 7, "b": 2}


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (MANIFEST, None, "not a whole export"),
        (MANIFEST, b"[" * 100_000, "not a whole export"),
        (MANIFEST, lambda data: data.update(format=2), "format 2.*upgrade"),
        (MANIFEST, lambda data: data.update(episodes=10**12), "episodes/2"),
        (MANIFEST, lambda data: data["overrides"].append({"action": "run", "wordings": []}), "overrides.0.action"),
        (LAST, lambda data: data.update(time="NaN"), "time"),
        (LAST, lambda data: data["lessons"][0].update(index=5), "has no correction"),
        (LAST, lambda data: data["body"]["submitted"][0].update(note=5), "note"),
        (LAST, lambda data: data["body"]["policy"].update(labels=["car"]), "label that its episode lacks"),
        (LAST, lambda data: data["body"]["submitted"][0]["mask"].update(counts=[48 * 96]), "is empty"),
        (LAST, lambda data: data["body"]["policy"].update(rules=[{"text": 5}]), "policy.rules"),
        (LAST, lambda data: data["body"]["submitted"][0]["mask"].update(size=[12_000, 12_000]), "image's size"),
        (LAST, lambda data: data["body"]["corrections"][0].update(previous_label=["car"]), "previous_label"),
        (LAST, lambda data: data["body"]["submitted"][0].update(score=[1]), "score"),
        ("episodes/1/image.webp", b"<html>", "not an image"),
        ("episodes/1/regions.safetensors", b"\x80\x04K\x01.", "not a whole export"),  # a pickle
        ("episodes/1/0.safetensors", pack({"text": np.ones(3, np.float32)}), "does not fit its encoder"),
        ("episodes/1/0.jpg", 65 * 2**20, "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_export_is_refused_before_anything_is_written(database, exported, name, change, message):
    rewrite(exported, name, bytes(change) if isinstance(change, int) else change)
    with pytest.raises(InputError, match=f"memory.zip.*{message}"):
        import_memory(Memory(database, "target"), exported)
    assert list_memories(database) == ["default"]


def test_an_image_of_many_long_thin_regions_moves(memory, tmp_path):
    shape = (1344, 1344)
    lines = [Region("Wire", Mask.from_dense(np.eye(1344, k=k, dtype=bool))) for k in range(-240, 240, 4)]
    image = Picture("wires.png", "0" * 64, shape, np.zeros((*shape, 3), np.uint8))
    episode = build_episode(Submission(Origin("a", 1), image, Policy(("Wire",)), tuple(lines)), Prediction(shape))
    memory.save(episode, Learned("test", (), {}))
    export_memory(memory, tmp_path / "m.zip")
    assert import_memory(target := Memory(memory.database, "target"), tmp_path / "m.zip") == 1
    assert target.episode("a").submitted == tuple(lines)


def test_what_could_not_be_imported_is_not_stored_either(database, exported, monkeypatch):
    monkeypatch.setattr(records, "MAX_MASK_PIXELS", 1000)
    for store in (added("c", 3).into, lambda memory: import_memory(memory, exported)):
        with pytest.raises(LimitError, match="past the limit"):
            store(Memory(database, "target"))


def test_a_files_evidence_is_used_only_when_it_is_trusted(database, exported):
    careful, trusting = Memory(database, "careful"), Memory(database, "trusting")
    import_memory(careful, exported)
    import_memory(trusting, exported, recompute=False)
    assert (careful.outdated("test"), trusting.outdated("test")) == (["a", "b"], [])
    snapshot = careful.snapshot()
    assert [snapshot.regions(episode) for episode in snapshot.episodes] == [None, None]


def test_a_cut_or_missing_file_is_named(database, exported):
    exported.write_bytes(exported.read_bytes()[:2000])
    for path in (exported, exported.with_name("absent.zip"), exported.parent):
        with pytest.raises(InputError, match=path.name):
            import_memory(Memory(database, "target"), path)


def test_an_import_extracts_nothing(database, exported, tmp_path, monkeypatch):
    rewrite(exported, "../stray.txt", b"stray")
    monkeypatch.chdir(exported.parent)
    before = set(tmp_path.rglob("*"))
    assert import_memory(Memory(database, "target"), exported) == 2
    assert set(tmp_path.rglob("*")) == before


def test_markdown_reads_back_as_rules_of_each_label_and_text_stays_text(memory):
    odd = "1. <script>x</script> [a](b) *c* & `d`\n# e"
    *_, retired = teach(memory, deleted("a", 1), deleted("b", 2, odd, "car"), deleted("c", 3, POSTERS))
    Steering(memory).retire(retired.id)
    markdown = to_markdown(memory.snapshot().insights)
    assert parse_policy(["person", "car"], markdown).rules == (
        Rule(odd.replace("\n", " "), "car"),
        Rule(RIDERS, "person"),
    )
    assert not [tag for tag in ("<script", "<a", "<em", "<code") if tag in MarkdownIt().render(markdown)]
