"""The path that a GPU takes, on torch's CPU device: calls from several threads are joined into batches."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import skimage

from insightseg_core.data.boxes import stack
from insightseg_core.data.images import decode_picture, encode_jpeg, read_picture, resize
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.learning.adapters.examples import CanvasFeatures
from insightseg_core.models import detectors
from insightseg_core.models.batching import Batcher
from insightseg_core.models.catalogue import ModelNames
from insightseg_core.models.outlines import LearnedPrompt
from insightseg_core.models.perception import Perception
from insightseg_core.models.torch_runtime import OnDevice, Torch
from insightseg_core.pipeline import Engine
from tests.support.label_studio import eventually

PHOTOS = Path(skimage.__file__).parent / "data"


def gathered(batcher, work, items):
    """Runs `work` on each item in a thread of its own, and holds the device until all of them wait for it."""
    begun = threading.Event()

    def hold(calls):
        begun.set()
        eventually(lambda: len(batcher._waiting) >= len(items), 60)
        return calls

    with ThreadPoolExecutor(len(items) + 1) as pool:
        pool.submit(batcher.run_each, hold, [[np.zeros(1)]])
        begun.wait()
        return [pool.submit(work, item) for item in items]


def test_calls_of_one_shape_share_a_batch_and_an_error_reaches_only_its_own():
    batcher, batches = Batcher(), []

    def doubled(calls):
        batches.append(sorted(int(values.max()) for (values,) in calls))
        if 3 in batches[-1]:
            raise MemoryError
        return [[2 * values] for (values,) in calls]

    inputs = [np.full(shape, value) for value, shape in enumerate([(1, 4), (2, 4), (1, 5), (1, 4)])]
    futures = gathered(batcher, lambda values: batcher.run_each(doubled, [[values]])[0][0], inputs)
    assert [0, 1, 3] in batches and batches.count([2]) == 1
    assert [future.result().tolist() for future in futures[:3]] == [(2 * values).tolist() for values in inputs[:3]]
    assert isinstance(futures[3].exception(), MemoryError)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """One image at a time, and in batches; on the same modules."""
    runtimes = Torch("cpu"), Torch("cpu", batches=True)
    return [Perception.on(it, tmp_path_factory.mktemp("home"), ModelNames(), 2**28, adapts=False) for it in runtimes]


@pytest.fixture
def sizes(both, monkeypatch):
    """For each kind of module, the most calls that it got in one batch."""
    seen, joined = {}, both[1].runtime._joined

    def note(column, blueprint):
        name = type(blueprint.module).__name__
        seen[name] = max(seen.get(name, 0), len(column))
        return joined(column, blueprint)

    monkeypatch.setattr(both[1].runtime, "_joined", note)
    return seen


def photos():
    """Their sizes differ, and the models see them in one shape."""
    shapes = {"coffee.png": (400, 600), "chelsea.png": (300, 450), "motorcycle_left.png": (492, 738)}
    return [decode_picture(encode_jpeg(resize(read_picture(PHOTOS / it).pixels, shapes[it])), it) for it in shapes]


@pytest.mark.slow
def test_batched_first_passes_give_the_masks_of_single_ones(both, sizes, monkeypatch):
    monkeypatch.setattr(detectors, "_VIEW_AREAS", (384 * 576, 320 * 480))
    policy, (single, batched) = parse_policy(["Cup", "Cat", "Motorcycle"]), map(Engine, both)
    wanted = [single.predict(picture, policy).regions for picture in photos()]
    batched.warm(None, policy)
    futures = gathered(both[1].runtime._batcher, lambda picture: batched.predict(picture, policy).regions, photos())
    assert all(wanted) and sizes["_Detector"] == 3
    for theirs, future in zip(wanted, futures, strict=True):
        assert [it.label for it in future.result()] == [it.label for it in theirs]
        assert all(a.mask.iou(b.mask) > 0.999 for a, b in zip(future.result(), theirs, strict=True))
    assert not list(both[1].cache._folder.glob("*"))  # a batch never reads an image's features again


@pytest.mark.slow
def test_windows_at_different_places_share_batches_with_a_learned_prompt(both, sizes):
    rng = np.random.default_rng(0)
    learned = LearnedPrompt(np.float32(rng.normal(0, 0.05, (3, 256))), np.float32(rng.normal(0, 0.05, (384, 256))))
    cases = [
        (it, stack([(60 + 90 * n, 40, 120 + 90 * n, 100), (70 + 90 * n, 90, 130 + 90 * n, 150)]))
        for n, it in enumerate(photos())
    ]

    def logits(perception, picture, boxes):
        return [it.logits for it in perception.outliner(picture, boxes).outlines(boxes, [learned] * 2)]

    futures = gathered(both[1].runtime._batcher, lambda case: logits(both[1], *case), cases)
    for case, future in zip(cases, futures, strict=True):
        assert all(np.allclose(a, b, atol=0.05) for a, b in zip(future.result(), logits(both[0], *case), strict=True))
    assert min(sizes["_Patches"], sizes["_PartDecoder"]) >= 2
    assert isinstance(both[1].outliner(*cases[0]).embed()["coarse"], OnDevice)


@pytest.mark.slow
def test_clicks_and_fits_get_at_features_that_stay_on_the_device(both):
    picture, click = photos()[0], [(290.0, 140.0, True)]
    single, batched = (replace(it, encodes_windows=False).outliner(picture).prompted(None, click) for it in both)
    assert single.area > 1000 and single.iou(batched) > 0.999
    assert np.allclose(*(CanvasFeatures.of(it, picture).coarse for it in both), atol=0.02)
