"""What adapters are trained on: an image's frozen features and its true regions, all on the segmenter's canvas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.regions import Region
from insightseg_core.learning.table import Halves
from insightseg_core.models.perception import Perception
from insightseg_core.models.segmenter import CANVAS, CELL
from insightseg_core.models.torch_runtime import on_host

CELLS = CANVAS // CELL
"""Along each side of the canvas."""


@dataclass(frozen=True, eq=False)
class CanvasFeatures:
    """Each is rows x columns x depth, and covers the whole image."""

    fine: Halves
    middle: Halves
    coarse: Halves
    """The segmenter's, at strides 4, 8 and 16."""
    patches: Halves
    """The patch encoder's, on its own grid."""

    @classmethod
    def of(cls, perception: Perception, picture: Picture) -> CanvasFeatures:
        embedding = perception.outliner(picture).embed()
        fine, middle, coarse = (on_host(embedding[name])[0].astype(np.float16) for name in ("fine", "middle", "coarse"))
        return cls(fine, middle, coarse, perception.grid(picture).patches)


@dataclass(frozen=True, eq=False)
class Example:
    """One image, or one tile of it. Labels are spelt as they are now."""

    picture: Picture
    regions: Sequence[Region]
    """The true ones, with outlines."""
    ignored: Sequence[Region]
    labels: Sequence[str]
    """Those that its annotator could have outlined. It says nothing about others."""
    weight: Floats
    """What each pixel counts for, at stride 4 of the canvas."""

    def weights(self, label: str) -> Floats:
        """`weight`, less the label's ignored areas."""
        if not (ignored := self.unjudged(label)):
            return self.weight * (label in self.labels)
        return np.asarray(self.weight * (label in self.labels) * (on_canvas(ignored.dense(), 4) == 0), np.float32)

    def unjudged(self, label: str) -> Mask:
        shape = self.picture.working_shape
        ignored = Mask.union(shape, (it.mask for it in self.ignored if it.label == label))
        return ignored - Mask.union(shape, self.masks(label)) if ignored else ignored

    def masks(self, label: str) -> list[Mask]:
        return [region.mask for region in self.regions if region.label == label]


def on_canvas(values: NDArray[Any], stride: int) -> Floats:
    """A map of the working image, averaged into the canvas's cells of a stride."""
    side = CANVAS // stride
    tall = cv2.resize(values.astype(np.float32), (values.shape[1], side), interpolation=_method(values.shape[0], side))
    return np.asarray(cv2.resize(tall, (side, side), interpolation=_method(values.shape[1], side)), np.float32)


def from_canvas(values: NDArray[Any], shape: Shape) -> Floats:
    return np.asarray(cv2.resize(values.astype(np.float32), shape[::-1]), np.float32)


def _method(before: int, after: int) -> int:
    return cv2.INTER_AREA if after < before else cv2.INTER_LINEAR
