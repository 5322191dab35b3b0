"""One door to the models. Each stage runs when first asked for, and is cached by all that it depends on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats, unit
from insightseg_core.data.boxes import as_box, stack
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask, Shape, Window
from insightseg_core.models.cache import Cache
from insightseg_core.models.catalogue import Models
from insightseg_core.models.detectors import Detector, OpenDetector
from insightseg_core.models.encoders import PatchEncoder, TextEncoder, pool
from insightseg_core.models.objects import ASKED, Candidate, Objects
from insightseg_core.models.runtime import choose_runtime
from insightseg_core.models.segmenter import CANVAS, WHOLE, Segmenter, crop_logits, sample_logits, window_around
from insightseg_core.models.vocabulary import classes_meant, spoken

_REVISION = 2  # of what the stages compute and evidence holds; raising it recomputes caches and stored vectors
_GRID_CELLS, _FINE_CELLS = 1344, 3072
_CROP_CONTEXT = 1.4
_BOXES_AT_ONCE = 32  # each is decoded over the whole window, in up to 256 kB
_SPILL = 0.15  # how far a mask may reach past its box, as a share of the box's side


@dataclass(frozen=True)
class Outline:
    """SAM's logits for each pixel of a window around one box, in an image of `shape`."""

    shape: Shape
    window: Window
    logits: Floats

    def mask(self, logits: Floats | None = None) -> Mask:
        inside = (self.logits if logits is None else logits) > 0
        return Mask.from_crop(self.shape, self.window[1], self.window[0], inside)


