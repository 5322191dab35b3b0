"""Labelling each pixel by logistic regression: patches say what and roughly where, and colour gives the edge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from insightseg_core.data.arrays import Floats
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.learning.causes import CauseMap
from insightseg_core.learning.evidence import NO_LABEL, PixelEvidence, SceneSamples
from insightseg_core.learning.logistic import NEVER, fit_logistic
from insightseg_core.learning.sampling import blur, design_matrix, draw, patch_logits, patches_at
from insightseg_core.learning.table import Ints, Table
from insightseg_core.learning.training import EpisodeEvidence

_SAMPLES = 500  # an episode, each of: on a region, beside one, and elsewhere
_LEAST_LABEL_SAMPLES = 30
_MOST_SAMPLES = 30_000  # a fit
_FOLDS = 3
_FOLD_SQUARE = 24  # pixels: where a label is in too few images to hold one out, squares of them stand in
_CUES = 15
_CUE_RIDGE, _PATCH_RIDGE = 0.0003, 0.25
_BALANCE_RANGE = (0.5, 3)  # by how much a label's weight is moved towards the mean, so that a rare one counts too

SURE = 6.0
"""Log-odds are cut off here before they are averaged, so that no model outvotes another by mere confidence."""


@dataclass(frozen=True, eq=False)
class PixelExamples(Table):
    """Samples from many episodes. A `target` is 0 for the background, and counts the fitted labels from 1."""

    samples: SceneSamples
    target: Ints
    weight: Floats
    episode: Ints
    offset: Floats
    """Rows x labels: NEVER for a label that the episode's annotator was not asked for, and otherwise 0."""


