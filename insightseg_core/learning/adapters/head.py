"""The head: a small convolutional network that gives each label a mask, and the cores that tell its objects apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.clicking import depth
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import label_key
from insightseg_core.learning.adapters.descent import Descent, mask_loss
from insightseg_core.learning.adapters.examples import CELLS, CanvasFeatures, Example, on_canvas
from insightseg_core.learning.adapters.model import Head
from insightseg_core.models.perception import Perception
from insightseg_core.models.runtime import exclusive

_WIDTHS = 64, 32, 16  # channels at strides 16, 8 and 4
_CROP, _BATCH = 20, 8  # cells along a crop's side, and crops in a step
_RATE, _DECAY = 0.006, 0.05
_DROPOUT = 0.2  # of the channels that say what a thing is
_ON_OBJECTS = 0.6  # the share of the crops that are placed on a region
_CORE_DEPTH = 0.5  # a core is where an object is at least this share of its greatest depth from its edge
_RARE = -2.0  # the logit that training starts from
_PATCH_GAIN = 15  # brings a patch vector's components to a spread of about 1
_LEAST_SHARE = 0.02  # of a batch: what a label that is absent from it is taken to cover

Weights = Mapping[str, Tensor]


def run_head(head: Head, perception: Perception, picture: Picture) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """By each label's key, log-odds on the canvas: of its mask at stride 2, and of its objects' cores at stride 4."""
    features, device = CanvasFeatures.of(perception, picture).finer(perception, picture), perception.device
    with exclusive(device), torch.inference_mode():
        weights = {name: torch.tensor(values, device=device) for name, values in head.weights.items()}
        maps = _forward(weights, *(_planes([values], device) for values in vars(features).values()))
        masks, cores = (dict(zip(map(label_key, head.labels), planes[0].cpu().numpy(), strict=True)) for planes in maps)
    return masks, cores


class HeadTrainer:
    def __init__(self, labels: Sequence[str], like: CanvasFeatures, device: str) -> None:
        self._labels, self._device = labels, device
        self._rng, self._generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
        (wide, medium, narrow), depths = _WIDTHS, {name: values.shape[2] for name, values in vars(like).items()}
        layers = {  # outputs, inputs and the kernel's side
            "coarse": (wide, depths["coarse"] + depths["patches"], 1),
            "coarse_1": (wide, wide, 3),
            "coarse_2": (wide, wide, 3),
            "to_middle": (medium, wide, 1),
            "middle": (medium, depths["middle"], 1),
            "middle_1": (medium, medium, 3),
            "to_fine": (narrow, medium, 1),
            "fine": (narrow, depths["fine"] + 4 * depths["colour"], 1),
            "fine_1": (narrow, narrow, 3),
            "fine_2": (narrow, narrow, 3),
            "rough": (len(labels), wide, 1),
            "out": (5 * len(labels), narrow, 1),
        }
        self._weights: dict[str, Tensor] = {}
        for name, (outputs, inputs, side) in layers.items():
            spread = (0.1 if name in ("rough", "out") else 1) / (side * inputs**0.5)
            self._weights[name] = spread * torch.randn(outputs, inputs, side, side, generator=self._generator)
            self._weights[f"{name}_bias"] = torch.full((outputs,), _RARE if name == "out" else 0.0)
        self._weights = {name: it.to(device).requires_grad_() for name, it in self._weights.items()}

    def weights(self) -> Arrays:
        return {name: it.detach().cpu().numpy().copy() for name, it in self._weights.items()}

    def train(self, examples: Mapping[Example, CanvasFeatures], steps: int, rate: float) -> Iterator[None]:
        """Yields after each step."""
        maps = [(*vars(features).values(), *_targets(example, self._labels)) for example, features in examples.items()]
        spots = [
            own
            for label in self._labels
            if (own := [(index, masks) for index, it in enumerate(examples) if (masks := it.masks(label))])
        ]
        descent = Descent([(list(self._weights.values()), rate * _RATE, _DECAY)], steps)
        for _ in range(steps):
            crops = [self._crop(maps, spots) for _ in range(_BATCH)]
            planes = [_planes(column, self._device) for column in zip(*crops, strict=True)]
            fine, middle, coarse, patches, colour, true, true_cores, weight = planes
            found, cores = _forward(self._weights, fine, middle, self._thinned(coarse), self._thinned(patches), colour)
            finer = functional.interpolate(weight, scale_factor=2)
            loss = _loss(found, true / 255, finer) + 0.5 * _loss(cores, true_cores / 255, weight)
            descent.step(loss)
            yield

    def _crop(
        self, maps: Sequence[Sequence[NDArray[Any]]], spots: Sequence[Sequence[tuple[int, list[Mask]]]]
    ) -> list[NDArray[Any]]:
        """Anywhere, or around a region of a label, so that rare labels are seen too."""
        rng = self._rng
        index, centre = int(rng.integers(len(maps))), rng.random(2)
        if spots and rng.random() < _ON_OBJECTS:
            own = spots[int(rng.integers(len(spots)))]
            index, masks = own[int(rng.integers(len(own)))]
            mask = masks[rng.integers(len(masks))]
            spot = np.divmod(rng.choice(np.flatnonzero(mask.pixels)), mask.pixels.shape[1])
            centre = np.add(spot, (mask.top, mask.left)) / mask.shape + rng.uniform(-0.3, 0.3, 2) * _CROP / CELLS
        top, left = (centre * CELLS - _CROP / 2).round().clip(0, CELLS - _CROP).astype(int)
        sides = [len(values) // CELLS for values in maps[index]]
        return [
            values[top * side : (top + _CROP) * side, left * side : (left + _CROP) * side]
            for values, side in zip(maps[index], sides, strict=True)
        ]

    def _thinned(self, planes: Tensor) -> Tensor:
        kept = torch.rand(*planes.shape[:2], 1, 1, generator=self._generator) > _DROPOUT
        return planes * (kept / (1 - _DROPOUT)).to(self._device)


def _forward(
    weights: Weights, fine: Tensor, middle: Tensor, coarse: Tensor, patches: Tensor, colour: Tensor
) -> tuple[Tensor, Tensor]:
    def layer(name: str, planes: Tensor, dilation: int = 1) -> Tensor:
        padding = dilation * (weights[name].shape[2] // 2)
        return functional.conv2d(planes, weights[name], weights[f"{name}_bias"], padding=padding, dilation=dilation)

    def block(name: str, planes: Tensor, dilation: int = 1) -> Tensor:
        return planes + layer(name, functional.gelu(planes), dilation)

    def enlarged(planes: Tensor, times: int = 2) -> Tensor:
        return functional.interpolate(planes, scale_factor=times, mode="bilinear")

    meaning = layer("coarse", torch.cat([coarse, patches * _PATCH_GAIN], dim=1))
    meaning = block("coarse_2", block("coarse_1", meaning), 2)
    hidden = block("middle_1", enlarged(layer("to_middle", meaning)) + layer("middle", middle))
    detail = torch.cat([fine, functional.pixel_unshuffle((colour - 128) / 32, 2)], dim=1)
    hidden = block("fine_2", block("fine_1", enlarged(layer("to_fine", hidden)) + layer("fine", detail)))
    rough, out = enlarged(layer("rough", meaning), 4), layer("out", functional.gelu(hidden))
    count = rough.shape[1]
    return functional.pixel_shuffle(out[:, count:], 2) + enlarged(rough), out[:, :count] + rough


def _loss(logits: Tensor, true: Tensor, weight: Tensor) -> Tensor:
    """Over the whole batch for each label, since most crops lack most labels."""
    logits, true, weight = (planes.transpose(0, 1).flatten(1) for planes in (logits, true, weight))
    return mask_loss(logits, true, weight, _LEAST_SHARE * logits.shape[1]).mean()


def _planes(maps: Sequence[NDArray[Any]], device: str) -> Tensor:
    return torch.from_numpy(np.stack(maps)).to(device).float().permute(0, 3, 1, 2)


def _targets(example: Example, labels: Sequence[str]) -> tuple[NDArray[Any], ...]:
    """Masks and cores from 0 to 255, and what each pixel counts for, with a channel for each label."""
    shape, masks, cores = example.picture.working_shape, [], []
    for label in labels:
        masks.append(on_canvas(Mask.union(shape, example.masks(label)).dense(), 2))
        cores.append(on_canvas(Mask.union(shape, map(_core, example.masks(label))).dense(), 4))
    weights = np.dstack([example.weights(label) for label in labels]).astype(np.float16)
    return *((255 * np.dstack(maps)).astype(np.uint8) for maps in (masks, cores)), weights


def _core(mask: Mask) -> Mask:
    inside = depth(mask)
    return Mask.from_crop(mask.shape, mask.top, mask.left, inside >= _CORE_DEPTH * inside.max())