@dataclass(frozen=True)
class Perception:
    """All coordinates are at the picture's working resolution."""

    detector: Detector
    open_detector: OpenDetector
    segmenter: Segmenter
    patch_encoder: PatchEncoder
    text_encoder: TextEncoder
    cache: Cache
    models: Models
    runtime_name: str
    _meanings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    _prepared: set[bool] = field(default_factory=set)

    @classmethod
    def load(
        cls,
        home: Path,
        models: Models = Models(),  # noqa: B008 (frozen)
        device: str = "auto",
        runtime: str = "auto",
        cache_bytes: int = 4 * 2**30,
    ) -> Perception:
        """Converted models are kept in `home/models`, and what they computed in `home/cache`."""
        chosen = choose_runtime(home / "models", device, runtime)
        return cls(
            Detector(chosen, models.detector),
            OpenDetector(chosen, models.open_detector),
            Segmenter(chosen, models.segmenter),
            PatchEncoder(chosen, models.patch_encoder),
            TextEncoder(chosen, models.text_encoder),
            Cache(home / "cache", cache_bytes),
            models,
            chosen.name,
        )

    @property
    def encoder(self) -> str:
        """Names all that stored vectors depend on. Precision is left out: it moves a cosine by about 0.001."""
        return " ".join([*vars(self.models).values(), f"{_GRID_CELLS}-cells", f"r{_REVISION}"])

    def classes_for(self, label: str) -> tuple[str, ...]:
        """The detector's classes that mean this label, or else the name under which the open detector is asked."""
        if label not in self._meanings:
            meant = classes_meant(label, self.detector.classes, self.embed_texts)
            self._meanings[label] = meant or (ASKED + spoken(label),)
        return self._meanings[label]

    def objects(self, picture: Picture, classes: Sequence[str]) -> Objects:
        """Everything that the detectors which serve these classes find, of other classes too."""
        objects = Objects.none()
        if not all(name.startswith(ASKED) for name in classes):
            key = self._key(picture, self.models.detector)
            found = self.cache.fetch(key, lambda: self.detector.detect(picture.pixels))
            objects += Objects.of(found, self.detector.classes)
        if asked := sorted({name for name in classes if name.startswith(ASKED)}):
            words = [name.removeprefix(ASKED) for name in asked]
            key = self._key(picture, self.models.open_detector, *words)
            objects += Objects.of(
                self.cache.fetch(key, lambda: self.open_detector.detect(picture.pixels, words)), asked
            )
        return objects

    def detect(self, picture: Picture, labels: Sequence[str]) -> list[Candidate]:
        classes = {label: self.classes_for(label) for label in labels}
        found = self.objects(picture, [name for names in classes.values() for name in names])
        return [
            Candidate(label, as_box(found.xyxy[index]), float(found.scores[index]))
            for label, names in classes.items()
            for index in np.flatnonzero(found.among(names))
        ]

    def grid(self, picture: Picture) -> Arrays:
        """`patches`, rows x columns x depth, and `cls`."""
        key = self._key(picture, self.models.patch_encoder, _GRID_CELLS)
        return self.cache.fetch(key, lambda: self.patch_encoder.grid(picture.pixels, _GRID_CELLS))

    def fine_patches(self, picture: Picture) -> Floats:
        """A finer grid, for finding what no detector does: the mean of a close look and the view of the whole."""

        def compute() -> Arrays:
            close = self.patch_encoder.tiled(picture.pixels, _FINE_CELLS)
            whole = self.grid(picture)["patches"].astype(np.float32)
            layers = np.array_split(whole, math.ceil(whole.shape[2] / 128), axis=2)  # OpenCV's limit on channels
            enlarged = np.dstack([cv2.resize(layer, (close.shape[1], close.shape[0])) for layer in layers])
            return {"patches": ((close + enlarged) / 2).astype(np.float16)}

        key = self._key(picture, self.models.patch_encoder, _GRID_CELLS, _FINE_CELLS)
        return self.cache.fetch(key, compute)["patches"].astype(np.float32)

    def looks(self, picture: Picture, boxes: Floats) -> Floats:
        """A vector for each box: a crop at the object's own scale, beside its patches in the whole image."""

        def compute() -> Arrays:
            crops = [_centred_crop(picture, box) for box in boxes]
            in_place = [pool(self.grid(picture)["patches"], picture.working_shape, as_box(box)) for box in boxes]
            return {"looks": unit(np.hstack([self.patch_encoder.crops(crops), in_place])).astype(np.float16)}

        key = self._key(picture, self.models.patch_encoder, "looks", boxes.tobytes())
        return self.cache.fetch(key, compute)["looks"].astype(np.float32)

    def outlines(self, picture: Picture, boxes: Floats, window: Window | None = None) -> list[Outline]:
        """SAM on each box. `window`, from `window_around`, lets several calls share one embedding."""
        if not len(boxes):
            return []
        shape = picture.working_shape
        window = window or window_around(boxes, shape)
        parts = [_grown(box, shape, window) for box in boxes]
        keys = [self._key(picture, self.models.segmenter, "box", window, box.tobytes()) for box in boxes]
        logits = [self.cache.get(key) for key in keys]
        new = [index for index, found in enumerate(logits) if found is None]
        for start in range(0, len(new), _BOXES_AT_ONCE):
            batch = new[start : start + _BOXES_AT_ONCE]
            corners = _to_canvas(boxes[batch].reshape(-1, 2, 2), shape)
            decoded = self.segmenter.decode(self._embedding(picture, window), window, corners, (2, 3))
            for index, values in zip(batch, decoded, strict=True):
                near, around = crop_logits(values, window, shape, parts[index])
                logits[index] = stored = {"logits": near.astype(np.float16), "window": np.array(around)}
                self.cache.put(keys[index], stored)
        return [
            Outline(shape, part, sample_logits(found["logits"], tuple(found["window"]), shape, part))
            for part, found in zip(parts, logits, strict=True)
            if found
        ]

    def masks(self, picture: Picture, boxes: Sequence[Box]) -> list[Mask]:
        return [outline.mask() for outline in self.outlines(picture, stack(boxes))]

    def embed(self, picture: Picture) -> Arrays:
        """The whole image's embedding, which `prompted` needs."""
        return self._embedding(picture, WHOLE, on_disk=True)

    def prompted(self, picture: Picture, box: Box | None, points: Sequence[tuple[float, float, bool]]) -> Mask:
        """SAM on a box, on points that are inside (True) or outside the object, or on both."""
        shape = picture.working_shape
        prompts = ([(*box[:2], 2), (*box[2:], 3)] if box else []) + [(x, y, int(inside)) for x, y, inside in points]
        canvas = _to_canvas(np.array([[prompt[:2] for prompt in prompts]], np.float32), shape)
        (logits,) = self.segmenter.decode(self.embed(picture), WHOLE, canvas, [prompt[2] for prompt in prompts])
        return Mask.from_dense(sample_logits(logits, WHOLE, shape, (0, 0, shape[1], shape[0])) > 0)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        def vector(text: str) -> Floats:
            key = (self.models.text_encoder, _REVISION, text)
            return self.cache.fetch(key, lambda: {"vector": self.text_encoder.embed(text)})["vector"]

        return np.stack([vector(text) for text in texts]) if texts else np.zeros((0, 0), np.float32)

    def prepare(self, classes: Sequence[str]) -> None:
        """Load the models by running each once; the open detector only if one of `classes` needs it."""
        asked = any(name.startswith(ASKED) for name in classes)
        if asked not in self._prepared:
            pixels, window = np.zeros((64, 64, 3), np.uint8), (0, 0, 224, 224)
            self.detector.detect(pixels)
            if asked:
                self.open_detector.detect(pixels, ["object"])
            self.patch_encoder.crops([pixels])
            self.text_encoder.embed("object")
            self.segmenter.decode(self.segmenter.encode(pixels, window), window, np.ones((1, 1, 2), np.float32), (1,))
            self._prepared.update({asked, False})

    def check(self) -> str:
        """Load and run every model. Returns the runtime and its precision."""
        self.prepare([ASKED])
        return self.runtime_name

    def _embedding(self, picture: Picture, window: Window, *, on_disk: bool = False) -> Arrays:
        # 16 MB at most. Only the one for clicks is worth that on disk: elsewhere the masks themselves are cached.
        key = self._key(picture, self.models.segmenter, window)
        return self.cache.fetch(key, lambda: self.segmenter.encode(picture.pixels, window), on_disk=on_disk)

    def _key(self, picture: Picture, *parts: object) -> tuple[object, ...]:
        return picture.digest, picture.checksum, _REVISION, self.runtime_name, *parts