def sample_scene(
    picture: Picture,
    regions: Sequence[tuple[int, Mask]],
    ignored: Mask,
    patches: Floats,
    causes: CauseMap,
    rng: np.random.Generator,
) -> SceneSamples:
    """`regions` has each one's label and mask. The smaller lies on top, so that a whole never hides its parts."""
    labels, beneath = np.full((2, *picture.working_shape), NO_LABEL, np.int32)
    for label, mask in sorted(regions, key=lambda region: -region[1].area):
        left, top, right, bottom = mask.xyxy
        upper, lower = labels[top:bottom, left:right], beneath[top:bottom, left:right]
        covered = mask.pixels & (upper != label)
        lower[covered], upper[covered] = upper[covered], label
    truth = sorted({label for label, _ in regions})
    reach = 2 * round(patch_side(picture, patches)) + 1
    near = cv2.dilate((labels != NO_LABEL).astype(np.uint8), np.ones((reach, reach), np.uint8)) > 0
    empty = (labels == NO_LABEL) & ~ignored.dense()
    strata = [(labels == label, max(_SAMPLES // len(truth), _LEAST_LABEL_SAMPLES)) for label in truth]
    flat, pixels = draw(rng, [*strata, (empty & near, _SAMPLES), (empty & ~near, _SAMPLES)])
    rows, columns = np.divmod(flat, labels.shape[1])
    return SceneSamples(
        cues=np.column_stack(_cues([colour.ravel()[flat] for colour in _colours(picture.pixels)])).astype(np.float16),
        patches=patches_at(patches, picture.working_shape, rows, columns),
        share=pixels / np.float32(labels.size),
        label=labels.ravel()[flat],
        cause=causes.pixels.ravel()[flat],
        near=near.ravel()[flat],
        xy=np.column_stack([columns, rows]).astype(np.int16),
        beneath=beneath.ravel()[flat],
    )


def pixel_examples(episodes: Sequence[tuple[EpisodeEvidence, PixelEvidence]], labels: Sequence[str]) -> PixelExamples:
    parts = []
    for number, (episode, pixels) in enumerate(episodes):
        samples, indexes = pixels.scene, [episode.index_of(label) for label in labels]
        upper, lower = (
            np.sum([(layer == index) * column for column, index in enumerate(indexes, 1)], axis=0)
            for layer in (samples.label, samples.beneath)
        )
        target = np.where(upper > 0, upper, lower)  # a part that is not fitted here is simply some of its whole
        offset = np.tile(np.array([NEVER if index is None else 0 for index in indexes], np.float32), (len(samples), 1))
        weight = episode.weight[samples.cause]
        parts.append(PixelExamples(samples, target, weight, np.full(len(samples), number), offset)[weight > 0])
    return PixelExamples.join(parts)[:: max(math.ceil(sum(map(len, parts)) / _MOST_SAMPLES), 1)]


def fit_classifier(examples: PixelExamples, episodes: int) -> tuple[Floats, Ints]:
    """Coefficients, features x labels, and each example's target as predicted by a fit that left out its image."""
    target, offset, columns = examples.target, examples.offset, examples.offset.shape[1]
    features = design_matrix(examples.samples.cues, examples.samples.patches)
    # Scaled so that the regions of an average episode weigh 1, however little of the image they cover.
    weight = examples.samples.share * examples.weight
    weight = np.asarray(weight * episodes / max(float(weight[target > 0].sum()), 1e-6), np.float32)
    totals = np.bincount(target, weight, columns + 1)[1:].clip(1e-6)
    weight *= np.append(1, (totals.mean() / totals).clip(*_BALANCE_RANGE)).astype(np.float32)[target]
    ridge = np.where(np.arange(features.shape[1]) < _CUES, _CUE_RIDGE, _PATCH_RIDGE).astype(np.float32)

    folds, predicted = _folds(examples), np.zeros(len(target), np.int64)
    coef = start = np.zeros((features.shape[1], columns), np.float32)
    for fold in range(_FOLDS):
        rest = folds != fold
        coef = fit_logistic(features[rest], target[rest], weight[rest], ridge, start, offset[rest].T)
        logits = features[~rest] @ coef + offset[~rest]
        predicted[~rest] = (logits.argmax(axis=1) + 1) * (np.logaddexp.reduce(logits, axis=1) > 0)
    return fit_logistic(features, target, weight, ridge, coef, offset.T), predicted


def pixel_logits(picture: Picture, patches: Floats, coef: Floats) -> Floats:
    """Labels x height x width: each label's logit against the background."""
    shape, cues = picture.working_shape, _cues(_colours(picture.pixels))
    logits = np.empty((coef.shape[1], *shape), np.float32)
    for values, column in zip(logits, coef.T, strict=True):
        values[:] = patch_logits(patches, column[_CUES:], shape, (0, 0, shape[1], shape[0]))
        for cue, weight in zip(cues, column.tolist(), strict=False):
            cv2.scaleAdd(cue, weight, values, dst=values)
    return logits.clip(NEVER, -NEVER, out=logits)


def log_odds(logits: Floats) -> Floats:
    """Of each label against the background and all other labels, which is what the head gives."""
    odds = np.exp(logits.clip(-2 * SURE, 2 * SURE))
    return np.asarray(np.log(odds / (1 + odds.sum(axis=0) - odds).clip(1)).clip(-SURE, SURE), np.float32)


def from_log_odds(values: Floats) -> Floats:
    """Logits against the background. Labels that together claim more than all leave it next to nothing."""
    chances = expit(values)
    return np.asarray(np.log(chances / (1 - chances.sum(axis=0)).clip(expit(-SURE))), np.float32)


def classify(logits: Floats, reach: float, *, gapless: bool) -> tuple[NDArray[np.uint16], NDArray[np.uint8]]:
    """Two maps: each pixel's predicted target, and its chance from 0 to 255. If `gapless`, none is background.

    The choice between labels is averaged over `reach` pixels.
    """
    odds = np.exp(logits).sum(axis=0)
    found = (odds > 1) | gapless
    target, own = found.astype(np.uint16), logits[0]
    if len(logits) > 1:
        # The label is pooled over the found pixels nearby: a leaf is not half of one plant and half of another.
        best = blur(own * found, reach)
        for index, values in enumerate(logits[1:], 2):
            pooled = blur(values * found, reach)
            wins = (pooled > best) & found
            target[wins], own, best = index, np.where(wins, values, own), np.maximum(best, pooled)
    return target, (255 * np.exp(own) / (odds + (not gapless))).astype(np.uint8)


def _folds(examples: PixelExamples) -> Ints:
    shown = [np.unique(examples.episode[examples.target == it]) for it in range(1, examples.offset.shape[1] + 1)]
    folds = np.searchsorted(np.unique(np.concatenate(shown)), examples.episode) % _FOLDS
    scarce = np.isin(examples.episode, [episode for own in shown if len(own) < _FOLDS for episode in own])
    folds[scarce] = (examples.samples.xy[scarce] // _FOLD_SQUARE).sum(axis=1) % _FOLDS
    return np.asarray(folds)


def patch_side(picture: Picture, patches: Floats) -> float:
    return math.sqrt(math.prod(picture.working_shape) / math.prod(patches.shape[:2]))


def _colours(pixels: NDArray[np.uint8]) -> list[Floats]:
    """Maps of Lab, scaled to a spread of about 1, sharp and blurred; and of a and b over L, which shade spares."""
    light, a, b = (channel.astype(np.float32) for channel in cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)))
    sharp: list[NDArray[Any]] = [(light - 128) / 64, (a - 128) / 16, (b - 128) / 16]
    shade: NDArray[Any] = 100 / (light + 30)
    return [*sharp, *(blur(channel, 2) for channel in sharp), sharp[1] * shade, sharp[2] * shade]


def _cues(colours: Sequence[Floats]) -> list[Floats]:
    """The colours, the products of the three sharp ones, and 1."""
    squares = [colours[i] * colours[j] / 2 for i in range(3) for j in range(i, 3)]
    return [*colours, *squares, np.ones_like(colours[0])]
