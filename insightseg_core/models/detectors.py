"""Object detectors: one with fixed classes, and one that is asked in words."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from tokenizers import Tokenizer

from insightseg_core.data.arrays import Arrays, Floats, unit
from insightseg_core.data.boxes import ious
from insightseg_core.data.images import resize
from insightseg_core.models.loading import loading, pretrained
from insightseg_core.models.runtime import Runtime
from insightseg_core.models.torch_runtime import exclusive, inference

# Pixels in each view. The first is DETR's usual size; the second is mirrored, with its shadows lifted. What only one
# of them sees is seldom real.
_VIEW_AREAS = (800 * 1066, 700 * 933)
_LIFTED = (255 * np.linspace(0, 1, 256) ** 0.65).astype(np.uint8)
_LONGEST_SIDE = 1333
_STRIDE = 32  # of its features. Where images share batches, sides go in whole steps of it, so that few shapes occur
_SAME_OBJECT = 0.55  # box IoU
_FLOOR = 0.15  # objects scored lower are never right often enough to judge
_MOST_OBJECTS = 100
_KEPT_PHRASES = 256  # lists of names

# The scores at which each kind of model is commonly cut off. Scores are rescaled so that these become 0.5.
_SOFTMAX_CUT, _SIGMOID_CUT = 0.8, 0.5
OWL_CUTS = {"owlvit": 0.1, "owlv2": 0.2}
_GROUNDING_CUT = 0.35

NO_CLASS = "N/A"
# COCO numbers these classes, and some checkpoints name them, but none of its images has them marked.
_NEVER_ANNOTATED = {
    12: "street sign",
    26: "hat",
    29: "shoe",
    30: "eye glasses",
    45: "plate",
    66: "mirror",
    68: "window",
    69: "desk",
    71: "door",
    83: "blender",
}


class Detr:
    """A DETR-like model."""

    def __init__(self, runtime: Runtime, model: str) -> None:
        self._runtime, self._model = runtime, model

    @cached_property
    def classes(self) -> Sequence[str]:
        """By index. A name that the model was never shown is hidden, so that a label of that name counts as new."""
        names = self._runtime.network("detector", self._model).facts["classes"]
        coco = all(names[index : index + 1] == [name] for index, name in _NEVER_ANNOTATED.items())
        return tuple(NO_CLASS if coco and index in _NEVER_ANNOTATED else name for index, name in enumerate(names))

    def detect(self, pixels: NDArray[np.uint8]) -> Arrays:
        network = self._runtime.network("detector", self._model)
        height, width = pixels.shape[:2]
        views, cut, step = [], _SIGMOID_CUT, _STRIDE if self._runtime.keeps_features else 1
        for view, area in enumerate(_VIEW_AREAS):
            scale = min(math.sqrt(area / (height * width)), _LONGEST_SIDE / max(height, width))
            shape = network.facts["shape"] or [max(step * round(it * scale / step), _STRIDE) for it in (height, width)]
            shown = np.asarray(cv2.LUT(cv2.flip(pixels, 1), _LIFTED), np.uint8) if view % 2 else pixels
            (logits,), (boxes,) = network.run(resize(shown, (shape[0], shape[1]))[None])
            if logits.shape[1] > len(network.facts["classes"]):  # the last class means "no object"
                scores, cut = softmax(logits, axis=1)[:, :-1], _SOFTMAX_CUT
            else:
                scores = expit(logits)
            centres = np.abs([view % 2, 0] - boxes[:, :2])
            xyxy = np.hstack([centres - boxes[:, 2:] / 2, centres + boxes[:, 2:] / 2]).clip(0, 1)
            queries, classes = np.nonzero(scores > _FLOOR)
            views.append((xyxy[queries] * [width, height, width, height], classes, scores[queries, classes]))
        return _fuse(views, cut, _FLOOR)


class ZeroShotDetector:
    """OWL-ViT, OWLv2 or Grounding DINO."""

    def __init__(self, runtime: Runtime, model: str) -> None:
        self._runtime, self._model = runtime, model
        self._busy = threading.Lock()
        self._phrases = lru_cache(_KEPT_PHRASES)(self._embed)

    def detect(self, pixels: NDArray[np.uint8], names: Sequence[str]) -> Arrays:
        family = self._runtime.network("open-image", self._model).facts["family"]
        scores, boxes = (self._owl if family in OWL_CUTS else self._grounding)(pixels, names)
        height, width = pixels.shape[:2]
        frame = [max(height, width)] * 4 if family == "owlv2" else [width, height] * 2  # OWLv2 pads to a square
        cut = OWL_CUTS.get(family, _GROUNDING_CUT)
        classes, queries = np.nonzero(scores > cut / 2)
        centres, sizes = np.hsplit(boxes[classes, queries], 2)
        xyxy = (np.hstack([centres - sizes / 2, centres + sizes / 2]) * frame).clip(0, [width, height] * 2)
        return _fuse([(xyxy, classes, scores[classes, queries])], cut, cut / 2)

    def _owl(self, pixels: NDArray[np.uint8], names: Sequence[str]) -> tuple[Floats, Floats]:
        """Scores, names x queries; and for each a box, as centre and size from 0 to 1."""
        network = self._runtime.network("open-image", self._model)
        if network.facts["family"] == "owlv2":
            pixels = np.pad(pixels, [*((0, max(pixels.shape[:2]) - side) for side in pixels.shape[:2]), (0, 0)])
        (vectors,), (shifts,), (boxes,) = network.run(resize(pixels, (network.facts["side"],) * 2)[None])
        logits = vectors @ self._phrases(tuple(names)).T + shifts
        return expit(logits.T), np.broadcast_to(boxes, (len(names), *boxes.shape))

    def _embed(self, names: tuple[str, ...]) -> Floats:
        network = self._runtime.network("open-text", self._model)
        tokenizer = Tokenizer.from_str(network.facts["tokenizer"])
        tokenizer.enable_truncation(network.facts["length"])
        tokenizer.enable_padding(length=network.facts["length"])
        phrases = (f"a photo of a {name}".encode(errors="replace").decode() for name in names)
        found = network.run_each([[np.array([tokenizer.encode(phrase).ids])] for phrase in phrases])
        self._runtime.release("open-text")
        return unit(np.concatenate([vectors for (vectors,) in found]))

    def _grounding(self, pixels: NDArray[np.uint8], names: Sequence[str]) -> tuple[Floats, Floats]:
        """The same, always through torch. It scores words and not phrases, so it is asked for one name at a time."""
        device, scores, boxes = self._runtime.device, [], []
        with self._busy:
            model, processor = self._through_torch
            for name in names:
                inputs = processor(images=pixels.copy(), text=[f"{name}."], truncation=True, return_tensors="pt")
                with inference(device, half=False):
                    found = model(**inputs.to(device))
                    logits, cxcywh = (output[0].float().cpu().numpy() for output in (found.logits, found.pred_boxes))
                scores.append(expit(logits.max(axis=1)))
                boxes.append(cxcywh)
        return np.array(scores), np.array(boxes)

    @cached_property
    def _through_torch(self) -> tuple[Any, Any]:
        with loading(self._model):
            import transformers

            model = pretrained(transformers.AutoModelForZeroShotObjectDetection, self._model)
            with exclusive(self._runtime.device):
                model.to(self._runtime.device).eval()
            return model, transformers.AutoProcessor.from_pretrained(self._model)


def _fuse(views: Sequence[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]], cut: float, floor: float) -> Arrays:
    """One row an object, best first: the best box of each view averaged, and the mean of their scores."""
    boxes, classes, scores = (np.concatenate(column) for column in zip(*views, strict=True))
    view = np.repeat(np.arange(len(views)), [len(found[0]) for found in views])
    order = np.argsort(-scores, kind="stable")[: 5 * _MOST_OBJECTS]
    boxes, classes, scores, view = boxes[order].astype(np.float32), classes[order], scores[order], view[order]
    alike = (ious(boxes, boxes) > _SAME_OBJECT) & (classes[:, None] == classes[None])
    free = ((boxes[:, 2:] - boxes[:, :2]) >= 1).all(axis=1)
    objects = []
    for lead in range(len(boxes)):
        if free[lead]:
            members = np.flatnonzero(alike[lead] & free)
            free[members] = False
            best = members[np.unique(view[members], return_index=True)[1]]
            box = np.average(boxes[best], axis=0, weights=scores[best]).clip(max=boxes[best].max(axis=0))
            objects.append((*box, classes[lead], scores[best].sum() / len(views)))
    table: Floats = np.array(objects, np.float32).reshape(-1, 6)
    table = table[np.argsort(-table[:, 5], kind="stable")][:_MOST_OBJECTS]
    table = table[table[:, 5] >= floor]
    odds = table[:, 5] * (1 - cut)
    return {
        "xyxy": table[:, :4],
        "index": table[:, 4].astype(np.int32),
        "score": odds / (odds + (1 - table[:, 5]) * cut),
    }
