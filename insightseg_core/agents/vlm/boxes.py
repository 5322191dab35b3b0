"""How each model family writes a box, and the view of an image that its numbers refer to."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from insightseg_core.agents.vlm.provider import Photo
from insightseg_core.data.images import Picture, encode_jpeg, resize
from insightseg_core.data.masks import Box, Shape, Window

_CELL = 28  # Qwen2.5-VL's pixels a token, along each side
_CELLS = 1200  # llama.cpp enlarges an image under 1,024 tokens and Ollama reduces one over 1,280
_OVERSHOOT = 0.03  # models run a little past the edge; more than this is another convention


class Convention(StrEnum):
    YXYX_1000 = "yxyx-1000"  # Gemini, Gemma
    XYXY_1000 = "xyxy-1000"  # Qwen2-VL, Qwen3-VL; asked of any other model
    XYXY_PIXELS = "xyxy-pixels"  # Qwen2.5-VL

    @classmethod
    def of(cls, model: str) -> Convention:
        if re.search("gemini|gemma", model, re.IGNORECASE):
            return cls.YXYX_1000
        return cls.XYXY_PIXELS if re.search(r"qwen[-_ ]?2[._-]?5", model, re.IGNORECASE) else cls.XYXY_1000

    @property
    def key(self) -> str:
        """The name under which the family was trained to write a box."""
        return "box_2d" if self is Convention.YXYX_1000 else "bbox_2d"


@dataclass(frozen=True)
class View:
    """A `window` of a picture at working resolution, sent as an image of `shape`."""

    convention: Convention
    window: Window
    shape: Shape

    @classmethod
    def of(cls, convention: Convention, picture: Picture, window: Window | None = None, zoom: float = 1) -> View:
        window = window or (0, 0, picture.working_shape[1], picture.working_shape[0])
        height, width = window[3] - window[1], window[2] - window[0]
        if convention is not Convention.XYXY_PIXELS:
            return cls(convention, window, (round(height * zoom), round(width * zoom)))
        # Pixels count in the image as the server resized it, so send a size that it leaves alone.
        rows = min(max(round(math.sqrt(_CELLS * height / width)), 3), _CELLS // 3)
        return cls(convention, window, (rows * _CELL, _CELLS // rows * _CELL))

    def photo(self, pixels: NDArray[np.uint8]) -> Photo:
        """This view of the whole image's `pixels`."""
        left, top, right, bottom = self.window
        return Photo(encode_jpeg(resize(pixels[top:bottom, left:right], self.shape)))

    @property
    def box_format(self) -> str:
        """The convention in words, for a prompt."""
        order = "[ymin, xmin, ymax, xmax]" if self.convention is Convention.YXYX_1000 else "[xmin, ymin, xmax, ymax]"
        if self.convention is Convention.XYXY_PIXELS:
            return f"{order} in whole pixels of the image, which is {self.shape[1]} wide and {self.shape[0]} high"
        return f"{order} as integers from 0 to 1000, in thousandths of the image's width and height"

    @property
    def extent(self) -> tuple[int, int]:
        """The largest x and y that the model may write."""
        return (self.shape[1], self.shape[0]) if self.convention is Convention.XYXY_PIXELS else (1000, 1000)

    def read(self, numbers: Sequence[int]) -> Box:
        """A model's box in the picture's working pixels. Raises ValueError if it is not a box in this view."""
        xyxy = self._reordered(numbers)
        shares = [value / self.extent[i % 2] for i, value in enumerate(xyxy)]
        if min(shares) < -_OVERSHOOT or max(shares) > 1 + _OVERSHOOT:
            raise ValueError(f"{list(numbers)} lies outside the image, for a box written as {self.convention}")
        if xyxy[0] > xyxy[2] or xyxy[1] > xyxy[3] or xyxy[:2] == xyxy[2:]:
            raise ValueError(f"{list(numbers)} encloses nothing, for a box written as {self.convention}")
        left, right = _span(shares[0], shares[2], self.window[0], self.window[2])
        top, bottom = _span(shares[1], shares[3], self.window[1], self.window[3])
        return left, top, right, bottom

    def write(self, xyxy: Box) -> list[int]:
        """The inverse of `read`."""
        start, end = self.window[:2], self.window[2:]
        shares = [(value - start[i % 2]) / (end[i % 2] - start[i % 2]) for i, value in enumerate(xyxy)]
        return self._reordered([round(share * self.extent[i % 2]) for i, share in enumerate(shares)])

    def _reordered(self, box: Sequence[int]) -> list[int]:
        return [box[1], box[0], box[3], box[2]] if self.convention is Convention.YXYX_1000 else list(box)


def _span(low: float, high: float, start: int, end: int) -> tuple[float, float]:
    """Two shares of a side as pixels, inside it and at least one apart."""
    first = min(max(start + low * (end - start), start), end - 1)
    return first, min(max(start + high * (end - start), first + 1), end)
