"""Masks as polygons: an exact one for files, and ones with few vertices for editing by hand."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.masks import Mask, Shape

_TOLERANCE = 0.5  # pixels by which a simplified edge may stray
_SPECK = 0.001  # of the mask: smaller holes and pieces would add more bridge than area

_LOOSEST = 0.02  # of a piece's diagonal: how far an edge that is edited by hand may stray
_TIGHTEST = 0.8  # pixels; with less, edges follow the pixels' steps
_TOLERANCES = 6  # how many are tried between those two
_VERTEX_COST = 0.001  # the IoU with its piece that a polygon must gain by each vertex
_LEAST_PIECE = 0.03  # of the largest piece: specks are not worth a polygon each
_ON_EDGE = 1.5  # pixels between a polygon and the outline of its own mask, at most
_NEW_EDGE = 0.01  # of its diagonal: how far the new stretch of an edited polygon may stray
_SUBPIXEL_BITS = 4

Vertices = NDArray[np.float64]
"""Points x (x, y), in pixels."""


def outline(mask: Mask) -> Vertices:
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


def simple_outlines(mask: Mask) -> list[Vertices]:
    """A polygon for each piece, largest first, with no holes and no more vertices than its shape needs."""
    return [_simplified(contour, mask.shape) for contour in _contours(mask)]


def edited_outlines(mask: Mask, before: Vertices) -> list[Vertices]:
    """Like `simple_outlines`, for a mask that was made by changing a polygon. Its other vertices stay as they were."""
    polygons = []
    for contour in _contours(mask):
        ring = _centres(contour)
        distances, nearest = cv2.batchDistance(before.astype(np.float32), ring.astype(np.float32), cv2.CV_32F, K=1)
        kept = sorted((int(nearest[index, 0]), int(index)) for index in np.flatnonzero(distances[:, 0] <= _ON_EDGE))
        vertices = []
        for (start, index), (stop, _) in pairwise([*kept, (kept[0][0] + len(ring), 0)] if len(kept) > 1 else []):
            stretch = ring[np.arange(start, stop + 1) % len(ring)].astype(np.float32)
            tolerance = max(_ON_EDGE, _NEW_EDGE * math.hypot(*np.ptp(stretch, axis=0)))
            vertices += [before[index], *cv2.approxPolyDP(stretch, tolerance, closed=False)[1:-1, 0]]
        polygons.append(np.array(vertices, np.float64) if len(vertices) > 2 else _simplified(contour, mask.shape))
    return polygons


def fill(vertices: Vertices, shape: Shape) -> Mask:
    limit = (shape[1], shape[0])
    left, top = np.floor(vertices.min(axis=0)).clip(0, limit).astype(int).tolist()
    right, bottom = np.ceil(vertices.max(axis=0)).clip(0, limit).astype(int).tolist()
    canvas = np.zeros((bottom - top, right - left), np.uint8)
    if len(vertices) < 3 or not canvas.size:
        return Mask.empty(shape)
    fixed = ((vertices - (left + 0.5, top + 0.5)) * (1 << _SUBPIXEL_BITS)).round().astype(np.int32)
    cv2.fillPoly(canvas, [fixed], 1, shift=_SUBPIXEL_BITS)
    return Mask.from_crop(shape, top, left, canvas)


def _centres(contour: NDArray[Any]) -> Vertices:
    return np.asarray(contour[:, 0] + 0.5, np.float64)


def _contours(mask: Mask) -> list[NDArray[np.int32]]:
    """Every edge pixel of each piece that is worth a polygon, largest first."""
    pixels, corner = mask.pixels.view(np.uint8), (mask.left, mask.top)
    contours, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=corner)
    largest, *others = sorted(contours, key=cv2.contourArea, reverse=True)
    least = _LEAST_PIECE * cv2.contourArea(largest)
    return [np.asarray(c, np.int32) for c in (largest, *(other for other in others if cv2.contourArea(other) > least))]


def _simplified(contour: NDArray[np.int32], shape: Shape) -> Vertices:
    """With the tolerance at which vertices stop paying. A thin piece needs a tight one, however long it is."""
    x, y, width, height = cv2.boundingRect(contour)
    piece, loosest = fill(_centres(contour), shape), max(_LOOSEST * math.hypot(width, height), _TIGHTEST)
    tolerances = np.unique(np.geomspace(_TIGHTEST, loosest, _TOLERANCES).round(2))
    trials = (_centres(cv2.approxPolyDP(contour, float(tolerance), closed=True)) for tolerance in tolerances)
    vertices = max(trials, key=lambda trial: fill(trial, shape).iou(piece) - _VERTEX_COST * len(trial))
    if len(vertices) < 3:
        vertices = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (width - 0.2, height - 0.2) + (x + 0.1, y + 0.1)
    return np.asarray(vertices, np.float64)
