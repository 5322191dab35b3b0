"""Training the head: a small convolutional network that gives each label a mask, and the cores of its objects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.learning.adapters.augmentation import PATCH_LEVELS, View
from insightseg_core.learning.adapters.descent import Descent, mask_loss, quick_arithmetic
from insightseg_core.learning.adapters.examples import CELLS
from insightseg_core.models import head_network
from insightseg_core.models.runtime import Runtime

_CROP, _BATCH = 20, 8  # cells along a crop's side, and crops in a step
_RATE, _DECAY = 0.006, 0.05
_DROPOUT = 0.2  # of the patches' components
_ON_OBJECTS = 0.6  # the share of the crops that are placed on a region
_RARE = -2.0  # the logit that training starts from
_LEAST_SHARE = 0.02  # of a batch: what a label that is absent from it is taken to cover

_Crop = tuple[View, int, int]
"""With its top and left, in cells."""


class HeadTrainer:
    def __init__(self, like: View, runtime: Runtime) -> None:
        self._runtime, self._device = runtime, runtime.device
        self._rng, self._generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
        self._weights: dict[str, Tensor] = {}
        for name, (outputs, inputs, side) in head_network.layers(like.patches.shape[2], len(like.spots)).items():
            spread = (0.1 if name in ("rough", "cores", "masks") else 1) / (side * inputs**0.5)
            self._weights[name] = spread * torch.randn(outputs, inputs, side, side, generator=self._generator)
            self._weights[f"{name}_bias"] = torch.full((outputs,), _RARE if name in ("cores", "masks") else 0.0)
        self._weights = {name: it.to(self._device).requires_grad_() for name, it in self._weights.items()}

    def weights(self) -> Arrays:
        return {name: it.detach().cpu().numpy().copy() for name, it in self._weights.items()}

    def train(self, views: Sequence[View], steps: int, rate: float) -> Iterator[None]:
        """Yields after each step."""
        by_label = zip(*([(view, own) for own in view.spots] for view in views), strict=True)
        spots = [shown for pairs in by_label if (shown := [pair for pair in pairs if len(pair[1])])]
        descent = Descent([(list(self._weights.values()), rate * _RATE, _DECAY)], steps)
        for _ in range(steps):
            crops = [self._crop(views, spots) for _ in range(_BATCH)]
            colour, *targets = (self._cut(crops, name) for name in ("colour", "masks", "cores", "weight"))
            true, true_cores, weight = (it.permute(0, 3, 1, 2) / 255 for it in targets)
            with quick_arithmetic(self._runtime):
                meaning = torch.cat([self._meaning(*crop) for crop in crops]).permute(0, 3, 1, 2)
                found, cores = head_network.draw(self._weights, meaning, colour)
            finer = functional.interpolate(weight, scale_factor=2)
            descent.step(_loss(found.float(), true, finer) + 0.5 * _loss(cores.float(), true_cores, weight))
            yield

    def _crop(self, views: Sequence[View], spots: Sequence[Sequence[tuple[View, Floats]]]) -> _Crop:
        """Anywhere, or around a region of a label, so that rare labels are seen too."""
        rng = self._rng
        view, centre = views[int(rng.integers(len(views)))], rng.random(2)
        if spots and rng.random() < _ON_OBJECTS:
            own = spots[int(rng.integers(len(spots)))]
            view, points = own[int(rng.integers(len(own)))]
            centre = rng.choice(points) + rng.uniform(-0.3, 0.3, 2) * _CROP / CELLS
        left, top = (centre * CELLS - _CROP / 2).round().clip(0, CELLS - _CROP).astype(int).tolist()
        return view, top, left

    def _cut(self, crops: Sequence[_Crop], name: str) -> Tensor:
        def part(values: NDArray[Any], top: int, left: int) -> NDArray[Any]:
            side = len(values) // CELLS
            return values[top * side : (top + _CROP) * side, left * side : (left + _CROP) * side]

        return torch.from_numpy(np.stack([part(getattr(view, name), *at) for view, *at in crops])).to(self._device)

    def _meaning(self, view: View, top: int, left: int) -> Tensor:
        """1 x rows x columns x planes, as when all patches are projected and resampled, from those that matter."""
        (rows, down), (columns, across) = map(_resampling, view.patches.shape[:2], (top, left))
        kept = (torch.rand(view.patches.shape[2], generator=self._generator) > _DROPOUT) / (1 - _DROPOUT)
        patches = (torch.from_numpy(view.patches[rows, columns]) * (kept / PATCH_LEVELS)).to(self._device)
        planes = head_network.project(self._weights, patches[None])
        return (down.to(self._device) @ planes @ across.to(self._device).T).permute(0, 2, 3, 1)


@cache
def _resampling(patches: int, first: int) -> tuple[slice, Tensor]:
    """Along one side: the patches under a crop that starts at a cell, and each one's share in each of its cells."""
    shares = functional.interpolate(torch.eye(patches)[None], CELLS, mode="linear")[0].T[first : first + _CROP]
    used = shares.any(dim=0).nonzero()
    under = slice(int(used.min()), int(used.max()) + 1)
    return under, shares[:, under].contiguous()


def _loss(logits: Tensor, true: Tensor, weight: Tensor) -> Tensor:
    """Over the whole batch for each label, since most crops lack most labels."""
    logits, true, weight = (planes.transpose(0, 1).flatten(1) for planes in (logits, true, weight))
    return mask_loss(logits, true, weight, _LEAST_SHARE * logits.shape[1]).mean()
