"""The logistic regression, and the two fits that are built on it."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.special import softmax

from insightseg_core.data.masks import Mask
from insightseg_core.learning.detector.edges import fit_edges, sample_edges
from insightseg_core.learning.evidence import PixelEvidence
from insightseg_core.learning.logistic import fit_logistic
from insightseg_core.learning.pixels.classifier import (
    classify,
    fit_classifier,
    pixel_examples,
    pixel_logits,
    sample_scene,
)
from insightseg_core.learning.pixels.instances import clumps, split
from insightseg_core.models.outlines import Outline
from tests.learning.known import episode
from tests.support.fakes import BLUE, GREEN, SHAPE, picture

NO_CAUSES, NOTHING = SimpleNamespace(pixels=np.zeros(SHAPE, np.int32)), Mask.empty(SHAPE)
BLANK_PATCHES = np.zeros((6, 8, 4), np.float32)


def disc(x, y, radius):
    return Mask.from_dense(cv2.circle(np.zeros(SHAPE, np.uint8), (x, y), radius, 1, cv2.FILLED))


def test_logistic_regression_recovers_the_coefficients_that_made_the_data():
    rng, true = np.random.default_rng(0), np.float32([[2, -1], [0, 1.5], [-1, 0.5]])
    rows, offset = rng.normal(size=(20_000, 3)).astype(np.float32), np.float32([[1], [-1]])
    chances = softmax(np.column_stack([np.zeros(len(rows)), rows @ true + offset.T]), axis=1)
    target = (rng.random((len(rows), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    weight, ridge = np.ones(len(rows), np.float32), np.full(3, 0.01, np.float32)
    assert fit_logistic(rows, target, weight, ridge, 0 * true, offset) == pytest.approx(true, abs=0.1)


def outline_of(radius):
    rows, columns = np.indices(SHAPE)
    return Outline(SHAPE, (0, 0, *SHAPE[::-1]), np.float32(radius + 0.3 - np.hypot(columns - 64, rows - 48)))


def edge_fit(radii, looser):
    rng, episodes = np.random.default_rng(0), []
    for number, radius in enumerate(radii):
        outlined = [(outline_of(radius), 0, outline_of(radius + looser).mask(), NOTHING)]
        episodes.append((episode(number), PixelEvidence(None, sample_edges(outlined, BLANK_PATCHES, NO_CAUSES, rng))))
    return fit_edges(episodes, "Person", parts=False)


def test_a_team_that_draws_three_pixels_wider_gets_such_outlines():
    plain, wanted = outline_of(23), outline_of(26).mask()
    assert plain.mask().iou(wanted) < 0.8
    assert edge_fit(range(15, 33, 3), 3).redraw(plain, None).iou(wanted) > 0.96


@pytest.mark.parametrize(("radii", "looser"), [(range(15, 33, 3), 0), ((15, 20, 25), 3)])
def test_outlines_are_left_alone_without_a_gain_or_with_too_few_episodes(radii, looser):
    assert edge_fit(radii, looser) is None


def two_plants(shift):
    boxes = (10 + shift, 10, 40 + shift, 50), (80, 30 + shift, 110, 70 + shift)
    return picture((GREEN, boxes[0]), (BLUE, boxes[1]), seed=shift), [Mask.from_box(SHAPE, box) for box in boxes]


@pytest.mark.parametrize("unasked", [0, 3])
def test_pixels_get_their_colours_label_also_beside_episodes_that_lacked_that_label(unasked):
    rng, episodes = np.random.default_rng(0), []
    for number in range(4 + unasked):
        image, masks = two_plants(2 * number)
        labels = ("Crop", "Weed")[: 1 if number >= 4 else 2]
        scene = sample_scene(image, list(enumerate(masks[: len(labels)])), NOTHING, BLANK_PATCHES, NO_CAUSES, rng)
        episodes.append((episode(number, labels=labels), PixelEvidence(scene, None)))
    examples = pixel_examples(episodes, ["Crop", "Weed"])
    coef, held_out = fit_classifier(examples, len(episodes))
    assert (held_out == examples.target).mean() > 0.97
    image, masks = two_plants(15)
    targets, _ = classify(pixel_logits(image, BLANK_PATCHES, coef), 4, gapless=False)
    assert min(Mask.from_dense(targets == target).iou(mask) for target, mask in enumerate(masks, 1)) > 0.95


def test_touching_objects_are_split_at_their_typical_size_and_a_single_one_is_not():
    left, right, alone = disc(30, 48, 14), disc(56, 48, 14), disc(105, 48, 14)
    pair, single = clumps(left | right | alone)
    halves = sorted(split(pair, 28), key=lambda mask: mask.left)
    assert [half.iou(whole) > 0.9 for half, whole in zip(halves, (left, right), strict=True)] == [True, True]
    assert (split(single, 28), split(pair, 0)) == ([alone], [pair])
