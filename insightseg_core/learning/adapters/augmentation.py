"""What the head is trained on: each example as it is, and zoomed, turned, mirrored and recoloured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.clicking import depth
from insightseg_core.data.masks import Mask
from insightseg_core.learning.adapters.examples import Example, on_canvas
from insightseg_core.learning.table import Flags
from insightseg_core.models.perception import Perception
from insightseg_core.models.roles import Pixels

PATCH_LEVELS = 127

_CORE_DEPTH = 0.5  # a core is where an object is at least this share of its greatest depth from its edge
_ONE_SIDED = 0.6  # the share of a label's regions on one side of the middle, less that on the other
_SPOTS = 16  # on each region
_LOG_ZOOM, _DEGREES, _SHIFT = (-0.15, 0.45), 20, 0.05
_LOG_GAMMA, _LOG_GAIN, _LOG_TINT = 0.2, 0.1, 0.04  # standard deviations


@dataclass(frozen=True, eq=False)
class View:
    """Maps are rows x columns x depth, and cover the canvas."""

    patches: NDArray[np.int8]
    colour: Pixels
    """The two of `Perception.head_inputs`; the first times `PATCH_LEVELS`."""
    masks: NDArray[np.uint8]
    cores: NDArray[np.uint8]
    weight: NDArray[np.uint8]
    """From 0 to 255, for each label: its masks at stride 2; and at stride 4 its cores, and what pixels count for."""
    spots: Sequence[Floats]
    """For each label, points on its regions, as many on each: x and y from 0 to 1."""


def mirrorable(examples: Sequence[Example], labels: Sequence[str]) -> Flags:
    """Along x and y: whether every label occurs on both sides. One that does not may mean the left one of a pair."""
    allowed = np.ones(2, bool)
    for label in labels:
        if masks := [mask for example in examples for mask in example.masks(label)]:
            middles = [np.add(it.xyxy[:2], it.xyxy[2:]) / 2 / it.shape[::-1] for it in masks]
            allowed &= np.abs(np.sign(np.subtract(middles, 0.5)).mean(axis=0)) < _ONE_SIDED
    return allowed


def augmented(
    perception: Perception,
    example: Example,
    labels: Sequence[str],
    count: int,
    mirrors: Flags,
    rng: np.random.Generator,
) -> Iterator[View]:
    pixels, shape = example.picture.pixels, example.picture.working_shape
    targets = (
        [on_canvas(Mask.union(shape, example.masks(label)).dense(), 2) for label in labels],
        [on_canvas(Mask.union(shape, map(_core, example.masks(label))).dense(), 4) for label in labels],
        [example.weights(label) for label in labels],
    )
    spots = [np.vstack([np.zeros((0, 2)), *(_spots(it, rng) for it in example.masks(label))]) for label in labels]
    for number in range(count):
        move = _random_move(shape[1] / shape[0], mirrors, rng) if number else np.eye(3)
        shown = _recoloured(_moved(pixels, move, cv2.BORDER_REFLECT), rng) if number else pixels
        patches, colour = perception.head_inputs(shown)
        masks, cores, weight = (np.dstack([_moved(255 * it, move) for it in own]).astype(np.uint8) for own in targets)
        moved = [own @ move[:2, :2].T + move[:2, 2] for own in spots]
        inside = [own[((own >= 0) & (own < 1)).all(axis=1)] for own in moved]
        yield View((patches * PATCH_LEVELS).round().astype(np.int8), colour, masks, cores, weight, inside)


def _random_move(aspect: float, mirrors: Flags, rng: np.random.Generator) -> NDArray[np.float64]:
    """An affine map of points whose x and y run from 0 to 1."""
    zoom, to_true = float(np.exp(rng.uniform(*_LOG_ZOOM))), np.diag([aspect, 1, 1])
    turn = cv2.getRotationMatrix2D((aspect / 2, 0.5), rng.uniform(-_DEGREES, _DEGREES), zoom)
    move = np.linalg.inv(to_true) @ np.vstack([turn, [0, 0, 1]]) @ to_true
    move[:2, 2] += rng.uniform(-1, 1, 2) * (abs(zoom - 1) / 2 + _SHIFT)
    flipped = mirrors & (rng.random(2) < 0.5)
    move[:2][flipped] = [0, 0, 1] - move[:2][flipped]
    return np.asarray(move)


def _moved(values: NDArray[Any], move: NDArray[np.float64], border: int = cv2.BORDER_CONSTANT) -> NDArray[Any]:
    height, width = values.shape[:2]
    to_pixels = np.array([[width, 0, -0.5], [0, height, -0.5], [0, 0, 1]])
    return cv2.warpAffine(values, (to_pixels @ move @ np.linalg.inv(to_pixels))[:2], (width, height), borderMode=border)


def _recoloured(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    gains = np.exp(rng.normal(0, _LOG_GAIN) + rng.normal(0, _LOG_TINT, 3))
    curves = np.linspace(0, 1, 256)[:, None] ** np.exp(rng.normal(0, _LOG_GAMMA)) * gains
    return np.asarray(cv2.LUT(pixels, (255 * curves.clip(0, 1)).astype(np.uint8)[None]), np.uint8)


def _spots(mask: Mask, rng: np.random.Generator) -> NDArray[np.float64]:
    rows, columns = np.divmod(rng.choice(np.flatnonzero(mask.pixels), _SPOTS), mask.pixels.shape[1])
    return np.asarray((np.column_stack([columns + mask.left, rows + mask.top]) + 0.5) / np.array(mask.shape[::-1]))


def _core(mask: Mask) -> Mask:
    inside = depth(mask)
    return Mask.from_crop(mask.shape, mask.top, mask.left, inside >= _CORE_DEPTH * inside.max())
