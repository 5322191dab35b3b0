"""What the engine asks of each model. Images are height x width x RGB, in bytes, and vectors have length 1."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.masks import Window

Pixels = NDArray[np.uint8]


class Detector(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    def detect(self, pixels: Pixels) -> Arrays:
        """`xyxy` in pixels, `index` into `classes`, and `score`, which is 0.5 at the model's usual cut. Best first."""


class OpenDetector(Protocol):
    def detect(self, pixels: Pixels, names: Sequence[str]) -> Arrays:
        """Like `Detector.detect`, with `index` counting the names asked for."""


class Segmenter(Protocol):
    """Works on a window of a square canvas, onto which the image is squashed. Only `outlines.py` calls it."""

    def encode(self, pixels: Pixels, window: Window) -> Arrays:
        """The costly half: `fine`, `middle` and `coarse`, each 1 x rows x columns x depth, at strides 4, 8 and 16.

        They may be `OnDevice`.
        """

    def decode(self, embedding: Arrays, window: Window, points: Floats, roles: Sequence[int]) -> Floats:
        """The cheap half: rows x columns of logits, one for each 4 x 4 canvas pixels of the window.

        `points` is points x (x, y) on the canvas. Roles are 0 outside, 1 inside, 2 and 3 a box's corners.
        """

    def decode_parts(
        self,
        embedding: Arrays,
        window: Window,
        parts: Sequence[Window],
        points: Floats,
        roles: Sequence[int],
        learned: tuple[Floats, Floats] | None,
    ) -> list[Floats]:
        """Cheaper still: each prompt's logits in its own part of the window, which consists of whole cells.

        `learned` has a prompt's tokens, and what it adds to the coarse features.
        """

    def trainable(self) -> Any:
        """The frozen torch module behind `decode_parts`; see `networks._PartDecoder`."""


class PatchEncoder(Protocol):
    def grid(self, pixels: Pixels, cells: int) -> Arrays:
        """`patches`, rows x columns x depth with about `cells` in all, covering the image exactly; and `cls`.

        `early` has the same patches from earlier layers, where they still show texture. Components spread by 1.
        """

    def tiled(self, pixels: Pixels, cells: int) -> Floats:
        """Such patches, from a closer look at parts of the image."""

    def crops(self, crops: Sequence[Pixels]) -> Floats:
        """A vector for the object at the centre of each."""


class TextEncoder(Protocol):
    def embed(self, text: str) -> Floats: ...
