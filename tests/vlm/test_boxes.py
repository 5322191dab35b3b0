import numpy as np
import pytest

from insightseg_core.agents.vlm.boxes import Convention, View
from insightseg_core.data.images import Picture


def picture(height, width):
    return Picture("p", "d", (height, width), np.zeros((height, width, 3), np.uint8))


@pytest.mark.parametrize(
    ("model", "convention"),
    [
        ("gemini-3.8-flash", "yxyx-1000"),
        ("google/gemma-3-27b-it", "yxyx-1000"),
        ("Qwen/Qwen2.5-VL-7B-Instruct", "xyxy-pixels"),
        ("qwen2.5vl:7b", "xyxy-pixels"),
        ("qwen2_5_vl", "xyxy-pixels"),
        ("Qwen/Qwen2-VL-7B-Instruct", "xyxy-1000"),
        ("qwen3-vl:235b", "xyxy-1000"),
        ("HuggingFaceTB/SmolVLM-256M-Instruct", "xyxy-1000"),
    ],
)
def test_the_name_tells_the_family(model, convention):
    assert Convention.of(model) == convention


@pytest.mark.parametrize(
    ("convention", "numbers"),
    [
        ("yxyx-1000", [200, 100, 600, 500]),
        ("xyxy-1000", [100, 200, 500, 600]),
        ("xyxy-pixels", [140, 134, 700, 403]),
    ],
)
def test_each_convention_means_the_same_pixels(convention, numbers):
    view = View.of(Convention(convention), picture(400, 800))
    assert view.read(numbers) == pytest.approx((80, 80, 400, 240), abs=0.5)
    assert view.write((80, 80, 400, 240)) == numbers


@pytest.mark.parametrize("convention", Convention)
def test_a_close_up_s_boxes_land_in_the_whole_image(convention):
    view = View.of(convention, picture(400, 800), (300, 100, 500, 300), zoom=2)
    assert view.read(view.write((350, 120, 400, 280))) == pytest.approx((350, 120, 400, 280), abs=0.3)


@pytest.mark.parametrize("shape", [(1344, 1344), (756, 1344), (1344, 300), (48, 64), (1, 1344), (1344, 1)])
def test_pixel_boxes_get_a_size_that_servers_do_not_resize(shape):
    height, width = View.of(Convention.XYXY_PIXELS, picture(*shape)).shape
    assert height % 28 == width % 28 == 0
    assert 1024 <= height * width / 28**2 <= 1280


@pytest.mark.parametrize("numbers", [[0, 0, 1200, 900], [-90, 0, 10, 10], [500, 100, 100, 500], [0, 0, 0, 0]])
def test_what_is_no_box_is_refused(numbers):
    with pytest.raises(ValueError, match="xyxy-1000"):
        View.of(Convention.XYXY_1000, picture(400, 800)).read(numbers)


def test_a_slight_overshoot_is_clipped_and_a_thin_box_keeps_a_pixel():
    view = View.of(Convention.XYXY_1000, picture(400, 800))
    assert view.read([-5, 0, 1010, 1000]) == (0, 0, 800, 400)
    assert view.read([1000, 0, 1000, 500]) == (799, 0, 800, 200)
