"""Training the learned prompt: tokens that tell SAM's decoder the label, and a map of patches onto its input."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.clicking import ANY_LABEL, depth
from insightseg_core.data.masks import Mask
from insightseg_core.learning.adapters.descent import Descent, mask_loss, quick_arithmetic
from insightseg_core.learning.adapters.examples import CELLS, CanvasFeatures, Example, on_canvas
from insightseg_core.learning.adapters.model import Adapters
from insightseg_core.learning.sampling import blend_at
from insightseg_core.learning.table import Ints
from insightseg_core.models.runtime import Runtime
from insightseg_core.models.segmenter import CANVAS, CELL

_TOKENS = 3  # of each label
_BATCH = 8  # prompts
_SAMPLED_CELLS = 288  # of the canvas's 4,096
_TOKEN_RATE, _MAP_RATE, _MAP_DECAY = 0.007, 0.002, 0.3
_DROPOUT = 0.2  # of the components of the patches
_UNNAMED = 0.2  # the share of prompts without a label, since the editor's smart tools often send none
_BOX_JITTER = 0.03  # of a side, as a standard deviation
_EDGE_PREFERENCE = 3  # how much likelier a cell on the outline is sampled than one inside it
_KINDS = ("click", "click", "box", "click", "more", "box", "click", "more", "box")
_SUB = CELL // 4  # logits along a cell's side


@dataclass(frozen=True, eq=False)
class _Object:
    features: CanvasFeatures
    label: int
    mask: Mask
    weights: Floats


@dataclass(frozen=True, eq=False)
class _Sample:
    """Some cells of an object's canvas. `true`, `weight` and `xy` have a row for each logit of those."""

    inputs: tuple[NDArray[Any], ...]
    patches: NDArray[Any]
    true: Floats
    weight: Floats
    xy: Floats
    box: Floats
    click: Floats


class PromptTrainer:
    def __init__(self, decoder: Any, labels: Sequence[str], like: CanvasFeatures, runtime: Runtime) -> None:
        depths, device = (like.patches.shape[2], like.coarse.shape[2]), runtime.device
        self._decoder, self._labels, self._runtime, self._device = decoder, labels, runtime, device
        self._rng, self._generator = np.random.default_rng(0), torch.Generator().manual_seed(0)
        noise = 0.02 * torch.randn(_TOKENS, depths[1], generator=self._generator)  # or the tokens would stay equal
        self._shared = noise.to(device).requires_grad_()
        self._own = torch.zeros(len(labels), _TOKENS, depths[1], device=device, requires_grad=True)
        self._map = torch.zeros(depths, device=device, requires_grad=True)

    def adapters(self) -> Adapters:
        """With the prompts alone, and no use for them yet."""
        tokens, projection = (it.detach().cpu().numpy().copy() for it in (self._shared + self._own, self._map))
        named = dict(zip(self._labels, tokens, strict=True))
        unnamed = self._shared.detach().cpu().numpy().copy() if len(tokens) > 1 else tokens[0]
        return Adapters(tokens={**named, ANY_LABEL: unnamed}, projection=projection)

    def train(self, examples: Mapping[Example, CanvasFeatures], steps: int, rate: float) -> Iterator[None]:
        """Yields after each step."""
        objects, chances = self._objects(examples)
        if not objects:
            return
        groups = [([self._shared, self._own], rate * _TOKEN_RATE, 0.0), ([self._map], rate * _MAP_RATE, _MAP_DECAY)]
        descent = Descent(groups, steps)
        for step in range(steps):
            kind = _KINDS[step % len(_KINDS)]
            if kind != "more":
                chosen = [objects[index] for index in self._rng.choice(len(objects), _BATCH, p=chances)]
                samples = [_sample(it, self._rng) for it in chosen]
                points = np.array([it.box if kind == "box" else it.click for it in samples])
                named = self._tensor(self._rng.random(_BATCH) >= (_UNNAMED if len(self._labels) > 1 else 0))
                roles = np.tile((2, 3) if kind == "box" else (1,), (_BATCH, 1))
                batch = [self._tensor(column) for column in zip(*(it.inputs for it in samples), strict=True)]
                patches, true, weight = (
                    self._tensor([getattr(it, name) for it in samples]) for name in ("patches", "true", "weight")
                )
            kept = (torch.rand(_BATCH, 1, patches.shape[2], generator=self._generator) > _DROPOUT).to(self._device)
            added = (patches * kept / (1 - _DROPOUT)) @ self._map
            tokens = self._shared + self._own[[it.label for it in chosen]] * named[:, None, None]
            with quick_arithmetic(self._runtime):
                logits = self._decoder(*batch, self._tensor(points), self._tensor(roles), tokens, added)[0]
            logits = logits[..., 0].float()
            descent.step(mask_loss(logits.flatten(1), true, weight).mean())
            if _KINDS[(step + 1) % len(_KINDS)] == "more":
                found = logits.detach().flatten(1).cpu().numpy() > 0
                for _ in range(self._rng.integers(1, 3)):
                    more = [_corrective_click(it, own, self._rng) for it, own in zip(samples, found, strict=True)]
                    points = np.concatenate([points, np.array([[xy] for xy, _ in more])], axis=1)
                    roles = np.column_stack([roles, [role for _, role in more]])
            yield

    def _objects(self, examples: Mapping[Example, CanvasFeatures]) -> tuple[list[_Object], Floats]:
        """With the chance of drawing each, which lies between that for all objects alike and for all images alike."""
        objects, chances = [], []
        for example, features in examples.items():
            for index, label in enumerate(self._labels):
                masks, weights = example.masks(label), example.weights(label)
                for mask in masks:
                    objects.append(_Object(features, index, mask, weights))
                    chances.append(_mean_weight(mask, weights) / np.sqrt(len(masks)))
        total = sum(chances)
        return (objects, np.array(chances) / total) if total else ([], np.zeros(0, np.float32))

    def _tensor(self, rows: Any) -> torch.Tensor:
        tensor = torch.from_numpy(np.asarray(rows)).to(self._device)
        return tensor.float() if tensor.is_floating_point() else tensor


