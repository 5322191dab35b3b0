"""Steering, through the engine: annotators delete pink shapes, which the detector takes for people."""

from dataclasses import replace

import numpy as np
import pytest

from insightseg.service.erasing import purge_image
from insightseg_core.data.arrays import pack
from insightseg_core.data.episodes import Origin, Source, Submission
from insightseg_core.data.insights import InsightState
from insightseg_core.data.policy import Policy
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.memory.transfer import export_memory, import_memory
from tests.memory.test_transfer import rewrite
from tests.support.fakes import PINK, RED, fake_engine, picture, region

POLICY = Policy(("person",))
WALKER, RIDER = (10, 10, 40, 70), (70, 20, 100, 80)


def scene(seed):
    return picture((RED, WALKER), (PINK, RIDER), seed=seed)


@pytest.fixture
def engine(tmp_path):
    return fake_engine(tmp_path / "home")


def review(engine, memory, seed, boxes, *, served=True, source=Source.PERSON):
    origin = Origin(f"e{seed}", seed, "ann", source, str(seed))
    shown = engine.predict(scene(seed), POLICY, memory) if served else None
    engine.learn(Submission(origin, scene(seed), POLICY, tuple(region("person", box) for box in boxes), shown), memory)


def teach(engine, memory, seeds=range(4)):
    for seed in seeds:
        review(engine, memory, seed, [WALKER], served=False)
    return memory.snapshot().insights


def suppresses(engine, memory, policy=POLICY):
    return len(engine.predict(scene(999), policy, memory).regions) == 1


def test_retiring_restoring_excluding_and_moving(engine, memory, tmp_path):
    (found,), steering = teach(engine, memory), Steering(memory)
    assert suppresses(engine, memory)
    steering.retire(found.id)
    assert not suppresses(engine, memory)
    steering.restore(found.id)
    assert suppresses(engine, memory)
    steering.exclude("ann")
    assert not suppresses(engine, memory)
    steering.include("ann")
    export_memory(memory, tmp_path / "m.zip")
    import_memory(copy := Memory(memory.database, "copy"), tmp_path / "m.zip")
    (elsewhere := fake_engine(tmp_path / "elsewhere")).update(copy)
    assert suppresses(elsewhere, copy)


def test_pausing_and_approval(engine, memory):
    steering = Steering(memory)
    steering.pause()
    steering.require_approval()
    assert teach(engine, memory) == ()
    steering.pause(False)
    assert not suppresses(engine, memory)
    steering.approve(memory.snapshot().insights[0].id)
    assert suppresses(engine, memory)


def test_a_renamed_label_predicts_as_before(engine, memory):
    teach(engine, memory)
    Steering(memory).rename_label("person", "class A")
    assert suppresses(engine, memory, Policy(("class A",)))


@pytest.mark.parametrize("served", [True, False])
def test_when_the_policy_flips_the_old_insight_goes_stale(engine, memory, served):
    (found,) = teach(engine, memory, range(8))
    for seed in range(10, 18):
        review(engine, memory, seed, [WALKER, RIDER], served=served)
    assert (memory.snapshot().insights[0].id, memory.snapshot().insights[0].state) == (found.id, InsightState.STALE)
    assert not suppresses(engine, memory)
    Steering(memory).restore(found.id)
    assert memory.snapshot().insights[0].state is InsightState.ACTIVE


def test_one_slip_does_not_bring_back_an_overruled_insight(engine, memory):
    teach(engine, memory, range(8))
    for seed in range(10, 18):
        review(engine, memory, seed, [WALKER, RIDER])
    review(engine, memory, 18, [WALKER])
    assert not suppresses(engine, memory)


def test_evidence_in_an_older_releases_arrays_is_read_past_and_then_recomputed(engine, memory, monkeypatch, caplog):
    save = memory.save

    def save_as_before(episode, learned):
        renamed = {part: {f"old_{k}": v for k, v in arrays.items()} for part, arrays in learned.evidence.items()}
        return save(episode, replace(learned, encoder="an older release", evidence=renamed))

    with monkeypatch.context() as patch:
        patch.setattr(memory, "save", save_as_before)
        for seed in range(5):
            image = picture((RED, WALKER), seed=seed) if seed else scene(seed)
            engine.learn(Submission(Origin(f"e{seed}", seed), image, POLICY, (region("person", WALKER),)), memory)
    (found,) = memory.snapshot().insights
    assert "older release" in caplog.text
    engine.update(memory)
    assert suppresses(engine, memory)
    assert [each.id for each in memory.snapshot().insights] == [found.id]


@pytest.mark.parametrize("part", ["regions", "pixels"])
def test_altered_evidence_in_an_import_is_recomputed(engine, memory, tmp_path, part):
    teach(engine, memory)
    export_memory(memory, path := tmp_path / "m.zip")
    rewrite(path, f"episodes/1/{part}.safetensors", pack({"cause": np.full(3, 99), "edge_label": np.zeros(2)}))
    import_memory(copy := Memory(memory.database, "copy"), path, recompute=False)
    import_memory(distrusted := Memory(memory.database, "distrusted"), path)
    assert copy.outdated(engine.perception.encoder) == ["e1"]
    assert len(distrusted.outdated(engine.perception.encoder)) == 4
    for imported in (copy, distrusted):
        engine.update(imported)
        assert suppresses(engine, imported)
        assert imported.snapshot().digest == memory.snapshot().digest


def test_the_supervisor_cannot_make_a_persons_insight_stale(engine, memory):
    teach(engine, memory)
    for seed in range(10, 16):
        review(engine, memory, seed, [WALKER, RIDER], served=False, source=Source.SUPERVISOR)
    assert memory.snapshot().insights[0].state is InsightState.ACTIVE


def test_a_purge_drops_the_cached_features(engine, memory, tmp_path):
    teach(engine, memory, [0])
    cache = tmp_path / "home/cache"
    others = set(cache.iterdir())
    teach(engine, memory, [1])
    own = set(cache.iterdir()) - others
    assert purge_image(memory, tmp_path / "home", scene(1).digest) == 1
    assert own
    assert set(cache.iterdir()) == others
