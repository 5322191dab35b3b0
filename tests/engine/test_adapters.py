"""Adapters on stand-in models: what they change, and when they are trained, used and taken back."""

from dataclasses import replace

import numpy as np
import pytest

from insightseg_core.agents import adapting
from insightseg_core.api import Labeller
from insightseg_core.data.clicking import ANY_LABEL
from insightseg_core.data.episodes import Origin, Source, Submission
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.learning.adapters import fitting
from insightseg_core.learning.adapters.augmentation import augmented, mirrorable
from insightseg_core.learning.adapters.examples import Example
from insightseg_core.learning.adapters.model import Use
from insightseg_core.learning.adapters.prompting import with_first_pass
from insightseg_core.learning.pixels.instances import split_at_cores
from insightseg_core.learning.pixels.shapes import Shapes
from insightseg_core.memory import schema
from insightseg_core.memory.adapters import Basis, save_adapters
from insightseg_core.memory.memory import Memory, list_memories
from insightseg_core.memory.steering import Steering
from insightseg_core.models import head_network
from insightseg_core.models.outlines import Outline
from insightseg_core.pipeline import Engine
from tests.support.fakes import BLUE, GREEN, ORANGE, PINK, RED, SHAPE, fake_perception, picture, region

BODY, HAT, BOTH, RIGHT = (16, 32, 48, 80), (16, 26, 48, 32), (16, 26, 48, 80), (72, 24, 104, 72)
WITH_HAT = (region("Person", BOTH),)
PEOPLE, WEEDS = parse_policy(["Person"]), parse_policy(["Weed"])