def _mean_weight(mask: Mask, weights: Floats) -> float:
    rows, columns = np.nonzero(mask.pixels)
    (height, width), side = mask.shape, len(weights)
    return float(weights[(rows + mask.top) * side // height, (columns + mask.left) * side // width].mean())


def _sample(it: _Object, rng: np.random.Generator) -> _Sample:
    true, scale = on_canvas(it.mask.dense(), 4), CANVAS / np.array(it.mask.shape[::-1])
    places, chance = _draw_cells(true, rng)
    rows, columns = np.divmod(places, CELLS)

    def column(values: NDArray[Any]) -> NDArray[Any]:
        """The chosen cells of a map, one below the other."""
        side = len(values) // CELLS
        return values.reshape(CELLS, side, CELLS, side, -1)[rows, :, columns].reshape(len(places) * side, side, -1)

    features, corners = it.features, np.reshape(it.mask.xyxy, (2, 2))
    inputs = column(features.fine), column(features.middle), features.coarse[rows, columns], places, -np.log(chance)
    within = np.stack(np.meshgrid(np.arange(_SUB), np.arange(_SUB)), axis=2).reshape(-1, 2)
    xy = CELL * np.column_stack([columns, rows])[:, None] + 4 * within + 2
    box = corners + rng.normal(0, _BOX_JITTER * rng.random() * 1.5, (2, 2)) * (corners[1] - corners[0])
    return _Sample(
        inputs,
        blend_at(features.patches, (CELLS, CELLS), rows, columns),
        column(true).ravel(),
        column(it.weights).ravel() / np.repeat(chance, _SUB**2),
        xy.reshape(-1, 2),
        (box * scale).clip(0, CANVAS),
        (_first_click(it.mask, rng) * scale)[None],
    )


def _draw_cells(true: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Cells, mostly on and near an object, with the chance that each had. Systematic sampling keeps them spread."""
    cover = cv2.resize(true, (CELLS, CELLS), interpolation=cv2.INTER_AREA)
    distance = cv2.distanceTransform((cover == 0).astype(np.uint8), cv2.DIST_L2, 3)
    reach = 1 + 0.3 * np.sqrt(cover.sum())
    edge = (distance < 1.5) & (cv2.erode(cover, np.ones((3, 3), np.uint8)) < 1)
    wish = (1 / (1 + (distance / reach) ** 3) + 0.002 + (_EDGE_PREFERENCE - 1) * edge).ravel().astype(np.float64)
    sure = np.zeros(len(wish), bool)
    while True:
        chance = np.where(sure, 1, wish * (_SAMPLED_CELLS - sure.sum()) / wish[~sure].sum())
        if chance.max() <= 1:
            break
        sure = chance >= 1
    places = np.searchsorted(np.cumsum(chance), np.arange(_SAMPLED_CELLS) + rng.uniform(0.001, 0.999))
    return places, chance[places].astype(np.float32)


def _first_click(mask: Mask, rng: np.random.Generator) -> Floats:
    """x and y in the image. People click well inside an object."""
    inside = depth(mask)
    spots = np.argwhere(inside >= inside.max() * rng.choice([0.3, 0.7, 0.9]))
    return np.asarray(np.add(rng.choice(spots)[::-1], (mask.left, mask.top)) + 0.5, np.float32)


def _corrective_click(sample: _Sample, found: NDArray[np.bool_], rng: np.random.Generator) -> tuple[Floats, int]:
    """A point on the canvas, most likely in a cell that is wrong throughout; and 1 if the object is there."""
    wrong = np.abs(found - sample.true) * (sample.weight > 0)
    solid = np.repeat(wrong.reshape(-1, _SUB**2).mean(axis=1), _SUB**2)
    chance = (wrong**3 * solid**3 * sample.weight + 1e-9 * (sample.true + 1e-6)).astype(np.float64)
    spot = rng.choice(len(chance), p=chance / chance.sum())
    return sample.xy[spot], int(sample.true[spot] > 0.5)
