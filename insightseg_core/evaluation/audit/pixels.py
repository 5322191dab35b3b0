"""What the other images say of each pixel: its labels, whether it is in any region, and whether it is on an outline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.evaluation.audit.network import Network, fit_network
from insightseg_core.evaluation.audit.scenes import Scene
from insightseg_core.learning.sampling import draw, patches_at

CERTAIN = 255
"""A chance of 1 in a map."""

_INSIDE, _BESIDE, _ELSEWHERE = 1200, 700, 900  # pixels sampled from an image: in regions, near them, and far from them
_LEAST_REGION_SAMPLES = 4
_NEAR = 6  # pixels
_PATCH_SPREAD = 20  # of the components of a patch vector, as `patches_at` gives them
_PATCH_GAIN = 0.25  # below the spread of the cues, which are far fewer
_HIDDEN = (64, 32)
_STEPS_AN_IMAGE, _MOST_STEPS = 60, 2000
_BAND_PIXELS = 8192  # are classified at a time
_NESTED = 0.15  # of a label's pixels, if it commonly lies on another


@dataclass(frozen=True, eq=False)
class PixelSamples:
    cues: Floats
    patches: NDArray[np.int8]
    targets: NDArray[np.bool_]
    """Rows x outputs: each label, any label, and an outline."""
    known: NDArray[np.bool_]
    """Rows x outputs: whether the annotations say."""


@dataclass(frozen=True, eq=False)
class PixelMaps:
    """Chances from 0 to `CERTAIN`, at a scene's resolution."""

    labels: NDArray[np.uint8]
    """Labels x height x width."""
    anything: NDArray[np.uint8]
    outline: NDArray[np.uint8]
    lies_on: NDArray[np.bool_]
    """Labels x labels: whether the first is commonly drawn over the second, as a wheel is over a car."""


@dataclass(frozen=True, eq=False)
class PixelModel:
    network: Network
    lies_on: NDArray[np.bool_]

    @classmethod
    def fit(cls, samples: Sequence[PixelSamples], images: int, rng: np.random.Generator) -> PixelModel:
        features = np.vstack([np.hstack([it.cues, _scaled(it.patches)]) for it in samples])
        targets = np.vstack([it.targets for it in samples]).astype(np.float32)
        known = np.vstack([it.known for it in samples]).astype(np.float32)
        network = fit_network(features, targets, known, _HIDDEN, min(_STEPS_AN_IMAGE * images, _MOST_STEPS), rng)
        together = targets[:, :-2].T @ targets[:, :-2]
        lies_on = together > _NESTED * together.diagonal()[:, None]
        np.fill_diagonal(lies_on, False)
        return cls(network, lies_on)

    def maps(self, scene: Scene, patches: Floats) -> PixelMaps:
        """The first layer is linear, so the patches' share of it is computed on their grid and then enlarged."""
        (rows, columns), cues = scene.shape, scene.cues()
        by_cue, by_patch = np.split(self.network.weights[0], [cues.shape[2]])
        grid_rows, grid_columns = np.indices(patches.shape[:2]).reshape(2, -1)
        grid = _scaled(patches_at(patches, (patches.shape[0], patches.shape[1]), grid_rows, grid_columns)) @ by_patch
        wide = cv2.resize(grid.reshape(*patches.shape[:2], -1), (columns, len(patches))).reshape(len(patches), -1)
        blend = cv2.resize(np.eye(len(patches), dtype=np.float32), (len(patches), rows))
        maps = np.empty((len(self.lies_on) + 2, rows, columns), np.uint8)
        step = max(_BAND_PIXELS // columns, 1)
        for band in (slice(top, top + step) for top in range(0, rows, step)):
            used = blend[band].any(axis=0)
            first = cues[band].reshape(-1, len(by_cue)) @ by_cue
            first += (blend[band, used] @ wide[used]).reshape(first.shape)
            maps[:, band] = (self.network.chances(first) * CERTAIN).round().T.reshape(len(maps), -1, columns)
        return PixelMaps(maps[:-2], maps[-2], maps[-1], self.lies_on)


def sample_pixels(scene: Scene, patches: Floats, rng: np.random.Generator, share: float) -> PixelSamples:
    """The scene's `share` of an image's samples. Regions get theirs by the root of their area, so small ones count."""
    covered, outline = np.zeros((2, *scene.shape), bool)
    roots = np.sqrt([mark.mask.area for mark in scene.marks])
    inside = []
    for mark, root in zip(scene.marks, roots, strict=True):
        left, top, right, bottom = window = scene.around(mark.mask, 1)
        own = mark.mask.window(window)
        covered[top:bottom, left:right] |= own
        outline[top:bottom, left:right] |= outline_of(own)
        chosen, _ = draw(rng, [(own, max(round(share * _INSIDE * root / roots.sum()), _LEAST_REGION_SAMPLES))])
        inside.append((chosen // own.shape[1] + top) * scene.shape[1] + chosen % own.shape[1] + left)
    near = cv2.dilate(covered.view(np.uint8), np.ones((2 * _NEAR + 1,) * 2, np.uint8)) > 0
    outside, _ = draw(rng, [(near & ~covered, round(share * _BESIDE)), (~near, round(share * _ELSEWHERE))])
    rows, columns = np.divmod(np.concatenate([*inside, outside]), scene.shape[1])

    labels = np.zeros((len(rows), len(scene.unknown)), bool)
    for mark in scene.marks:
        labels[:, mark.label] |= mark.mask.dense()[rows, columns]
    known = labels | np.column_stack([~unknown.dense()[rows, columns] for unknown in scene.unknown])
    settled = covered[rows, columns] | known.all(axis=1)
    return PixelSamples(
        scene.cues()[rows, columns],
        patches_at(patches, scene.shape, rows, columns),
        np.column_stack([labels, covered[rows, columns], outline[rows, columns]]),
        np.column_stack([known, settled, settled]),
    )


def outline_of(pixels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The pixels on either side of a mask's edge. The array's own border is no edge."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return np.asarray(cv2.morphologyEx(pixels.view(np.uint8), cv2.MORPH_GRADIENT, cross) > 0)


def _scaled(patches: NDArray[np.int8]) -> Floats:
    return patches * np.float32(_PATCH_GAIN / _PATCH_SPREAD)