@pytest.fixture
def engine(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_PROMPT_STEPS", (5, 0, 5))
    monkeypatch.setattr(fitting, "_HEAD_STEPS", (3, 0, 3))
    return Engine(fake_perception(tmp_path, adapts=True))


def hatted(seed):
    return picture((RED, BODY), (GREEN, HAT), seed=seed)


def teach(engine, memory, seeds, regions=WITH_HAT, **origin):
    for seed in seeds:
        engine.learn(
            Submission(Origin(f"a{seed}", seed, f"user {seed}", **origin), hatted(seed), PEOPLE, regions), memory
        )


def click(engine, memory, label="Person", policy=PEOPLE):
    return engine.segment(hatted(99), points=[(30, 60, True)], label=label, policy=policy, memory=memory).xyxy


def stored(memory):
    with memory.database.read() as connection:
        return len(connection.execute(schema.adapters.select()).all())


@pytest.fixture
def trained(engine, memory):
    teach(engine, memory, range(3))
    engine.adapt(memory)
    return memory


def test_a_click_draws_the_label_as_the_team_does_on_any_server(engine, memory, tmp_path):
    teach(engine, memory, range(3))
    before = memory.snapshot().digest
    assert click(engine, memory) == BODY
    engine.adapt(memory)
    assert click(engine, memory) == click(engine, memory, "person") == click(engine, memory, ANY_LABEL) == BOTH
    assert click(engine, memory, None) == BODY
    assert memory.snapshot().digest != before
    other = Engine(fake_perception(tmp_path / "elsewhere", adapts=True))
    assert click(other, Memory(memory.database, memory.name)) == BOTH
    (person,) = engine.predict(hatted(99), PEOPLE, memory).regions
    assert person.mask.xyxy == BOTH


def test_what_does_not_beat_the_plain_segmenter_on_held_out_images_is_not_used(engine, memory):
    teach(engine, memory, range(3), (region("Person", BODY),))
    engine.adapt(memory)
    assert memory.snapshot().adapters.uses == {"Person": Use(), ANY_LABEL: Use()}
    assert not memory.view().adapters_due


@pytest.mark.parametrize(
    ("take_back", "rows"),
    [
        (lambda memory: memory.retract("a1"), 0),
        (lambda memory: Steering(memory).purge(hatted(1).digest), 0),
        (lambda memory: Steering(memory).exclude("user 1"), 1),
        (lambda memory: Steering(memory).retire(memory.snapshot().insights[0].id), 1),
    ],
    ids=["delete", "purge", "exclude", "retire"],
)
def test_taking_back_stops_their_use_at_once(engine, trained, take_back, rows):
    take_back(trained)
    assert (click(engine, trained), stored(trained)) == (BODY, rows)


def test_a_retired_correction_is_not_trained_on_again_until_it_is_restored(engine, trained):
    ids = [insight.id for insight in trained.snapshot().insights]
    Steering(trained).retire(*ids)
    engine.adapt(trained)
    assert trained.snapshot().adapters_id
    assert click(engine, trained) == BODY
    Steering(trained).restore(*ids)
    engine.adapt(trained)
    assert click(engine, trained) == BOTH


def test_a_renamed_label_gets_adapters_under_its_new_name(engine, trained):
    Steering(trained).rename_label("Person", "Walker")
    engine.adapt(trained)
    assert click(engine, trained, "Walker", parse_policy(["Walker"])) == BOTH


def test_they_are_due_from_three_episodes_and_then_as_the_memory_grows(engine, memory):
    due = []
    for seed in range(12):
        teach(engine, memory, [seed])
        if memory.view().adapters_due:
            due.append(seed + 1)
            snapshot = memory.snapshot()
            save_adapters(memory.database, memory.name, Basis.of(snapshot, snapshot.episodes), snapshot.adapters)
    assert due == [3, 4, 5, 7, 9, 12]


def test_the_supervisor_and_boxes_teach_no_outline(engine, memory):
    teach(engine, memory, range(3), source=Source.SUPERVISOR)
    assert not memory.view().adapters_due
    teach(engine, memory, range(3, 6), (region("Person", BOTH, box_only=True),))
    engine.adapt(memory)
    assert (memory.snapshot().adapters.uses, memory.view().adapters_due) == ({}, False)


@pytest.mark.parametrize("meanwhile", [lambda it: it.retract("a0"), lambda it: Steering(it).delete()])
def test_a_fit_stores_nothing_if_its_work_is_withdrawn_meanwhile(engine, memory, meanwhile):
    teach(engine, memory, range(3))
    for step, _ in enumerate(engine.adapting(memory)):
        if step == 6:
            meanwhile(memory)
            names = list_memories(memory.database)
    assert (stored(memory), list_memories(memory.database)) == (0, names)


def test_a_fit_that_is_cut_short_leaves_the_earlier_adapters(engine, trained):
    teach(engine, trained, [3])
    steps = engine.adapting(trained)
    for _ in range(12):
        next(steps)
    steps.close()
    assert (click(engine, trained), trained.view().adapters_due) == (BOTH, True)


def test_the_sample_is_bounded_and_keeps_a_rare_label(engine, memory):
    policy = parse_policy(["Person", "Car"])
    for seed in range(60):
        regions = (region("Person", BOTH), *[region("Car", RIGHT)] * (seed == 1))
        engine.learn(Submission(Origin(f"a{seed}", seed), hatted(seed), policy, regions), memory)
    keys = [it.episode.origin.key for it in adapting._sample(memory.snapshot().training_set({}).episodes)]
    assert len(keys) == 36
    assert {"a1", "a59"} <= set(keys)


def test_a_click_with_no_label_is_plain_while_the_project_has_a_label_that_is_not_trained(engine, trained):
    assert click(engine, trained, ANY_LABEL, parse_policy(["Person", "Bag"])) == BODY
    assert click(engine, trained, ANY_LABEL, parse_policy(["Car"])) == BODY


def test_the_first_lesson_about_a_label_makes_them_due(engine, memory):
    teach(engine, memory, range(8))
    engine.adapt(memory)
    regions = (*WITH_HAT, region("Weed", RIGHT))
    engine.learn(Submission(Origin("b", 9), hatted(9), parse_policy(["Person", "Weed"]), regions), memory)
    assert memory.view().adapters_due


def test_an_image_that_is_purged_during_a_fit_leaves_no_features(engine, memory, tmp_path):
    teach(engine, memory, range(4))
    for step, _ in enumerate(engine.adapting(memory)):
        if step == 4:
            engine.perception.cache.forget(hatted(1).digest)
            Steering(memory).purge(hatted(1).digest)
    left = set((tmp_path / "cache").iterdir())
    engine.perception.cache.forget(hatted(1).digest)
    assert set((tmp_path / "cache").iterdir()) == left


@pytest.mark.parametrize(
    ("division", "splits", "regrouped", "expected"),
    [
        ("none", True, 5, "none"),
        ("none", True, 6, "density"),
        ("cores", True, 6, "cores"),
        ("cores", False, 6, "density"),
    ],
)
def test_a_split_or_merge_since_the_fit_decides_how_objects_are_divided(division, splits, regrouped, expected):
    shapes, head = (
        Shapes(0, 0.1, splits, False, regrouped=regrouped),
        fitting.Head((), {}, (), np.zeros(0), 5, np.zeros(0)),
    )
    assert shapes.updated(Use(head=0.5, division=division), head).division == expected


def test_a_labeller_trains_them_but_not_right_after_the_lesson_that_made_them_due(engine, memory):
    labeller = Labeller(engine, memory, PEOPLE)
    teach(engine, memory, range(2))
    labeller.learn(hatted(2), [region("Person", BOTH)])
    labeller.predict(hatted(3))
    assert not stored(memory)
    labeller.learn(hatted(3), [region("Person", BOTH)])
    labeller.predict(hatted(4))
    assert click(engine, memory) == BOTH


@pytest.mark.parametrize("closer_look", [True, False])
def test_a_correction_changes_the_next_prediction_although_the_head_disagrees(engine, memory, closer_look):
    def learn(seed, *boxes):
        regions = tuple(region("Weed", box) for _, box in boxes)
        engine.learn(Submission(Origin(f"a{seed}", seed), picture(*boxes, seed=seed), WEEDS, regions), memory)

    def found():
        scene = picture((GREEN, BODY), (ORANGE, RIGHT), seed=9)
        return [
            any(r.mask.iou(Mask.from_box(SHAPE, box)) > 0.7 for r in engine.predict(scene, WEEDS, memory).regions)
            for box in (BODY, RIGHT)
        ]

    for seed in range(3):
        learn(seed, (GREEN, BODY))
    snapshot, source = memory.snapshot(), engine.fit(memory, WEEDS).sources[1]
    weights = {}
    for name, (outputs, inputs, side) in head_network.layers(32 + 8, 1).items():
        weights[name], weights[f"{name}_bias"] = (
            np.zeros(it, np.float32) for it in ((outputs, inputs, side, side), outputs)
        )
    weights["masks_bias"] -= 3  # a head that doubts every pixel
    head = fitting.Head(
        ("Weed",), weights, ("Weed",), source.coef, 2, fitting.fit_finer(engine.perception, [hatted(0)])
    )
    adapters = replace(snapshot.adapters, uses={"Weed": Use(head=0.8, closer_look=closer_look)}, head=head)
    save_adapters(memory.database, memory.name, Basis.of(snapshot, snapshot.episodes), adapters)
    assert found() == [False, False]
    learn(3, (ORANGE, RIGHT))
    assert memory.snapshot().adapters.head is not None
    assert found()[1]


def test_a_moved_view_keeps_its_masks_and_spots_on_the_object(engine):
    example = Example(picture((GREEN, RIGHT)), [region("Weed", RIGHT)], [], ["Weed"], np.ones((256, 256), np.float32))
    views = list(augmented(engine.perception, example, ["Weed"], 6, np.ones(2, bool), np.random.default_rng(0)))
    left = replace(example, regions=[region("Weed", (8, 24, 40, 60))])
    assert [mirrorable(it, ["Weed"]).tolist() for it in ([example] * 2, [example, left])] == [
        [False, True],
        [True, True],
    ]
    assert len({view.masks.tobytes() for view in views}) == 6
    for view in views:
        judged = view.weight[..., 0].repeat(2, axis=0).repeat(2, axis=1) == 255
        green, marked = (view.colour[..., 1] < 100) & judged, (view.masks[..., 0] > 127) & judged
        assert (green & marked).sum() > 0.93 * (green | marked).sum()
        columns, rows = (view.spots[0] * 512).astype(int).T
        assert marked[rows, columns].mean() > 0.8


def test_areas_stay_in_one_piece_and_leave_no_gaps(engine, memory):
    policy, whole = parse_policy(["Meadow", "Lake"]), (0, 0, 128, 96)
    lakes = (8, 8, 40, 40), (88, 56, 120, 88)
    lake = Mask.union(SHAPE, (Mask.from_box(SHAPE, box) for box in lakes))
    regions = Region("Lake", lake), Region("Meadow", Mask.from_box(SHAPE, whole) - lake)
    scene = [(GREEN, whole), *((BLUE, box) for box in lakes)]
    for seed in range(2):
        shifted = picture(*scene, (GREEN, (60, 0, 61, 1)), (PINK, (seed, 95, seed + 1, 96)))
        engine.learn(Submission(Origin(f"a{seed}", seed), shifted, policy, regions), memory)
    found = engine.predict(picture(*scene, (PINK, (52, 40, 76, 56))), policy, memory).regions
    assert sorted(it.label for it in found) == ["Lake", "Meadow"]
    assert sum(it.mask.area for it in found) == 128 * 96
    assert next(it.mask for it in found if it.label == "Lake").overlap(lake) > 0.9 * lake.area


def test_cores_divide_a_clump_and_a_piece_without_one_is_kept():
    pixels, cores = Mask.from_box(SHAPE, (10, 10, 50, 30)) | Mask.from_box(SHAPE, (52, 10, 60, 20)), np.zeros(SHAPE)
    rows, columns = np.indices(SHAPE)
    for x in (19.5, 39.5):
        cores = np.maximum(cores, 6 - np.hypot(rows - 20, columns - x) / 2)
    assert [part.xyxy[0] for part in split_at_cores(pixels, cores, 20)] == [10, 30, 52]


@pytest.mark.parametrize(
    ("points", "box", "expected"),
    [
        ([(80, 30, True)], None, RIGHT),
        ([(30, 60, True)], None, BODY),  # on nothing that the first pass has
        ([(80, 30, True), (90, 60, False), (30, 60, True)], None, BODY),  # the annotator insists
        ([], (70, 20, 110, 80), RIGHT),
    ],
)
def test_a_prompt_leans_on_the_first_pass_where_that_has_a_region(points, box, expected):
    outline = Outline(SHAPE, (0, 0, 128, 96), np.where(Mask.from_box(SHAPE, BODY).dense(), 8.0, -8.0))
    assert with_first_pass(outline, [Mask.from_box(SHAPE, RIGHT)], box, points, 7).mask().xyxy == expected
