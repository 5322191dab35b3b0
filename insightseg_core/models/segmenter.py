"""SAM 2.1. The image is squashed onto a square canvas, of which only a window around the prompts is encoded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.images import resize
from insightseg_core.data.masks import Window
from insightseg_core.models.runtime import Runtime, Tensors
from insightseg_core.models.torch_runtime import frozen

CANVAS = 1024
CELL = 16
"""The side, on the canvas, of what one of the coarse features describes."""

_CONTEXT_STRIDE = 3  # outside the part that is decoded, one cell in so many rows and columns stands for the others
_VAGUE, _STEADY = 0.05, 0.98  # SAM's own: a margin of logits, and the share of a mask that must lie outside it
_UNSEEN = -30  # the log-weight of a cell that counts for nothing


class Sam:
    def __init__(self, runtime: Runtime, model: str) -> None:
        self._runtime, self._model = runtime, model

    def encode(self, pixels: NDArray[np.uint8], window: Window) -> Arrays:
        left, top, right, bottom = window
        canvas = resize(pixels, (CANVAS, CANVAS))[None, top:bottom, left:right]
        features = self._runtime.network("sam-encoder", self._model).run(canvas, places_in(window, 4)[None])
        return dict(zip(("fine", "middle", "coarse"), features, strict=True))

    def decode(self, embedding: Arrays, window: Window, points: Floats, roles: Sequence[int]) -> Floats:
        features = embedding["fine"], embedding["middle"], embedding["coarse"], places_in(window, CELL)[None]
        (logits,) = self._runtime.network("sam-decoder", self._model).run(*features, points[None], np.array([roles]))
        return np.asarray(logits[0])

    def decode_parts(
        self,
        embedding: Arrays,
        window: Window,
        parts: Sequence[Window],
        points: Floats,
        roles: Sequence[int],
        learned: tuple[Floats, Floats] | None,
    ) -> list[Floats]:
        shape, places = embedding["coarse"].shape[1:], places_in(window, CELL)
        tokens, added = learned or (np.zeros((1, shape[2]), np.float32), np.zeros(shape, np.float32))

        def inputs(part: Window, own: Floats) -> Tensors:
            """Their shapes depend only on the sizes of the part and the window, so that prompts share batches."""
            left, top, right, bottom = ((edge - window[index % 2]) // CELL for index, edge in enumerate(part))
            inside, around = np.zeros((2, *shape[:2]), bool)
            inside[top:bottom, left:right], around[1::_CONTEXT_STRIDE, 1::_CONTEXT_STRIDE] = True, part != window
            rows, columns = np.hstack([np.nonzero(inside), np.nonzero(around)])
            context = np.where(inside[around], _UNSEEN, 2 * np.log(_CONTEXT_STRIDE))
            return (
                embedding["fine"][:, 4 * top : 4 * bottom, 4 * left : 4 * right],
                embedding["middle"][:, 2 * top : 2 * bottom, 2 * left : 2 * right],
                embedding["coarse"][:, rows, columns],
                places[None, rows, columns],
                np.append(np.zeros(inside.sum()), context).astype(np.float32)[None],
                own[None],
                np.array([roles]),
                tokens[None],
                added[None, rows, columns],
            )

        network = self._runtime.network("sam-part-decoder", self._model)
        found = network.run_each(list(map(inputs, parts, points)))
        return [logits[0, ..., 0 if learned else _steadiest(logits[0], quality[0])] for logits, quality in found]

    def trainable(self) -> Any:
        return frozen(self._runtime.device, "sam-part-decoder", self._model).module


def _steadiest(logits: Floats, quality: Floats) -> int:
    """As SAM chooses among its masks: the first, or if that is vague, the one of the others that it rates highest."""
    surely, maybe = (np.count_nonzero(logits[..., 0] > level) for level in (_VAGUE, -_VAGUE))
    return 0 if surely >= _STEADY * maybe else 1 + int(quality[1:].argmax())


def places_in(window: Window, stride: int) -> NDArray[np.int64]:
    """The number of each of a window's cells, counting row by row over the whole canvas."""
    left, top, right, bottom = (edge // stride for edge in window)
    return np.arange(top, bottom)[:, None] * (CANVAS // stride) + np.arange(left, right)
