"""Vectors for patches, crops and sentences. All have length 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from insightseg_core.data.arrays import Arrays, Floats, unit
from insightseg_core.data.images import resize
from insightseg_core.data.masks import Box, Shape
from insightseg_core.models.runtime import Runtime

_CROP_CELLS = 12
_CROPS_AT_ONCE = 16  # a runtime keeps the memory that its largest batch needed
_LEAST_OVERLAP = 0.3  # the paper's value


class Dino:
    """DINOv2 or DINOv3."""

    def __init__(self, runtime: Runtime, model: str) -> None:
        self._runtime, self._model = runtime, model

    def grid(self, pixels: NDArray[np.uint8], cells: int) -> Arrays:
        rows, columns = _layout(pixels, cells)
        cls, patches, early = self._encode([pixels], rows, columns)
        return {"patches": unit(patches[0]).astype(np.float16), "cls": unit(cls[0]), "early": early[0]}

    def tiled(self, pixels: NDArray[np.uint8], cells: int) -> Floats:
        """Patches of the image's four quarters, each seen alone, which is half the cost of seeing them together."""
        rows, columns = _layout(pixels, cells // 4)
        whole = resize(pixels, (2 * max(pixels.shape[0] // 2, 1), 2 * max(pixels.shape[1] // 2, 1)))
        quarters = [quarter for half in np.vsplit(whole, 2) for quarter in np.hsplit(half, 2)]
        patches = self._encode(quarters, rows, columns)[1].reshape(2, 2, rows, columns, -1)
        return unit(patches.swapaxes(1, 2).reshape(2 * rows, 2 * columns, -1))

    def crops(self, crops: Sequence[NDArray[np.uint8]]) -> Floats:
        """One vector a crop: its CLS token beside the mean of its central patches."""
        batches = (crops[start : start + _CROPS_AT_ONCE] for start in range(0, len(crops), _CROPS_AT_ONCE))
        found = [self._encode(batch, _CROP_CELLS, _CROP_CELLS)[:2] for batch in batches]
        cls, patches = (np.concatenate(column) for column in zip(*found, strict=True))
        centre = slice(_CROP_CELLS // 4, -(_CROP_CELLS // 4))
        return unit(np.hstack([unit(cls), unit(patches[:, centre, centre].mean(axis=(1, 2)))]))

    def _encode(self, images: Sequence[NDArray[np.uint8]], rows: int, columns: int) -> tuple[Floats, Floats, Floats]:
        network = self._runtime.network("patches", self._model)
        patch = network.facts["patch"]
        tokens, early = network.run(np.stack([resize(image, (rows * patch, columns * patch)) for image in images]))
        last, early = (it[:, -rows * columns :].reshape(len(images), rows, columns, -1) for it in (tokens, early))
        return tokens[:, 0], last, early


def _layout(pixels: NDArray[np.uint8], cells: int) -> Shape:
    aspect = min(max(pixels.shape[1] / pixels.shape[0], 1 / cells), cells)
    return round(math.sqrt(cells / aspect)), round(math.sqrt(cells * aspect))


def resample(patches: NDArray[Any], shape: Shape) -> Floats:
    """A grid of vectors, interpolated to another number of rows and columns."""
    layers = np.array_split(patches.astype(np.float32), math.ceil(patches.shape[2] / 128), axis=2)  # OpenCV's limit
    return np.dstack([cv2.resize(layer, shape[::-1]) for layer in layers]).astype(np.float32, copy=False)


def pool(patches: NDArray[Any], shape: Shape, xyxy: Box) -> Floats:
    """The mean of the patches that the box covers by 30% or more; for a box too small for that, the most covered."""
    shares = []
    for cells, side, low, high in zip(patches.shape, shape, xyxy[1::-1], xyxy[:1:-1], strict=False):
        edges = np.arange(cells)
        shares.append((np.minimum(high * cells / side, edges + 1) - np.maximum(low * cells / side, edges)).clip(0))
    covered = np.outer(*shares)
    return unit(patches[covered >= min(_LEAST_OVERLAP, covered.max())].astype(np.float32).mean(axis=0))


class SentenceEncoder:
    """A sentence-transformers or bge model."""

    def __init__(self, runtime: Runtime, model: str) -> None:
        self._runtime, self._model = runtime, model

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._runtime.network("text", self._model).facts["tokenizer"])
        tokenizer.no_padding()
        tokenizer.enable_truncation(256)
        return tokenizer

    def embed(self, text: str) -> Floats:
        """One sentence at a time, so that its vector does not depend on its neighbours in a batch."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64)
        ((tokens,),) = self._runtime.network("text", self._model).run(ids, np.ones_like(ids))
        return unit(tokens[0] if "bge" in self._model.lower() else tokens.mean(axis=0))
