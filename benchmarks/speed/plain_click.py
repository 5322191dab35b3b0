"""Prints the seconds that a click takes when SAM 2.1 encodes the image anew for each, in float32 transformers."""

import statistics
import sys
import time

import torch
from PIL import Image
from transformers import Sam2Model, Sam2Processor

from benchmarks.plain import DEVICE
from insightseg_core.models.catalogue import ModelNames


@torch.inference_mode()
def main(paths: list[str]) -> None:
    model, processor = (
        Sam2Model.from_pretrained(ModelNames().segmenter).to(DEVICE),
        Sam2Processor.from_pretrained(ModelNames().segmenter),
    )
    seconds = []
    for path in paths:
        start = time.perf_counter()
        image = Image.open(path).convert("RGB")
        point = [image.width / 2, image.height / 2]
        inputs = processor(images=image, input_points=[[[point]]], input_labels=[[[1]]], return_tensors="pt")
        processor.post_process_masks(model(**inputs.to(DEVICE)).pred_masks, inputs["original_sizes"])[0].cpu()
        seconds.append(time.perf_counter() - start)
    print(statistics.mean(seconds[1:]))


if __name__ == "__main__":
    main(sys.argv[1:])
