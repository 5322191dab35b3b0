"""Small sets with a file of labels for each image, and what the reader makes of them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

from insightseg.batch.dataset import read_dataset
from insightseg.batch.running import Failures
from insightseg_core.data.images import read_picture
from insightseg_core.data.masks import Mask
from tests.support.fakes import SHAPE

A, B, C = (10, 10, 40, 60), (70, 20, 100, 50), (50, 70, 120, 90)


class Found(NamedTuple):
    labels: tuple
    unused: frozenset
    truths: dict
    errors: list

    @property
    def regions(self):
        return {name: [(it.label, it.mask) for it in truth.regions] for name, truth in self.truths.items()}


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def box(xyxy):
    return Mask.from_box(SHAPE, xyxy)


def painted(values):
    """An array with each box set to its number or colour."""
    first = next(iter(values.values()), 0)
    pixels = np.zeros((*SHAPE, *np.shape(first)), np.min_scalar_type(np.max([0, *np.ravel([*values.values()])])))
    for (left, top, right, bottom), value in values.items():
        pixels[top:bottom, left:right] = value
    return pixels


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def photo(path):
    save(path, np.full((*SHAPE, 3), 90, np.uint8))


def read(images, annotations, **options):
    failures, truths = Failures(), {}
    dataset = read_dataset(Path(images), Path(annotations), failures, **options)
    for example in dataset.examples:
        with failures.guard(example.name):
            truths[example.name] = example.truth(read_picture(example.source).shape)
    return Found(dataset.labels, dataset.unused, truths, failures.messages)
