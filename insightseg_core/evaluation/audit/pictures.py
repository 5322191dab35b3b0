"""A finding's picture: a close-up with its outline."""

import cv2
import numpy as np

from insightseg_core.data.images import Picture, encode_jpeg, fitted
from insightseg_core.data.masks import Mask

SIDE = 480
"""Of the square that a close-up fits into."""

_CONTEXT, _LEAST_VIEW = 1.8, 64  # times the mask's longer side; and pixels
_LINE, _EDGING = (255, 214, 0), (0, 0, 0)  # one of the two shows on any background
_QUALITY = 85


def close_up(picture: Picture, mask: Mask) -> bytes:
    """A JPEG. The mask may be of any size, and is not tinted, since what lies under it is the question."""
    if max(mask.shape) > max(picture.working_shape):
        picture = picture.in_detail()
    mask = mask.resized(picture.working_shape)
    window = picture.surround(mask.xyxy, _CONTEXT, _LEAST_VIEW)
    canvas = fitted(picture.crop(window), SIDE)
    rows, columns = canvas.shape[:2]
    enlarged = Mask.from_dense(mask.window(window)).resized((rows, columns)).dense()
    outlines, _ = cv2.findContours(enlarged.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for colour, width in ((_EDGING, 4), (_LINE, 2)):
        cv2.drawContours(canvas, outlines, -1, colour, width, cv2.LINE_AA)
    return encode_jpeg(canvas, _QUALITY)
