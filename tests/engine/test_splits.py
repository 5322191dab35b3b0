"""Splits and merges teach whether touching objects are one region."""

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.memory.transfer import export_memory, import_memory
from tests.engine.test_loop import PEOPLE, teach
from tests.support.fakes import GREEN, PINK, RED, SHAPE, picture, region

CELLS = parse_policy(["Cell"])
ONE, OTHER = (16, 12, 52, 48), (52, 40, 88, 76)  # they touch at a corner
PAIR = [(GREEN, ONE), (GREEN, OTHER)]
APART = [region("Cell", ONE), region("Cell", OTHER)]


def as_one(regions):
    return [Region(regions[0].label, Mask.union(SHAPE, (it.mask for it in regions)))]


def served(engine, memory, scene=PAIR, policy=CELLS):
    return engine.predict(picture(*scene, seed=99), policy, memory).regions


def insight_of(memory, kind):
    (insight,) = (it for it in memory.snapshot().insights if it.kind is kind)
    return insight


def test_a_split_divides_the_next_clump_until_it_is_retired(engine, memory, tmp_path):
    teach(engine, memory, [(GREEN, ONE)], APART[:1], [1], CELLS)
    assert len(served(engine, memory)) == 1
    teach(engine, memory, PAIR, APART, [2, 3], CELLS, live=True)
    insight = insight_of(memory, CorrectionKind.SPLIT)
    assert (insight.text, insight.lessons) == ("Give each of several touching objects its own Cell region.", 1)
    assert [insight.id in it.insights for it in served(engine, memory)] == [True, True]

    export_memory(memory, tmp_path / "memory.zip")
    import_memory(copy := Memory(memory.database, "copy"), tmp_path / "memory.zip")
    assert insight_of(copy, CorrectionKind.SPLIT).id == insight.id

    Steering(memory).retire(insight.id)
    assert len(served(engine, memory)) == 1


def test_a_merge_keeps_the_next_clump_whole_until_it_is_retired(engine, memory):
    teach(engine, memory, PAIR, APART, [1], CELLS)
    assert len(served(engine, memory)) == 2
    teach(engine, memory, PAIR, as_one(APART), [2], CELLS, live=True)
    assert len(served(engine, memory)) == 1
    Steering(memory).retire(insight_of(memory, CorrectionKind.MERGED).id)
    assert len(served(engine, memory)) == 2


def test_detected_objects_are_joined_after_two_merges_and_parted_again_by_a_split(engine, memory):
    scene, two = [(RED, ONE), (PINK, OTHER)], [region("Pedestrian", ONE), region("Pedestrian", OTHER)]
    counts = []
    for seed, submitted in enumerate([as_one(two), as_one(two), two]):
        teach(engine, memory, scene, submitted, [seed], live=True)
        counts.append(len(served(engine, memory, scene, PEOPLE)))
    assert counts == [2, 1, 2]
    assert insight_of(memory, CorrectionKind.MERGED).overruled == 1
