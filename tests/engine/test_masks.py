import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_rle

from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region, Suppression
from insightseg_core.errors import InputError, LimitError

seeded = settings(derandomize=True, deadline=None, max_examples=200)
dense = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40))


@seeded
@given(dense)
def test_run_lengths_agree_with_pycocotools_both_ways(pixels):
    theirs = coco_rle.encode(np.asfortranarray(pixels, np.uint8))
    rle = Mask.from_dense(pixels).to_rle()
    assert rle == {"size": theirs["size"], "counts": theirs["counts"].decode()}
    assert np.array_equal(Mask.from_rle(rle).dense(), pixels)


@seeded
@given(arrays(bool, (2, 12, 9)))
def test_set_operations_agree_with_dense_arrays(pair):
    a, b = pair
    x, y = Mask.from_dense(a), Mask.from_dense(b)
    assert (x & y, x | y, x - y) == tuple(map(Mask.from_dense, (a & b, a | b, a & ~b)))
    assert x.overlap(y) == (a & b).sum()
    assert Mask.union(x.shape, x.pieces()) == x


@seeded
@given(dense, st.integers(1, 90), st.integers(1, 90))
def test_a_resized_region_stays_inside_and_never_vanishes(pixels, height, width):
    resized = Mask.from_dense(pixels).resized((height, width))
    assert bool(resized) == pixels.any()
    assert resized.dense().sum() == resized.area


@pytest.mark.parametrize(
    "rle",
    [
        {},
        {"size": [2, 2], "counts": [1, 1]},
        {"size": [2, 2], "counts": [5, -1]},
        {"size": [2, 2], "counts": "o"},
        {"size": [2, 2], "counts": ""},
        {"size": [2, 2], "counts": "é"},
        {"size": [2, 2], "counts": [10**30]},
        {"size": [-2, -2], "counts": [4]},
    ],
)
def test_malformed_run_lengths_are_refused(rle):
    with pytest.raises(InputError):
        Mask.from_rle(rle)


def test_a_header_that_claims_a_huge_mask_is_refused():
    with pytest.raises(LimitError, match="megapixels"):
        Mask.from_rle({"size": [10**6, 10**6], "counts": [0, 10**12]})


def test_a_prediction_survives_json():
    region = Region("a", Mask.from_box((9, 9), (1, 2, 5, 6)), 0.5, "id", "note", ("i",))
    prediction = Prediction((9, 9), (region,), (Suppression("a", (0, 0, 1, 1), ("j",)),), 0.25)
    assert Prediction.from_json(prediction.to_json()) == prediction


def test_overlaps_are_resolved():
    boxes = [("person", (0, 0, 40, 40)), ("person", (2, 2, 40, 40)), ("person", (30, 0, 70, 40)), ("cup", (5, 5, 9, 9))]
    regions = [Region(label, Mask.from_box((80, 80), box), 1 - i / 10) for i, (label, box) in enumerate(boxes)]
    resolved = Prediction((80, 80), tuple(regions)).without_overlaps().regions
    assert [(r.label, r.mask.area) for r in resolved] == [("person", 1584), ("person", 1200), ("cup", 16)]
