import json
import math
import runpy

import cv2
import numpy as np
import pytest

from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.data.scoring import EDITS, score_image, summarise
from insightseg_core.formats.coco import read_coco
from tests.support.needs import shared

SHAPE = (200, 300)


def region(*boxes, label="a"):
    return Region(label, Mask.union(SHAPE, (Mask.from_box(SHAPE, box) for box in boxes)))


LEFT, RIGHT = (10, 10, 60, 110), (200, 10, 250, 110)


@pytest.mark.parametrize(
    ("truth", "predicted", "ignored", "expected"),
    [
        ([region(LEFT)], [region(LEFT, label="A")], [], {"giou": 100, "dice": 100, "fixes": 0}),
        ([region(LEFT)], [], [], {"giou": 0, "recall": 0, "missed": 1, "fixes": 1}),
        ([], [region(LEFT)], [], {"giou": 0, "precision": 0, "false": 1, "fixes": 1}),
        ([region(LEFT)], [region(LEFT, label="b")], [], {"giou": 0, "missed": 1, "false": 1}),
        ([region(LEFT)], [region((10, 10, 60, 70))], [], {"giou": 60, "dice": 75, "recall": 60, "parts": 1}),
        ([region(LEFT)], [region((10, 10, 60, 135))], [], {"precision": 80, "recall": 100, "parts": 1}),
        ([region(LEFT)], [region((10, 10, 61, 110))], [], {"fixes": 0}),
        ([region(LEFT), region(RIGHT)], [region(LEFT, RIGHT)], [], {"giou": 100, "merged": 1, "fixes": 1}),
        ([region(LEFT)], [region(LEFT, RIGHT)], [], {"giou": 50, "false": 1, "fixes": 1}),
        ([region(LEFT)], [region(LEFT), region(RIGHT)], [region(RIGHT)], {"giou": 100, "fixes": 0}),
        ([region(LEFT)], [region(LEFT), region(RIGHT)], [region(RIGHT, label="b")], {"giou": 50, "false": 1}),
    ],
)
def test_one_image(truth, predicted, ignored, expected):
    figures = summarise([score_image(SHAPE, truth, predicted, ignored)])
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_giou_is_a_mean_over_pairs_and_ciou_pools_pixels():
    small = region((0, 0, 10, 50))
    figures = summarise(
        [
            score_image(SHAPE, [region(LEFT)], [region(LEFT)]),
            score_image(SHAPE, [small], []),
            score_image(SHAPE, [], []),
        ]
    )
    assert (figures["giou"], figures["ciou"], figures["fixes"]) == pytest.approx((50, 100 * 5000 / 5500, 1 / 3))


def test_a_mean_over_nothing_is_not_a_number():
    figures = summarise([score_image(SHAPE, [], [])])
    assert math.isnan(figures["giou"])
    assert figures["fixes"] == 0


def scribble(generator, shape):
    canvas = np.zeros(shape, np.uint8)
    for _ in range(generator.integers(1, 4)):
        centre = generator.integers(shape[::-1]).tolist()
        radii = generator.integers(1, generator.choice([5, 40]), 2).tolist()
        cv2.ellipse(canvas, centre, radii, float(generator.integers(180)), 0, 360, 1, -1)
    return Mask.from_dense(canvas)


def spoil(generator, regions, shape, labels):
    """A prediction with every kind of mistake."""
    predicted = [Region(str(generator.choice(labels)), scribble(generator, shape))]
    for original in regions:
        mask = Mask.from_dense(np.roll(original.mask.dense(), generator.integers(-4, 5, 2), (0, 1)))
        other = regions[generator.integers(len(regions))].mask
        options = [mask, mask | scribble(generator, shape), mask - scribble(generator, shape), mask | other, None]
        if chosen := options[generator.integers(len(options))]:
            predicted.append(Region(original.label, chosen))
    return predicted


def assert_agrees_with_reference(images, labels):
    """`images` holds (shape, truth, predicted, ignored)."""
    reference = runpy.run_path(str(shared("tools/score.py")))
    pairs = []
    for shape, *sides in images:
        tally, own = score_image(shape, *sides), []
        for label in labels:
            truth, predicted, ignored = ([r.mask.dense() for r in side if r.label == label] for side in sides)
            own.append(reference["compare"](truth, ignored, predicted, shape))
        for field in (*EDITS, "intersection", "union"):
            assert getattr(tally, field) == sum(pair[field] for pair in own), field
        pairs += own
    expected = reference["summarise"](pairs, len(images))
    figures = summarise(score_image(*image) for image in images)
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=0.0051)
    return expected


def test_agrees_with_the_reference_scorer_on_random_masks():
    generator, images = np.random.default_rng(0), []
    for _ in range(150):
        shape = tuple(generator.integers(60, 260, 2).tolist())
        truth, ignored = (
            [Region(str(generator.choice(["a", "b"])), scribble(generator, shape)) for _ in range(count)]
            for count in (generator.integers(5), generator.integers(2))
        )
        images.append((shape, truth, spoil(generator, truth + ignored, shape, ["a", "b"]), ignored))
    expected = assert_agrees_with_reference(images, ["a", "b"])
    assert all(expected[kind] > 0 for kind in EDITS)


@pytest.mark.parametrize("name", ["streets", "everyday"])
def test_agrees_with_the_reference_scorer_on_real_masks(name):
    coco = read_coco(json.loads(shared(f"datasets/{name}/teach.json").read_text()))
    generator, images = np.random.default_rng(0), []
    for image in coco.images[:8]:
        truth = image.truth(image.shape)
        predicted = spoil(generator, truth.regions + truth.ignored, image.shape, coco.labels)
        images.append((image.shape, truth.regions, predicted, truth.ignored))
    assert_agrees_with_reference(images, coco.labels)
