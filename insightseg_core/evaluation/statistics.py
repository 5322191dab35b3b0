"""The figures of a replay, with paired bootstrap intervals, as JSON."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from insightseg_core.data.scoring import measures
from insightseg_core.evaluation.readiness import readiness
from insightseg_core.evaluation.replay import Arm, Replay

RESAMPLES = 2_000
_TIMED_IMAGES = 100  # for which minutes are given
COMPARISONS: tuple[tuple[Arm, Arm], ...] = (("patch", "none"), ("cls", "none"), ("patch", "cls"))

Sums = NDArray[np.float64]
Figures = dict[str, NDArray[np.float64]]
Stage = Literal["first", "final"]


def analyse(replay: Replay) -> dict[str, Any]:
    """Everything that the report shows but its pictures. A figure that is undefined is None."""
    count = len(replay.examples)
    positions = np.argsort(replay.orders, axis=1)
    window = 2 * (count // 8) + 1  # about a quarter of the set: single images differ far more than the arms do
    first = tallies(replay, "first")
    results = {
        "first_pass": _table(replay, "first", positions >= 0),
        "first_pass_second_half": _table(replay, "first", positions >= count // 2),
    }
    if replay.plan.refine:
        results["final_pass"] = _table(replay, "final", positions >= 0)
    return {
        "engine": replay.engine,
        "labels": list(replay.policy.labels),
        "image_count": count,
        **asdict(replay.plan),
        "boxes_only": any(step.boxed for step in replay.steps["none"][0]),
        "resamples": RESAMPLES,
        "work_saved": _work_saved(replay, positions >= count // 2),
        "readiness": [
            asdict(label)
            for label in readiness(replay.steps["patch"][0][it].work for it in replay.orders[0][count // 2 :])
        ],
        "results": results,
        "curve_window": window,
        "curves": {arm: _curve(sums, replay.orders, window) for arm, sums in first.items()},
        "insights": [
            {"label": i.label, "kind": i.kind, "state": i.state, "text": i.sentence, "lessons": i.lessons}
            for i in sorted(replay.insights, key=lambda insight: -insight.lessons)
        ],
        "images": [
            {
                "name": example.name,
                "positions": (positions[:, index] + 1).tolist(),
                **{arm: _plain(measures(sums[:, index])) for arm, sums in first.items()},
            }
            for index, example in enumerate(replay.examples)
        ],
    }


def tallies(replay: Replay, stage: Stage) -> dict[Arm, Sums]:
    """For each arm, an array of shuffles x examples x the fields of a `ScoreSums`."""
    return {
        arm: np.array([[getattr(step, stage) for step in run] for run in runs], np.float64)
        for arm, runs in replay.steps.items()
    }


def resample(per_image: Sums, seed: int) -> Sums:
    """The sum over images (the first axis), followed by the sums of `RESAMPLES` draws with replacement.

    The same seed draws the same images, which pairs the arms.
    """
    generator, count = np.random.default_rng(seed), len(per_image)
    draws = (np.bincount(generator.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    return np.array([per_image.sum(axis=0), *(draw @ per_image for draw in draws)])


def estimate(values: NDArray[np.float64]) -> dict[str, float | None]:
    """A figure and its 95% interval, from its value on the whole set followed by its values on the resamples."""
    defined = values[1:][np.isfinite(values[1:])]
    low, high = np.percentile(defined, (2.5, 97.5)) if defined.size else (math.nan, math.nan)
    return {"value": _number(values[0]), "low": _number(low), "high": _number(high)}


def _table(replay: Replay, stage: Stage, counted: NDArray[np.bool_]) -> dict[str, Any]:
    """An image is resampled with all its shuffles, since they are not independent looks at the data."""
    figures: dict[Arm, Figures] = {}
    by_shuffle = {}
    for arm, sums in tallies(replay, stage).items():
        passes = np.array([[[step.passes] for step in run] for run in replay.steps[arm]])
        columns = np.concatenate([sums, passes], axis=-1) * counted[..., None]
        drawn = resample(columns.sum(axis=0)[counted.any(axis=0)], replay.plan.seed)
        figures[arm] = measures(drawn[:, :-1])
        if stage == "final":
            figures[arm]["passes"] = drawn[:, -1] / drawn[:, 0]
        by_shuffle[arm] = _plain(measures(columns[..., :-1].sum(axis=1)))
    return {
        "arms": {arm: {name: estimate(values) for name, values in own.items()} for arm, own in figures.items()},
        "differences": {
            f"{a}-{b}": {name: estimate(values - figures[b][name]) for name, values in figures[a].items()}
            for a, b in COMPARISONS
        },
        "by_shuffle": by_shuffle,
    }


def _work_saved(replay: Replay, counted: NDArray[np.bool_]) -> dict[str, Any]:
    """Actions per object against labelling by clicks alone, and what that means at the annotators' own pace."""
    rows = [
        [
            (step.first.objects, plain.by_clicks, plain.first.actions, step.first.actions)
            for plain, step in zip(replay.steps["none"][0], run, strict=True)
        ]
        for run in replay.steps["patch"]
    ]
    per_image = (np.array(rows, np.float64) * counted[..., None]).sum(axis=0)[counted.any(axis=0)]
    objects, by_clicks, without, taken = resample(per_image, replay.plan.seed).T
    objects, by_clicks = (np.where(sums, sums, np.nan) for sums in (objects, by_clicks))
    left, timed = taken / by_clicks, [example.seconds for example in replay.examples if example.seconds]
    minutes = _TIMED_IMAGES * float(np.median(timed)) / 60 if timed else math.nan
    return {
        "actions": {
            name: estimate(sums / objects)
            for name, sums in (("clicks", by_clicks), ("none", without), ("patch", taken))
        },
        "percent": estimate(100 * (1 - left)),
        "timed_images": len(timed),
        "minutes_per_100": {"spent": _number(minutes), "estimated": _number(minutes * left[0])},
    }


def _curve(sums: Sums, orders: list[list[int]], window: int) -> dict[str, list[float | None]]:
    """Figures by the number of images seen before, pooled over the shuffles and a centred window."""
    by_position = np.take_along_axis(sums, np.array(orders)[..., None], axis=1).sum(axis=0)
    return _plain(measures(convolve1d(by_position, np.ones(window), axis=0, mode="constant")))


def _plain(figures: Figures) -> dict[str, list[float | None]]:
    return {name: [_number(value) for value in values] for name, values in figures.items()}


def _number(value: float) -> float | None:
    return round(float(value), 3) if math.isfinite(value) else None
