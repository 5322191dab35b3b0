"""The brush and bitmask codecs, against Label Studio's own SDK and Pillow."""

import base64
import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from label_studio_sdk.converter import brush as sdk
from PIL import Image

from insightseg.label_studio.bitmask import from_bitmask, to_bitmask
from insightseg.label_studio.brush import from_brush, to_brush
from insightseg_core.data.masks import Mask
from insightseg_core.errors import InputError

seeded = settings(derandomize=True, deadline=None, max_examples=150)
shapes = array_shapes(min_dims=2, max_dims=2, max_side=40)


def png_url(image):
    out = io.BytesIO()
    image.save(out, "PNG")
    return "data:image/png;base64," + base64.b64encode(out.getvalue()).decode()


def packed(bits):
    return list(np.packbits([int(bit) for bit in bits]).tobytes())


def header(values, word=8):
    return f"{values:032b}{word - 1:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))


@seeded
@given(arrays(bool, shapes))
def test_the_sdk_reads_our_brush(dense):
    rle = to_brush(Mask.from_dense(dense))
    assert np.array_equal(sdk.decode_rle(rle).reshape(*dense.shape, 4)[..., 3], dense * 255)
    assert from_brush(rle, dense.shape) == Mask.from_dense(dense)


@seeded
@given(arrays(np.uint8, shapes.map(lambda shape: (*shape, 4)), elements=st.sampled_from([0, 1, 127, 128, 255])))
def test_we_read_the_sdks_brush_by_its_alpha(rgba):
    assert from_brush(sdk.encode_rle(rgba.ravel()), rgba.shape[:2]) == Mask.from_dense(rgba[..., 3] >= 128)


def test_literal_blocks_as_the_editor_writes_them():
    values = [9, 8, 7, 200, 1, 2, 3, 4, 5, 6, 7, 128]
    rle = packed(header(12) + "0" + "01" + f"{len(values) - 1:04b}" + "".join(f"{value:08b}" for value in values))
    assert from_brush(rle, (1, 3)).dense().tolist() == [[True, False, True]]


@pytest.mark.parametrize("xyxy", [(0, 0, 256, 256), (0, 64, 256, 128), (255, 255, 256, 256), (0, 0, 0, 0)])
def test_runs_longer_than_a_block(xyxy):
    mask = Mask.from_box((256, 256), xyxy)
    assert np.array_equal(sdk.decode_rle(to_brush(mask))[3::4].reshape(256, 256) > 0, mask.dense())
    assert from_brush(to_brush(mask), (256, 256)) == mask


def test_a_small_region_of_a_24_megapixel_image_needs_little_memory():
    mask = Mask.from_box((4000, 6000), (100, 2000, 400, 2300))
    tracemalloc.start()
    try:
        assert from_brush(to_brush(mask), mask.shape) == mask
        assert tracemalloc.get_traced_memory()[1] < 5 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("rle", "cause"),
    [
        (packed(header(2**32 - 4) + "111" + "1" * 24), "1073741823 pixels, but the image is 20x10"),
        (to_brush(Mask.from_box((5, 10), (0, 0, 3, 3))), "50 pixels, but the image is 20x10"),
        (to_brush(Mask.from_box((10, 20), (2, 2, 9, 9)))[:-6], "cut short"),
        (packed(header(800) + "011" + "1" * 16), "cut short"),
        (packed(header(800, word=32)), "32-bit"),
        ([1], "pixels, but the image"),
    ],
)
def test_a_brush_that_does_not_fit_is_refused(rle, cause):
    with pytest.raises(InputError, match=cause):
        from_brush(rle, (10, 20))


@seeded
@given(arrays(bool, shapes))
def test_pillow_reads_our_bitmask(dense):
    url = to_bitmask(Mask.from_dense(dense))
    image = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    assert np.array_equal(np.asarray(image.convert("RGBA"))[..., 3], dense * 255)
    assert from_bitmask(url, dense.shape) == Mask.from_dense(dense)


def test_a_bitmask_from_the_editor_is_black_on_clear():
    rgba = np.zeros((10, 20, 4), np.uint8)
    rgba[2:5, 3:9, 3], rgba[7, 7, 3] = 255, 60
    assert from_bitmask(png_url(Image.fromarray(rgba)), (10, 20)) == Mask.from_box((10, 20), (3, 2, 9, 5))


def test_a_bitmask_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="20000x20000, but the image is 20x10"):
        from_bitmask(to_bitmask(Mask.empty((20_000, 20_000))), (10, 20))
    with pytest.raises(InputError, match="not a valid PNG"):
        from_bitmask("data:image/png;base64,AAAA", (10, 20))
