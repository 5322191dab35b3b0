"""The head's layers, for training and for every runtime. Its weights belong to a memory, so they are arguments.

The canvas is the segmenter's: the image, squashed to a square of 64 cells a side.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

Weights = Mapping[str, Tensor]

COLOURS = 4

_WIDE, _MEDIUM, _NARROW = 64, 32, 16  # channels at strides 16, 8 and 4
_PATCH_GAIN = 15  # brings a patch vector's components to a spread of about 1


def layers(depth: int, labels: int) -> dict[str, tuple[int, int, int]]:
    """Each one's outputs, inputs and kernel side. Its weights are under its name, and under that plus `_bias`."""
    return {
        "coarse": (_WIDE, depth, 1),
        "coarse_1": (_WIDE, _WIDE, 3),
        "coarse_2": (_WIDE, _WIDE, 3),
        "to_middle": (_MEDIUM, _WIDE, 1),
        "middle": (_MEDIUM, COLOURS * 4 * 4, 1),
        "middle_1": (_MEDIUM, _MEDIUM, 3),
        "to_fine": (_NARROW, _MEDIUM, 1),
        "fine": (_NARROW, COLOURS * 2 * 2, 1),
        "fine_1": (_NARROW, _NARROW, 3),
        "fine_2": (_NARROW, _NARROW, 3),
        "rough": (labels, _WIDE, 1),
        "cores": (labels, _NARROW, 1),
        "masks": (4 * labels, _NARROW, 1),
    }


def project(weights: Weights, patches: Tensor) -> Tensor:
    """Patches, batch x rows x columns x depth, as fewer planes. This comes before they are resampled to the cells."""
    return functional.conv2d(patches.permute(0, 3, 1, 2), weights["coarse"] * _PATCH_GAIN, weights["coarse_bias"])


def draw(weights: Weights, meaning: Tensor, colour: Tensor) -> tuple[Tensor, Tensor]:
    """Log-odds for each label: of its mask at stride 2, and of its objects' cores at stride 4.

    `meaning` has the projected patches of some cells. `colour` is batch x rows x columns x `COLOURS`, in bytes, at
    stride 2.
    """

    def block(name: str, planes: Tensor, dilation: int = 1) -> Tensor:
        return planes + _layer(weights, name, functional.gelu(planes), dilation)

    def joined(name: str, above: Tensor, fold: int) -> Tensor:
        detail = _layer(weights, name, functional.pixel_unshuffle(pixels, fold))
        return _enlarged(_layer(weights, f"to_{name}", above)) + detail

    pixels = (colour.permute(0, 3, 1, 2).to(torch.float32) - 128) / 32
    meaning = block("coarse_2", block("coarse_1", meaning), 2)
    hidden = block("middle_1", joined("middle", meaning, 4))
    hidden = functional.gelu(block("fine_2", block("fine_1", joined("fine", hidden, 2))))
    rough = _enlarged(_layer(weights, "rough", meaning), 4)
    masks = functional.pixel_shuffle(_layer(weights, "masks", hidden), 2)
    return masks + _enlarged(rough), _layer(weights, "cores", hidden) + rough


def _layer(weights: Weights, name: str, planes: Tensor, dilation: int = 0) -> Tensor:
    """A kernel of side 1; or with a dilation, one of side 3."""
    return functional.conv2d(planes, weights[name], weights[f"{name}_bias"], 1, dilation, max(dilation, 1))


def _enlarged(planes: Tensor, times: int = 2) -> Tensor:
    return functional.interpolate(planes, scale_factor=times, mode="bilinear")
