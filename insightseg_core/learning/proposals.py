"""Regions proposed from memory alone, for what detectors miss: patches say what and roughly where, colour the edge."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.learning.causes import Witness
from insightseg_core.learning.linear import fit_logits
from insightseg_core.learning.samples import blur, design, draw, join, patch_logits, patches_at, section
from insightseg_core.learning.vote import take

_SAMPLES = 500  # an episode, each of: on a region, beside one, and elsewhere
_MOST_SAMPLES = 30_000  # a fit
_FOLDS = 3
_CUE_RIDGE, _PATCH_RIDGE = 0.0003, 0.25
_CUES = 15
_POOLING = 1.2  # patches over which the choice between labels is averaged


def _colours(pixels: NDArray[np.uint8]) -> list[Floats]:
    """Maps of lightness and hue, sharp and blurred, and of hue relative to lightness, which shade does not change."""
    light, a, b = (channel.astype(np.float32) for channel in cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab)))
    sharp: list[NDArray[Any]] = [(light - 128) / 64, (a - 128) / 16, (b - 128) / 16]
    shade: NDArray[Any] = 100 / (light + 30)
    return [*sharp, *(blur(channel, 2) for channel in sharp), sharp[1] * shade, sharp[2] * shade]


def _cues(colours: Sequence[Floats]) -> list[Floats]:
    squares = [colours[i] * colours[j] / 2 for i in range(3) for j in range(i, 3)]
    return [*colours, *squares, np.ones_like(colours[0])]


def sample_scene(
    picture: Picture,
    truth: Mapping[int, Mask],
    skip: Mask,
    patches: Floats,
    causes: NDArray[np.int32],
    rng: np.random.Generator,
) -> Arrays:
    """Pixels from the whole image, each with the index of its label or -1."""
    labels = np.full(picture.working_shape, -1, np.int32)
    for label, mask in truth.items():
        labels[mask.dense()] = label
    reach = 2 * round(math.sqrt(labels.size / (patches.shape[0] * patches.shape[1]))) + 1
    near = cv2.dilate((labels >= 0).astype(np.uint8), np.ones((reach, reach), np.uint8)) > 0
    empty = (labels < 0) & ~skip.dense()
    strata = [(labels == label, max(_SAMPLES // len(truth), 30)) for label in truth]
    flat, share = draw(rng, [*strata, (empty & near, _SAMPLES), (empty & ~near, _SAMPLES)])
    rows, columns = np.divmod(flat, labels.shape[1])
    return {
        "cues": np.column_stack(_cues([c.ravel()[flat] for c in _colours(picture.pixels)])).astype(np.float16),
        "patches": patches_at(patches, picture.working_shape, rows, columns),
        "label": labels.ravel()[flat],
        "share": share / np.float32(labels.size),
        "near": near.ravel()[flat],
        "xy": np.column_stack([columns, rows]).astype(np.int16),
        "cause": causes.ravel()[flat],
    }


def fit_scene(episodes: Sequence[tuple[Witness, Arrays]], labels: Sequence[str]) -> tuple[Floats, Arrays]:
    """Weights for the labels' logits against the background, and the samples with their held-out `guess`.

    `target` and `guess` are 0 for the background and count the labels from 1.
    """
    parts = []
    for episode, (witness, pixels) in enumerate(episodes):
        part = section(pixels, "scene_")
        target = sum((part["label"] == witness.position(label)) * (i + 1) for i, label in enumerate(labels))
        weight = witness.weight[part["cause"]]
        extra = {"target": np.asarray(target), "weight": weight, "episode": np.full(len(weight), episode)}
        # An episode says nothing about a label that its annotator was not asked for.
        unasked = np.array([witness.position(label) is None for label in labels])
        extra["offset"] = np.tile(np.where(unasked, np.float32(-30), np.float32(0)), (len(weight), 1))
        parts.append(take({**part, **extra}, weight > 0))
    samples = join(parts)
    stride = max(math.ceil(len(samples["share"]) / _MOST_SAMPLES), 1)
    samples = take(samples, np.arange(0, len(samples["share"]), stride))
    features, target = design(samples["cues"], samples["patches"]), samples["target"]
    # Scaled so that the regions of an average episode weigh 1, however little of the image they cover.
    weight = samples["share"] * samples["weight"]
    weight = weight * len(episodes) / max(float(weight[target > 0].sum()), 1e-6)
    totals = np.bincount(target, weight, len(labels) + 1)[1:].clip(1e-6)
    weight *= np.append(1, (totals.mean() / totals).clip(0.5, 3)).astype(np.float32)[target]  # a rare label counts too
    ridge = np.full(features.shape[1], _PATCH_RIDGE, np.float32)
    ridge[:_CUES] = _CUE_RIDGE

    # Folds are images; but where a label is in too few to hold one out, squares of those images stand in.
    shown = [np.unique(samples["episode"][target == column]) for column in range(1, len(labels) + 1)]
    fold = np.searchsorted(np.unique(np.concatenate(shown)), samples["episode"]) % _FOLDS
    scarce = np.isin(samples["episode"], [episode for own in shown if len(own) < _FOLDS for episode in own])
    fold[scarce] = (samples["xy"][scarce] // 24).sum(axis=1) % _FOLDS
    offset, guess = samples["offset"], np.zeros(len(target), np.int64)
    weights = start = np.zeros((features.shape[1], len(labels)), np.float32)
    for held in range(_FOLDS):
        rest = fold != held
        weights = fit_logits(features[rest], target[rest], weight[rest], ridge, start, offset[rest].T)
        guess[~rest] = _decide(features[~rest] @ weights + offset[~rest])
    return fit_logits(features, target, weight, ridge, weights, offset.T), {**samples, "guess": guess}


def _decide(logits: Floats) -> NDArray[Any]:
    return np.asarray((logits.argmax(axis=1) + 1) * (np.logaddexp.reduce(logits, axis=1) > 0))


def propose(picture: Picture, patches: Floats, weights: Floats) -> Arrays:
    """Two maps: `column`, 0 for the background or 1 + a column of `weights`; and its `chance`, from 0 to 255."""
    shape = picture.working_shape
    cues = _cues(_colours(picture.pixels))
    logits = []
    for column in weights.T:
        values = patch_logits(patches, column[_CUES:], shape, (0, 0, shape[1], shape[0]))
        for cue, weight in zip(cues, column.tolist(), strict=False):
            cv2.scaleAdd(cue, weight, values, dst=values)
        logits.append(values)
    odds = sum(np.exp(values.clip(-30, 30)) for values in logits) * np.ones(shape, np.float32)
    found = odds > 1
    column, own = found.astype(np.uint16), logits[0]
    if len(logits) > 1:
        # The label is pooled over the found pixels nearby: a leaf is not half of one plant and half of another.
        reach = _POOLING * math.sqrt(found.size / (patches.shape[0] * patches.shape[1]))
        best = blur(own * found, reach)
        for index, values in enumerate(logits[1:], 2):
            pooled = blur(values * found, reach)
            wins = (pooled > best) & found
            column[wins], own, best = index, np.where(wins, values, own), np.maximum(best, pooled)
    return {"column": column, "chance": (255 * np.exp(own.clip(-30, 30)) / (1 + odds)).astype(np.uint8)}
