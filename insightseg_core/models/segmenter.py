"""SAM 2.1. The image is squashed onto a square canvas, of which only a window around the prompts is encoded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.images import resize
from insightseg_core.data.masks import Window
from insightseg_core.models.runtime import Runtime, frozen

CANVAS = 1024
CELL = 16
"""The side, on the canvas, of what one of the coarse features describes."""

_CONTEXT_STRIDE = 3  # outside the part that is decoded, one cell in so many rows and columns stands for the others


class Sam:
    def __init__(self, runtime: Runtime, model: str) -> None:
        self._runtime, self._model = runtime, model

    def encode(self, pixels: NDArray[np.uint8], window: Window) -> Arrays:
        left, top, right, bottom = window
        canvas = resize(pixels, (CANVAS, CANVAS))[None, top:bottom, left:right]
        features = self._runtime.network("sam-encoder", self._model).run(canvas, *_cells(window, 4))
        return dict(zip(("fine", "middle", "coarse"), features, strict=True))

    def decode(self, embedding: Arrays, window: Window, points: Floats, roles: Sequence[int]) -> Floats:
        network = self._runtime.network("sam-decoder", self._model)
        fixed = embedding["fine"], embedding["middle"], embedding["coarse"], *_cells(window, 16)
        # On a CPU a batch is no quicker, and in bfloat16 a mask would depend on the others in its batch.
        step = 1 if self._runtime.device == "cpu" else len(points)
        batches = (points[start : start + step] for start in range(0, len(points), step))
        return np.concatenate([network.run(*fixed, batch, np.tile(roles, (len(batch), 1)))[0] for batch in batches])

    def decode_adapted(
        self, embedding: Arrays, window: Window, part: Window, points: Floats, roles: Sequence[int], tokens: Floats
    ) -> Floats:
        left, top, right, bottom = ((edge - window[index % 2]) // CELL for index, edge in enumerate(part))
        inside, around = np.zeros((2, *embedding["coarse"].shape[2:]), bool)
        inside[top:bottom, left:right] = around[1::_CONTEXT_STRIDE, 1::_CONTEXT_STRIDE] = True
        rows, columns = np.hstack([np.nonzero(inside), np.nonzero(around & ~inside)])
        (logits,) = self._runtime.network("sam-adapted-decoder", self._model).run(
            embedding["fine"][..., 4 * top : 4 * bottom, 4 * left : 4 * right],
            embedding["middle"][..., 2 * top : 2 * bottom, 2 * left : 2 * right],
            embedding["coarse"][0].transpose(1, 2, 0)[rows, columns][None],
            ((rows + window[1] // CELL) * (CANVAS // CELL) + columns + window[0] // CELL)[None],
            np.where(inside[rows, columns], 0, 2 * np.log(_CONTEXT_STRIDE)).astype(np.float32)[None],
            points[None],
            np.array([roles], np.int64),
            tokens[None],
        )
        return np.asarray(logits[0])

    def trainable(self) -> Any:
        return frozen(self._runtime, "sam-adapted-decoder", self._model)


def _cells(window: Window, stride: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    left, top, right, bottom = (edge // stride for edge in window)
    return np.arange(top, bottom, dtype=np.int64), np.arange(left, right, dtype=np.int64)
