"""A mask as one polygon, for formats that allow no more."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.masks import Mask

_TOLERANCE = 0.5  # pixels by which a simplified edge may stray
_SPECK = 0.001  # of the mask: smaller holes and pieces would add more bridge than area


def outline(mask: Mask) -> NDArray[np.float64]:
    """Points x (x, y) through the centres of the edge pixels. Holes and further pieces hang on bridges of no width."""
    contours, _ = cv2.findContours(mask.pixels.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    largest, *others = sorted(contours, key=lambda contour: -cv2.contourArea(contour))
    path = cv2.approxPolyDP(largest, _TOLERANCE, closed=True)[:, 0]
    for contour in others:
        if cv2.contourArea(contour) + cv2.arcLength(contour, closed=True) / 2 >= _SPECK * mask.area:
            ring = cv2.approxPolyDP(contour, _TOLERANCE, closed=True)[:, 0]
            distances, nearest = cv2.batchDistance(ring.astype(np.float32), path.astype(np.float32), cv2.CV_32F, K=1)
            start = int(distances.argmin())
            join = nearest[start, 0]
            path = np.concatenate([path[: join + 1], ring[start:], ring[: start + 1], path[join:]])
    if len(path) < 3:  # a dot or a line
        path = path[[0, -1, -1]]
    return np.asarray(path + np.array([mask.left, mask.top]) + 0.5, np.float64)
