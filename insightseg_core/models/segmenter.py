"""SAM 2.1. The image is squashed onto a square canvas, of which only a window around the prompts is encoded."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.images import resize
from insightseg_core.data.masks import Shape, Window
from insightseg_core.models.runtime import Runtime

CANVAS = 1024
WHOLE: Window = (0, 0, CANVAS, CANVAS)

_MARGIN = 48  # canvas pixels of context around the prompts
_STEP = 224  # the encoder's attention window; other sizes are padded up to it anyway
_ALIGN = 32  # the encoder's coarsest stride


def window_around(boxes: Floats, shape: Shape) -> Window:
    """The part of the canvas that boxes in an image of `shape` need."""
    scaled = boxes * CANVAS / np.tile(shape[::-1], 2)
    low = (scaled[:, :2].min(axis=0) - _MARGIN).clip(0) // _ALIGN * _ALIGN
    high = (scaled[:, 2:].max(axis=0) + _MARGIN).clip(max=CANVAS)
    size = (np.ceil((high - low) / _STEP) * _STEP).clip(2 * _STEP, CANVAS)
    low = (np.round((low + high - size) / 2 / _ALIGN) * _ALIGN).clip(0, CANVAS - size)
    return int(low[0]), int(low[1]), int(low[0] + size[0]), int(low[1] + size[1])


def crop_logits(logits: Floats, window: Window, shape: Shape, part: Window) -> tuple[Floats, Window]:
    """Those of a window's logits that `sample_logits` reads for `part`, and the smaller window that they cover."""
    cells = (np.array(part) * CANVAS / np.tile(shape[::-1], 2) - np.tile(window[:2], 2)) / 4
    left, top = np.clip(cells[:2] - 2, 0, np.array(logits.shape[::-1]) - 1).astype(int).tolist()
    right, bottom = np.clip(cells[2:] + 3, (left + 1, top + 1), logits.shape[::-1]).astype(int).tolist()
    x, y = window[:2]
    return logits[top:bottom, left:right], (x + 4 * left, y + 4 * top, x + 4 * right, y + 4 * bottom)


def sample_logits(logits: NDArray[np.floating], window: Window, shape: Shape, part: Window) -> Floats:
    """Stride-4 logits of a canvas window, at each pixel of `part` of an image of `shape`."""
    sx, sy = CANVAS / 4 / shape[1], CANVAS / 4 / shape[0]
    x, y = (part[0] + 0.5) * sx - 0.5 - window[0] / 4, (part[1] + 0.5) * sy - 0.5 - window[1] / 4
    sampled = cv2.warpAffine(
        logits.astype(np.float32),
        np.array([[sx, 0, x], [0, sy, y]]),
        (part[2] - part[0], part[3] - part[1]),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return np.asarray(sampled, np.float32)


class Segmenter:
    def __init__(self, runtime: Runtime, model: str) -> None:
        self._runtime, self._model = runtime, model

    def encode(self, pixels: NDArray[np.uint8], window: Window) -> Arrays:
        """The costly half."""
        left, top, right, bottom = window
        canvas = resize(pixels, (CANVAS, CANVAS))[None, top:bottom, left:right]
        features = self._runtime.network("sam-encoder", self._model).run(canvas, *_cells(window, 4))
        return dict(zip(("fine", "middle", "coarse"), features, strict=True))

    def decode(self, embedding: Arrays, window: Window, points: Floats, roles: Sequence[int]) -> Floats:
        """The cheap half: prompts x rows x columns of logits, one for each 4 x 4 canvas pixels of the window.

        `points` is prompts x points x (x, y) on the canvas. Roles are 0 outside, 1 inside, 2 and 3 a box's corners.
        """
        network = self._runtime.network("sam-decoder", self._model)
        fixed = embedding["fine"], embedding["middle"], embedding["coarse"], *_cells(window, 16)
        # On a CPU a batch is no quicker, and in bfloat16 a mask would depend on the others in its batch.
        step = 1 if self._runtime.device == "cpu" else len(points)
        batches = (points[start : start + step] for start in range(0, len(points), step))
        return np.concatenate([network.run(*fixed, batch, np.tile(roles, (len(batch), 1)))[0] for batch in batches])


def _cells(window: Window, stride: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    left, top, right, bottom = (edge // stride for edge in window)
    return np.arange(top, bottom, dtype=np.int64), np.arange(left, right, dtype=np.int64)