def _centred_crop(picture: Picture, box: Floats) -> NDArray[np.uint8]:
    """The box and its surroundings, padded with grey where they leave the image."""
    sides = box[2:] - box[:2]
    reach = np.maximum(np.sqrt(sides * sides.max()) * _CROP_CONTEXT / 2, 4)
    low, high = (((box[:2] + box[2:]) / 2 + sign * reach).round().astype(int) for sign in (-1, 1))
    (left, top), (right, bottom) = (-low).clip(0), (high - picture.working_shape[::-1]).clip(0)
    inside = picture.crop((*low.clip(0), *high))
    return np.pad(inside, ((top, bottom), (left, right), (0, 0)), constant_values=116)


def _to_canvas(points: Floats, shape: Shape) -> Floats:
    return np.asarray(points * CANVAS / np.array(shape[::-1]), np.float32)


def _grown(box: Floats, shape: Shape, window: Window) -> Window:
    """The pixels in which a box's mask is looked for: a margin around it, within the encoded window."""
    margin = np.maximum((box[2:] - box[:2]) * _SPILL, 6)
    limits = np.array(window) * np.tile(shape[::-1], 2) / CANVAS
    left, top = np.clip(np.maximum(box[:2] - margin, limits[:2]), 0, np.array(shape[::-1]) - 1).astype(int).tolist()
    right, bottom = np.ceil(np.minimum(box[2:] + margin, limits[2:])).astype(int).tolist()
    return left, top, max(right, left + 1), max(bottom, top + 1)
