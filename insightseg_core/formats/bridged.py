"""A mask as one polygon, in which holes and further pieces hang on bridges: edges that are walked there and back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import scipy
from numpy.typing import NDArray

from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.polygons import Vertices

_ANCHORS = 32  # the longest rings, on which the others may hang
_ROUNDING = 0.05  # pixels by which a coordinate of six decimals may fall short of a whole number
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 4


def exact_outline(mask: Mask) -> Vertices:
    """Points x (x, y), each inside an edge pixel. `fill_bridged` gives back the same mask."""
    contours, _ = cv2.findContours(mask.pixels.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = sorted((_ring(contour[:, 0]) for contour in contours), key=len, reverse=True)
    places = [(ring, vertex) for ring in range(len(rings[:_ANCHORS])) for vertex in range(len(rings[ring]))]
    hanging: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for index in range(1, len(rings)):
        if index <= _ANCHORS:
            anchors = scipy.spatial.KDTree(np.concatenate(rings[:index]))
        distances, nearest = anchors.query(rings[index])
        parent, vertex = places[nearest[start := int(distances.argmin())]]
        hanging[parent].append((vertex, index, start))

    def walk(index: int, start: int) -> Iterator[Vertices]:
        ring, done = np.roll(rings[index], -start, axis=0), 0
        for vertex, child, first in sorted(((at - start) % len(ring), *rest) for at, *rest in hanging[index]):
            yield ring[done : vertex + 1]
            yield from walk(child, first)
            done = vertex
        yield ring[done:]
        yield ring[: int(index > 0)]

    return np.asarray(np.concatenate(list(walk(0, 0))) + np.array([mask.left, mask.top]) + 0.5, np.float64)


def fill_bridged(vertices: Vertices, shape: Shape) -> Mask:
    """The pixels that Ultralytics fills, without the lines that it draws along bridges."""
    whole = np.floor(vertices + _ROUNDING).astype(np.int32)
    limit = np.array(shape[::-1])
    whole = np.where(whole == limit, limit - 1, whole).astype(np.int32)  # a coordinate of 1.0
    (left, top), (right, bottom) = whole.min(axis=0).clip(0, limit), (whole.max(axis=0) + 1).clip(0, limit)
    canvas = np.zeros((bottom - top, right - left), np.uint8)
    if canvas.size:
        cv2.fillPoly(canvas, [whole[ring] for ring in _rings(vertices)], 1, offset=(-int(left), -int(top)))
    return Mask.from_crop(shape, int(top), int(left), canvas)


def _ring(pixels: NDArray[Any]) -> Vertices:
    """Each vertex a quarter pixel to the side, so that a part one pixel wide is not taken for a bridge."""
    if len(pixels) < 3:
        return np.asarray(pixels[[0, 0, -1, -1]] + _SQUARE, np.float64)
    steps = np.sign(pixels - np.roll(pixels, 1, axis=0))
    return np.asarray(pixels + steps[:, ::-1] * (-0.25, 0.25), np.float64)


def _rings(vertices: Vertices) -> Iterator[list[int]]:
    """The indices of each ring that is left without the bridges. A spur leads to no ring, and stays."""
    points = [*map(tuple, vertices.tolist())]
    following = [*range(1, len(points)), 0]
    edges = {(points[at], points[to]): at for at, to in enumerate(following) if points[at] != points[to]}
    on_rings = {point for edge in edges if edge[::-1] not in edges for point in edge}
    for (start, end), there in edges.items():
        if (back := edges.get((end, start), -1)) > there and {start, end} <= on_rings:
            following[there], following[back] = following[back], following[there]
    unvisited = set(range(len(points)))
    for at in range(len(points)):
        ring = []
        while at in unvisited:
            unvisited.remove(at)
            ring.append(at)
            at = following[at]
        if ring:
            yield ring
