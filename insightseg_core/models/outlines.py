"""Masks from boxes and clicks. The segmenter's canvas, and which window of it is encoded, are known only here."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.boxes import stack
from insightseg_core.data.clicking import Point
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask, Shape, Window
from insightseg_core.models.cache import Cache
from insightseg_core.models.encoders import resample
from insightseg_core.models.roles import Segmenter
from insightseg_core.models.segmenter import CANVAS, CELL

_WHOLE: Window = (0, 0, CANVAS, CANVAS)
_MARGIN = 48  # canvas pixels of context around the prompts
_STEP = 224  # the encoder's attention window; other sizes are padded up to it anyway
_ALIGN = 32  # the encoder's coarsest stride
_PART_STEP = 4 * CELL
_WIDE_SPILL = 0.5  # of a side of a box that is only a rough guess
_BOXES_AT_ONCE = 16  # the inputs of each take from 1 to 20 MB
_SPILL, _LEAST_SPILL = 0.15, 6  # how far a mask may reach past its box: as a share of the box's side, and in pixels


@dataclass(frozen=True)
class Outline:
    """The segmenter's logits for each pixel in `xyxy`, a margin around one box, in an image of `shape`."""

    shape: Shape
    xyxy: Window
    logits: Floats

    def mask(self) -> Mask:
        return Mask.from_crop(self.shape, self.xyxy[1], self.xyxy[0], self.logits > 0)


@dataclass(frozen=True, eq=False)
class LearnedPrompt:
    """What tells the segmenter a label, and how the team draws it."""

    tokens: Floats
    """Tokens x depth, given beside the box or the clicks."""
    projection: Floats
    """Maps a patch vector to what is added to the segmenter's coarse features there. All labels share it."""

    @cached_property
    def digests(self) -> tuple[str, str]:
        """Of the projection and of the tokens."""
        first, second = (hashlib.sha256(it.tobytes()).hexdigest() for it in (self.projection, self.tokens))
        return first, second


