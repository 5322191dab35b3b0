"""What an audit takes into account, and what it must not."""

import numpy as np
import pytest

from insightseg_core.data.policy import Policy
from insightseg_core.evaluation.audit import folds
from insightseg_core.evaluation.audit.findings import Mistake
from insightseg_core.evaluation.audit.run import Audit
from insightseg_core.evaluation.audit.scenes import scenes_of
from insightseg_core.formats.labelled import Example, Truth
from tests.audit.garage import LABELS, objects, png, wheels_as_mirrors
from tests.support.fakes import GREEN, RED, draw, fake_perception, picture, region


def example(seed, found=None, image=None, **fields):
    truth = Truth(tuple(region(*it) for it in (objects(seed) if found is None else found)), **fields)
    return Example(f"{seed}.png", image or png(seed), lambda _: truth)


@pytest.fixture
def audit(tmp_path):
    def run(examples, labels=LABELS, unreviewed=()):
        return Audit(fake_perception(tmp_path), examples, Policy(labels)).run(unreviewed)

    return run


def test_silence_is_no_mistake_and_neither_is_a_label_that_only_one_image_has(audit):
    examples = [
        example(0, objects(0)[:2], unasked=frozenset({"mirror"})),
        example(1, objects(1)[:2], ignored=(region(*objects(1)[2]),)),
        example(2, [("Plant", (40, 30, 70, 60))], draw((GREEN, (40, 30, 70, 60)))),
        example(3, objects(3)[:2]),
        *map(example, range(4, 8)),
    ]
    worst, *others = audit(examples, (*LABELS, "Plant"))
    assert (worst.place.example, worst.kind, worst.place.label) == (3, Mistake.MISSED_OBJECT, "Mirror")
    assert max(it.score for it in others) < 0.2


@pytest.mark.parametrize(
    ("seeds", "unreviewed"), [([4] * 3, ()), (range(4, 10), range(4, 10))], ids=["copies", "accepted in bulk"]
)
def test_a_mistake_is_not_vouched_for_by(audit, seeds, unreviewed):
    wrong = [example(seed, wheels_as_mirrors(seed)) for seed in seeds]
    findings = audit([*map(example, range(4)), *wrong], unreviewed=unreviewed)
    worst = {(it.place.example, it.place.region_id, it.suggested_label) for it in findings[: 2 * len(wrong)]}
    assert worst == {(index, number, "Wheel") for index in range(4, 4 + len(wrong)) for number in "12"}


def test_a_crowded_image_that_is_unlike_the_others_does_not_bury_a_mistake(audit):
    boxes = [(left, top, left + 12, top + 12) for left in range(6, 120, 20) for top in (6, 26, 46)]
    found, stray = [("Wheel", box) for box in boxes], ("Wheel", (50, 74, 62, 86))

    def crowd(seed, colour, regions):
        return example(seed, regions, draw(*((colour, box) for box in boxes), seed=seed))

    examples = [crowd(0, RED, [stray, *found]), crowd(1, GREEN, found), *(crowd(n, RED, found) for n in range(2, 6))]
    worst, second, *_ = audit(examples, ("Wheel",))
    assert (worst.place.example, worst.place.region_id, worst.kind) == (0, "1", Mistake.STRAY_REGION)
    assert worst.score > 5 * second.score


def test_a_rare_label_is_learned_and_falls_into_different_folds():
    labels_of = {f"common {number}": {"Wheel"} for number in range(1000)}
    labels_of |= {f"rare {number}": {"Wheel", "Horn"} for number in range(4)} | {"empty": set()}
    rare, rng = [digest for digest in labels_of if "rare" in digest], np.random.default_rng(0)
    teachers, fold_of = folds.choose_teachers(labels_of, rng), folds.deal_folds(labels_of, rng)
    assert len(teachers) == folds.MOST_TEACHERS and teachers >= {*rare, "empty"}
    assert len({fold_of[digest] for digest in rare}) == 4


def test_each_small_object_of_a_large_image_is_judged_whole_in_one_tile():
    shape, boxes = (600, 2800), [(left, 290, left + 30, 320) for left in range(10, 2750, 55)]
    truth = Truth(tuple(region("Wheel", box, shape) for box in boxes))
    scenes = list(scenes_of(picture(*((RED, box) for box in boxes), shape=shape), truth, ["Wheel"]))
    judged = [(scene, mark) for scene in scenes for mark in scene.marks if mark.index is not None]
    assert len(scenes) > 1 and sorted(mark.index for _, mark in judged) == list(range(len(boxes)))
    for scene, mark in judged:
        assert scene.tile.place(mark.mask).iou(truth.regions[mark.index].mask) > 0.85
