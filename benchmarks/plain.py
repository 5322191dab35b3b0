"""The plain pipeline that InsightSeg is measured against: a detector's boxes into SAM 2.1, with no memory.

`python benchmarks/plain.py IMAGES LABEL,LABEL OUT.json` writes COCO and prints the seconds that an image takes.
The models run as transformers loads them, in float32, on CUDA where there is a card and
`INSIGHTSEG_DEVICE` does not say `cpu`. The first image warms them up and is not timed.
"""

import argparse
import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from torchvision.ops import nms

from insightseg_core.data.images import find_images
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.formats.coco import write_coco
from insightseg_core.models.catalogue import ModelNames
from insightseg_core.models.vocabulary import classes_named, spoken

DEVICE = "cuda" if os.environ.get("INSIGHTSEG_DEVICE") != "cpu" and torch.cuda.is_available() else "cpu"

_MODELS = ModelNames()
_DETECTOR_SCORE, _OPEN_DETECTOR_SCORE = 0.9, 0.1  # those of the examples on the two models' cards
_DUPLICATE_IOU = 0.5


class Detection(NamedTuple):
    label: str
    score: float
    xyxy: list[float]


class Detector:
    """DETR if it has a class for every label, and otherwise OWL-ViT."""

    def __init__(self, labels: Sequence[str]) -> None:
        known = list(transformers.AutoConfig.from_pretrained(_MODELS.detector).label2id)
        classes = {label: classes_named(spoken(label), known) for label in labels}
        self._model: Any
        self._options: dict[str, Any]
        if all(classes.values()):
            self._label_of = {name: label for label, names in classes.items() for name in names}
            self._model = transformers.pipeline("object-detection", _MODELS.detector, device=DEVICE)
            self._options = {"threshold": _DETECTOR_SCORE}
        else:
            self._label_of = {f"a photo of a {spoken(label)}": label for label in labels}
            self._model = transformers.pipeline("zero-shot-object-detection", _MODELS.open_detector, device=DEVICE)
            self._options = {"threshold": _OPEN_DETECTOR_SCORE, "candidate_labels": list(self._label_of)}

    def detect(self, image: Image.Image) -> list[Detection]:
        detections = []
        for found in self._model(image, **self._options):
            if label := self._label_of.get(found["label"]):
                corners = [float(found["box"][side]) for side in ("xmin", "ymin", "xmax", "ymax")]
                detections.append(Detection(label, found["score"], corners))
        if not detections:
            return []
        _, scores, boxes = zip(*detections, strict=True)
        return [detections[index] for index in nms(torch.tensor(boxes), torch.tensor(scores), _DUPLICATE_IOU)]


class Segmenter:
    def __init__(self) -> None:
        self._model = transformers.Sam2Model.from_pretrained(_MODELS.segmenter).to(DEVICE)
        self._processor = transformers.Sam2Processor.from_pretrained(_MODELS.segmenter)

    @torch.inference_mode()
    def outline(self, image: Image.Image, detections: Sequence[Detection]) -> tuple[Region, ...]:
        if not detections:
            return ()
        batch = self._processor(images=image, input_boxes=[[each.xyxy for each in detections]], return_tensors="pt")
        logits = self._model(**batch.to(DEVICE), multimask_output=False).pred_masks
        (masks,) = self._processor.post_process_masks(logits, batch["original_sizes"])
        pairs = zip(detections, masks[:, 0].cpu().numpy(), strict=True)
        return tuple(Region(each.label, Mask.from_dense(mask), each.score) for each, mask in pairs if mask.any())


def main() -> None:
    parser = argparse.ArgumentParser(description="Label a folder with a detector and SAM 2.1.")
    parser.add_argument("images", type=Path)
    parser.add_argument("labels", type=lambda text: text.split(","))
    parser.add_argument("out", type=Path)
    given = parser.parse_args()

    detector, segmenter = Detector(given.labels), Segmenter()
    results, seconds = [], []
    for file in find_images(given.images):
        start = time.perf_counter()
        image = Image.open(file).convert("RGB")
        regions = segmenter.outline(image, detector.detect(image))
        seconds.append(time.perf_counter() - start)
        results.append((file.relative_to(given.images).as_posix(), Prediction((image.height, image.width), regions)))
    with given.out.open("w", encoding="utf-8") as out:
        write_coco(out, given.labels, lambda: results, {})
    print(f"{statistics.mean(seconds[1:] or seconds):.3f}")


if __name__ == "__main__":
    main()
