import cv2
import numpy as np
import pytest

from insightseg_core.data.masks import Mask
from insightseg_core.data.overlay import draw_overlay, label_colour
from insightseg_core.data.polygons import outline
from insightseg_core.data.regions import Region

SHAPE = (120, 160)


def box(*xyxy):
    return Mask.from_box(SHAPE, xyxy)


def test_an_overlay_tints_only_its_regions_at_the_pictures_size():
    pixels = np.zeros((*SHAPE, 3), np.uint8)
    large = Mask.from_box((1200, 1600), (200, 200, 600, 600))
    drawn = draw_overlay(pixels, [Region("b", large), Region("a", Mask.empty(SHAPE))], labels=["c", "a", "b"])
    assert Mask.from_dense(drawn.any(axis=2)) == box(20, 20, 60, 60)
    assert tuple(drawn[20, 40]) == label_colour(2)
    assert not pixels.any()


def test_a_caption_stays_inside_the_picture_and_keeps_its_accents():
    pixels, corner = np.zeros((*SHAPE, 3), np.uint8), [Region("a", box(150, 0, 160, 10))]
    acute, grave = (draw_overlay(pixels, corner, [caption]) for caption in ("Piéton", "Pièton"))
    assert acute[:12, 130:150].any()
    assert (acute != grave).any()


@pytest.mark.parametrize(
    "mask",
    [
        box(10, 10, 90, 70),
        box(0, 0, 160, 120),
        box(10, 10, 90, 70) - box(30, 30, 60, 50),
        box(10, 10, 60, 70) | box(80, 20, 120, 60) | box(10, 90, 40, 110),
        box(5, 5, 6, 6),
        box(5, 5, 6, 60),
    ],
)
def test_an_outline_fills_back_to_its_mask(mask):
    points = outline(mask)
    filled = Mask.from_dense(cv2.fillPoly(np.zeros(SHAPE, np.uint8), [points.astype(np.int32)], 1))
    assert len(points) >= 3
    assert not mask - filled
    assert filled.iou(mask) > 0.99