@dataclass(frozen=True, eq=False)
class Outliner:
    """Answers prompts in a working image from one embedding: of the part around some boxes, or with none of all."""

    segmenter: Segmenter
    cache: Cache
    key: tuple[object, ...]
    picture: Picture
    around: Floats
    patches: Callable[[], NDArray[np.float16]]

    @cached_property
    def _window(self) -> Window:
        return window_around(self.around, self.picture.working_shape) if len(self.around) else _WHOLE

    @cached_property
    def _held(self) -> dict[object, Arrays]:
        """What was fetched for this outliner, since other images may push it out of the cache meanwhile."""
        return {}

    def embed(self) -> Arrays:
        on_disk = not len(self.around)  # 16 MB at most. Only clicks and adapters are worth that
        return self._fetch("embedding", lambda: self.segmenter.encode(self.picture.pixels, self._window), on_disk)

    def mask(self, xyxy: Box) -> Mask:
        return self.outlines(stack([xyxy]))[0].mask()

    def outlines(self, boxes: Floats, learned: Sequence[LearnedPrompt | None] = ()) -> list[Outline]:
        """`learned` has a prompt for each box, or is empty."""
        shape, window, prompts = self.picture.working_shape, self._window, learned or [None] * len(boxes)
        parts = [_grown(box, shape, window) for box in boxes]
        keys = [
            (*self.key, "box", window, box.tobytes(), *(own.digests if own else ()))
            for box, own in zip(boxes, prompts, strict=True)
        ]
        logits = [self.cache.get(key) for key in keys]
        for prompt in dict.fromkeys(prompts):
            new = [index for index, found in enumerate(logits) if found is None and prompts[index] is prompt]
            for start in range(0, len(new), _BOXES_AT_ONCE):
                batch = new[start : start + _BOXES_AT_ONCE]
                corners = _to_canvas(boxes[batch].reshape(-1, 2, 2), shape)
                decoded = self._decode_parts(corners, (2, 3), prompt, [parts[index] for index in batch])
                for index, (values, covered) in zip(batch, decoded, strict=True):
                    near, around = crop_logits(values, covered, shape, parts[index])
                    logits[index] = stored = {"logits": near.astype(np.float16), "window": np.array(around)}
                    self.cache.put(keys[index], stored)
        return [
            Outline(shape, part, sample_logits(found["logits"], tuple(found["window"]), shape, part))
            for part, found in zip(parts, logits, strict=True)
            if found
        ]

    def prompted(self, box: Box | None, points: Sequence[Point], learned: LearnedPrompt | None = None) -> Mask:
        """The object in a box, at points that are inside (True) or outside it, or both. It may reach anywhere."""
        return self.prompted_outline(box, points, learned).mask()

    def prompted_outline(
        self, box: Box | None, points: Sequence[Point], learned: LearnedPrompt | None, near: Box | None = None
    ) -> Outline:
        """Of the whole image, or at less cost of the wide surroundings of the box `near`."""
        shape = self.picture.working_shape
        prompts = ([(*box[:2], 2), (*box[2:], 3)] if box else []) + [(x, y, int(inside)) for x, y, inside in points]
        canvas = _to_canvas(np.array([[prompt[:2] for prompt in prompts]], np.float32), shape)
        part = _grown(stack([near])[0], shape, self._window, _WIDE_SPILL) if near else (0, 0, shape[1], shape[0])
        roles, covered = [prompt[2] for prompt in prompts], self._window
        if learned:
            ((logits, covered),) = self._decode_parts(canvas, roles, learned, [part])
        else:
            logits = self.segmenter.decode(self.embed(), covered, canvas[0], roles)
        return Outline(shape, part, sample_logits(logits, covered, shape, part))

    def _decode_parts(
        self, points: Floats, roles: Sequence[int], learned: LearnedPrompt | None, parts: Sequence[Window]
    ) -> list[tuple[Floats, Window]]:
        """For each prompt, logits that cover at least its part of the image, and their window of the canvas."""
        covered = [_cells_around(part, self.picture.working_shape, self._window) for part in parts]
        prompt = (learned.tokens, self._projected(learned)) if learned else None
        found = self.segmenter.decode_parts(self.embed(), self._window, covered, points, roles, prompt)
        return list(zip(found, covered, strict=True))

    def _projected(self, learned: LearnedPrompt) -> Floats:
        def compute() -> Arrays:
            left, top, right, bottom = (edge // CELL for edge in self._window)
            added = resample(self.patches().astype(np.float32) @ learned.projection, (CANVAS // CELL,) * 2)
            return {"added": added[top:bottom, left:right].copy()}

        return self._fetch(learned.digests[0], compute, on_disk=False)["added"]

    def _fetch(self, name: str, compute: Callable[[], Arrays], on_disk: bool) -> Arrays:
        if name not in self._held:
            self._held[name] = self.cache.fetch((*self.key, self._window, name), compute, on_disk=on_disk)
        return self._held[name]


def load_segmenter(segmenter: Segmenter, pixels: NDArray[np.uint8]) -> None:
    """By running it on the smallest window."""
    window, click = (0, 0, _STEP, _STEP), np.ones((1, 2), np.float32)
    embedding = segmenter.encode(pixels, window)
    segmenter.decode(embedding, window, click, (1,))
    segmenter.decode_parts(embedding, window, [window], click[None], (1,), None)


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


def _to_canvas(points: Floats, shape: Shape) -> Floats:
    return np.asarray(points * CANVAS / np.array(shape[::-1]), np.float32)


def _cells_around(part: Window, shape: Shape, window: Window) -> Window:
    """The canvas around a part of the image, within a window. Few sizes occur, which keeps runtimes quick."""
    low, high = _to_canvas(np.array(part, np.float32).reshape(2, 2), shape)
    size = np.minimum(np.ceil((high - low + 2 * CELL) / _PART_STEP) * _PART_STEP, np.subtract(window[2:], window[:2]))
    low = (np.round((low + high - size) / 2 / CELL) * CELL).clip(window[:2], window[2:] - size)
    return int(low[0]), int(low[1]), int(low[0] + size[0]), int(low[1] + size[1])


def _grown(box: Floats, shape: Shape, window: Window, spill: float = _SPILL) -> Window:
    """The pixels in which a box's mask is looked for: a margin around it, within the encoded window."""
    margin = np.maximum((box[2:] - box[:2]) * spill, _LEAST_SPILL)
    limits = np.array(window) * np.tile(shape[::-1], 2) / CANVAS
    left, top = np.clip(np.maximum(box[:2] - margin, limits[:2]), 0, np.array(shape[::-1]) - 1).astype(int).tolist()
    right, bottom = np.ceil(np.minimum(box[2:] + margin, limits[2:])).astype(int).tolist()
    return left, top, max(right, left + 1), max(bottom, top + 1)
