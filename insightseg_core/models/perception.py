"""One door to the models. Each stage runs when first asked for, and is cached by all that it depends on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats, unit
from insightseg_core.data.boxes import as_box, stack
from insightseg_core.data.images import Picture, resize
from insightseg_core.data.masks import Box, Mask
from insightseg_core.models.cache import Cache
from insightseg_core.models.catalogue import ModelNames, encoder_name
from insightseg_core.models.detectors import Detr, ZeroShotDetector
from insightseg_core.models.devices import choose_runtime
from insightseg_core.models.encoders import Dino, SentenceEncoder, pool, resample
from insightseg_core.models.objects import ASKED, Candidate, Objects, is_asked
from insightseg_core.models.outlines import Outliner, load_segmenter
from insightseg_core.models.roles import Detector, OpenDetector, PatchEncoder, Pixels, Segmenter, TextEncoder
from insightseg_core.models.runtime import Network, Runtime
from insightseg_core.models.segmenter import CANVAS, Sam
from insightseg_core.models.vocabulary import classes_meant, spoken

_REVISION = 6  # of what the stages compute; raising it empties the cache of them
_GRID_CELLS, _FINE_CELLS = 1344, 3072
_CROP_CONTEXT = 1.4  # times a box's side
_KEPT_HEADS = 4  # ready to run
_CONTRAST = 32  # levels to a standard deviation
_GREY = 116  # ImageNet's mean


@dataclass(frozen=True)
class PatchGrid:
    patches: NDArray[np.float16]
    """Rows x columns x depth, covering the image exactly."""
    cls: Floats
    """A vector for the whole image."""


@dataclass(frozen=True)
class Perception:
    """All coordinates are at the picture's working resolution."""

    detector: Detector
    open_detector: OpenDetector
    segmenter: Segmenter
    patch_encoder: PatchEncoder
    text_encoder: TextEncoder
    cache: Cache
    names: ModelNames
    runtime: Runtime
    adapts: bool = False
    """Whether adapters are trained here. Those that a memory has are used in any case."""
    encodes_windows: bool = True
    """False where every image is clicked on anyway, so that the segmenter's one embedding of it serves all prompts."""
    _meanings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    _prepared: set[str] = field(default_factory=set)
    _heads: LRUCache[str, Network] = field(default_factory=lambda: LRUCache(_KEPT_HEADS))
    _heads_lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def load(
        cls,
        home: Path,
        models: ModelNames = ModelNames(),  # noqa: B008 (frozen)
        device: str = "auto",
        runtime: str = "auto",
        cache_bytes: int = 4 * 2**30,
        *,
        adapts: bool = True,
    ) -> Perception:
        """Converted models are kept in `home/models`, and what they computed in `home/cache`."""
        return cls.on(choose_runtime(home / "models", device, runtime), home, models, cache_bytes, adapts=adapts)

    @classmethod
    def on(cls, runtime: Runtime, home: Path, models: ModelNames, cache_bytes: int, *, adapts: bool) -> Perception:
        return cls(
            Detr(runtime, models.detector),
            ZeroShotDetector(runtime, models.open_detector),
            Sam(runtime, models.segmenter),
            Dino(runtime, models.patch_encoder),
            SentenceEncoder(runtime, models.text_encoder),
            Cache(home / "cache", cache_bytes, spills=not runtime.keeps_features),
            models,
            runtime,
            adapts,
        )

    @property
    def encoder(self) -> str:
        """Names all that stored vectors depend on. Precision is left out: it moves a cosine by about 0.01."""
        return encoder_name(self.names, _GRID_CELLS)

    def classes_for(self, label: str) -> tuple[str, ...]:
        """The detector's classes that mean this label, or else the name under which the open detector is asked."""
        if label not in self._meanings:
            meant = classes_meant(label, self.detector.classes, self.embed_texts)
            self._meanings[label] = meant or (ASKED + spoken(label),)
        return self._meanings[label]

    def objects(self, picture: Picture, classes: Sequence[str]) -> Objects:
        """Everything that the detectors which serve these classes find, of other classes too."""
        objects = Objects.none()
        if not all(is_asked(name) for name in classes):
            key = self.key(picture, self.names.detector)
            found = self.cache.fetch(key, lambda: self.detector.detect(picture.pixels))
            objects += Objects.of(found, self.detector.classes)
        if asked := sorted({name for name in classes if name.startswith(ASKED)}):
            words = [name.removeprefix(ASKED) for name in asked]
            key = self.key(picture, self.names.open_detector, *words)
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

    def grid(self, picture: Picture) -> PatchGrid:
        def compute() -> Arrays:
            return {name: values for name, values in self._layers(picture).items() if name != "early"}

        return PatchGrid(**self.cache.fetch(self.key(picture, self.names.patch_encoder, _GRID_CELLS), compute))

    def head_inputs(self, pixels: Pixels, layers: Arrays | None = None) -> tuple[Floats, Pixels]:
        """The patches from three layers, joined; and colours at stride 2 of the canvas. Nothing is cached.

        The colours are Lab, and lightness at a standard contrast, which shows the edges in a dim image too.
        """
        layers = layers or self.patch_encoder.grid(pixels, _GRID_CELLS)
        patches = np.dstack([layers["early"] / np.float32(layers["patches"].shape[2] ** 0.5), layers["patches"]])
        lab = cv2.cvtColor(resize(pixels, (CANVAS // 2,) * 2), cv2.COLOR_RGB2Lab)
        mean, spread = (float(it[0, 0]) for it in cv2.meanStdDev(lab))
        standard = (128 + _CONTRAST * (np.arange(256) - mean) / (spread + 1)).clip(0, 255).astype(np.uint8)
        return patches, np.dstack([lab, cv2.LUT(lab[..., 0], standard)]).astype(np.uint8, copy=False)

    def head_maps(self, picture: Picture, weights: Arrays, digest: str) -> Arrays:
        """Log-odds on the canvas for each of a head's labels: `masks` at stride 2, and `cores` at stride 4."""

        def compute() -> Arrays:
            with self._heads_lock:
                head = self._heads[digest] = self._heads.get(digest) or self.runtime.with_weights("head", weights)
            masks, cores = head.run(*(it[None] for it in self.head_inputs(picture.pixels, self._layers(picture))))
            return {"masks": masks[0].astype(np.float16), "cores": cores[0].astype(np.float16)}

        return self.cache.fetch(self.key(picture, self.names.patch_encoder, _GRID_CELLS, digest), compute)

    def _layers(self, picture: Picture) -> Arrays:
        key = self.key(picture, self.names.patch_encoder, _GRID_CELLS, "layers")
        return self.cache.fetch(key, lambda: self.patch_encoder.grid(picture.pixels, _GRID_CELLS), on_disk=False)

    def fine_patches(self, picture: Picture) -> Floats:
        """A finer grid, for finding what no detector does: the mean of a close look and the view of the whole."""

        def compute() -> Arrays:
            close = self.patch_encoder.tiled(picture.pixels, _FINE_CELLS)
            enlarged = resample(self.grid(picture).patches, (close.shape[0], close.shape[1]))
            return {"patches": ((close + enlarged) / 2).astype(np.float16)}

        key = self.key(picture, self.names.patch_encoder, _GRID_CELLS, _FINE_CELLS)
        return self.cache.fetch(key, compute)["patches"].astype(np.float32)

    def embed_boxes(self, picture: Picture, boxes: Floats) -> Floats:
        """A vector for each box: a crop at the object's own scale, beside its patches in the whole image."""

        def compute() -> Arrays:
            crops = [_centred_crop(picture, box) for box in boxes]
            in_place = [pool(self.grid(picture).patches, picture.working_shape, as_box(box)) for box in boxes]
            return {"looks": unit(np.hstack([self.patch_encoder.crops(crops), in_place])).astype(np.float16)}

        key = self.key(picture, self.names.patch_encoder, "looks", boxes.tobytes())
        return self.cache.fetch(key, compute)["looks"].astype(np.float32)

    def outliner(self, picture: Picture, around: Floats | None = None) -> Outliner:
        """For prompts anywhere; or, at less cost, for prompts on the boxes in `around` and beside them."""
        key = self.key(picture, self.names.segmenter)
        around = around if around is not None and self.encodes_windows else stack(())
        return Outliner(self.segmenter, self.cache, key, picture, around, lambda: self.grid(picture).patches)

    def masks(self, picture: Picture, boxes: Sequence[Box]) -> list[Mask]:
        return [outline.mask() for outline in self.outliner(picture, stack(boxes)).outlines(stack(boxes))]

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        def vector(text: str) -> Floats:
            key = (self.names.text_encoder, _REVISION, text)
            return self.cache.fetch(key, lambda: {"vector": self.text_encoder.embed(text)})["vector"]

        return np.stack([vector(text) for text in texts]) if texts else np.zeros((0, 0), np.float32)

    def prepare(self, classes: Sequence[str]) -> None:
        """Load the models by running each once; a detector only if it serves one of the classes."""
        pixels, asked = np.zeros((64, 64, 3), np.uint8), set(map(is_asked, classes))
        runs: dict[str, Callable[[], object]] = {
            "patches": lambda: self.patch_encoder.crops([pixels]),
            "text": lambda: self.text_encoder.embed("object"),
            "segmenter": lambda: load_segmenter(self.segmenter, pixels),
            **({"detector": lambda: self.detector.detect(pixels)} if False in asked else {}),
            **({"open detector": lambda: self.open_detector.detect(pixels, ["object"])} if True in asked else {}),
        }
        for name in sorted(runs.keys() - self._prepared):
            runs[name]()
            self._prepared.add(name)

    def check(self) -> str:
        """Load and run every model. Returns the runtime and its precision."""
        self.prepare([ASKED, *self.detector.classes[:1]])
        return self.runtime.name

    def key(self, picture: Picture, *parts: object) -> tuple[object, ...]:
        """A cache key for what is computed from an image. `parts` names the model and all else that it depends on."""
        return picture.digest, picture.checksum, _REVISION, self.runtime.name, *parts


def _centred_crop(picture: Picture, box: Floats) -> NDArray[np.uint8]:
    """The box and its surroundings, padded with grey where they leave the image."""
    sides = box[2:] - box[:2]
    reach = np.maximum(np.sqrt(sides * sides.max()) * _CROP_CONTEXT / 2, 4)
    low, high = (((box[:2] + box[2:]) / 2 + sign * reach).round().astype(int) for sign in (-1, 1))
    (left, top), (right, bottom) = (-low).clip(0), (high - picture.working_shape[::-1]).clip(0)
    inside = picture.crop((*low.clip(0), *high))
    return np.pad(inside, ((top, bottom), (left, right), (0, 0)), constant_values=_GREY)
