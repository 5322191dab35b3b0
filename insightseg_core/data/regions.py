"""Labelled regions, and the prediction that holds them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from insightseg_core.data.masks import Box, Mask, Shape

_LEAST_OWN_SHARE = 0.4


@dataclass(frozen=True)
class Region:
    label: str
    mask: Mask
    score: float = 1.0
    id: str = ""
    """Links a submitted region to the served one that it came from. A hint only: pixels decide."""
    note: str = ""
    """Why the region was drawn, changed or (on a served region) removed."""
    insights: tuple[str, ...] = ()
    """Ids of the insights that shaped it."""
    box_only: bool = False
    """The mask is a filled rectangle that says where the object is and nothing about its outline."""

    def resized(self, shape: Shape) -> Region:
        return replace(self, mask=self.mask.resized(shape))

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "mask": self.mask.to_rle(), "insights": list(self.insights)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Region:
        return cls(**{**data, "mask": Mask.from_rle(data["mask"]), "insights": tuple(data["insights"])})


def as_boxes(regions: Iterable[Region], labels: Collection[str]) -> list[Region]:
    """The regions, with those of some labels replaced by their boxes."""
    return [
        replace(it, mask=Mask.from_box(it.mask.shape, it.mask.xyxy), box_only=True) if it.label in labels else it
        for it in regions
    ]


@dataclass(frozen=True)
class KeyPoint:
    """A click on an object that nobody outlined."""

    label: str
    x: float
    y: float

    def lies_on(self, mask: Mask) -> bool:
        return bool(mask.window((int(self.x), int(self.y), int(self.x) + 1, int(self.y) + 1)).any())


class Layout:
    """Finds the regions near a mask without comparing pixels with each, which a crowded image could not afford."""

    def __init__(self, regions: Iterable[Region]) -> None:
        self._regions = list(regions)
        self._edges = np.array([region.mask.xyxy for region in self._regions]).reshape(-1, 4).T.copy()

    def near(self, mask: Mask, margin: int = 0) -> list[Region]:
        """Those whose box overlaps the mask's, or a margin around it, in order."""
        (left, top, right, bottom), (x0, y0, x1, y1) = self._edges, mask.xyxy
        x0, y0, x1, y1 = x0 - margin, y0 - margin, x1 + margin, y1 + margin
        return [self._regions[i] for i in np.flatnonzero((left < x1) & (right > x0) & (top < y1) & (bottom > y0))]

    def most_on(self, mask: Mask) -> Region | None:
        return max(self.near(mask), key=lambda region: region.mask.overlap(mask), default=None)


@dataclass(frozen=True)
class Suppression:
    """A candidate that would have been served, had insights or a guideline rule not ruled it out."""

    label: str
    xyxy: Box
    insights: tuple[str, ...]
    rule: str = ""
    """The guideline rule, quoted, where that alone was the cause."""


@dataclass(frozen=True)
class Usage:
    """What VLM calls consumed. `cost` is an estimate in US dollars."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True)
class Prediction:
    """Regions and suppressions in the pixels of an image of `shape`."""

    shape: Shape
    regions: tuple[Region, ...] = ()
    suppressed: tuple[Suppression, ...] = ()
    score: float = 1.0
    """From 0 to 1: the lower, the more edits a person is expected to make."""
    usage: Usage = field(default_factory=Usage)
    risk: float | None = None
    """The edits that the local Worker expects. `score` is calibrated on episodes, and this is not."""

    def resized(self, shape: Shape) -> Prediction:
        sx, sy = shape[1] / self.shape[1], shape[0] / self.shape[0]
        suppressed = (
            replace(s, xyxy=(s.xyxy[0] * sx, s.xyxy[1] * sy, s.xyxy[2] * sx, s.xyxy[3] * sy)) for s in self.suppressed
        )
        regions = tuple(region.resized(shape) for region in self.regions)
        return replace(self, shape=shape, regions=regions, suppressed=tuple(suppressed))

    def to_json(self) -> dict[str, Any]:
        return {
            "shape": list(self.shape),
            "regions": [region.to_json() for region in self.regions],
            "suppressed": [asdict(suppression) for suppression in self.suppressed],
            "score": self.score,
            "usage": asdict(self.usage),
            "risk": self.risk,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Prediction:
        return cls(
            tuple(data["shape"]),
            tuple(Region.from_json(region) for region in data["regions"]),
            tuple(
                Suppression(s["label"], tuple(s["xyxy"]), tuple(s["insights"]), s.get("rule", ""))
                for s in data["suppressed"]
            ),
            data["score"],
            Usage(**data["usage"]),
            data.get("risk"),
        )

    def with_risk(self, risk: float, scale: float = 1.0) -> Prediction:
        """With the score of `scale` edits for each that is expected."""
        return replace(self, risk=risk, score=1 / (1 + scale * risk))

    def relabelled(self, names: Mapping[str, str]) -> Prediction:
        regions = tuple(replace(region, label=names[region.label]) for region in self.regions)
        suppressed = tuple(replace(gone, label=names[gone.label]) for gone in self.suppressed)
        return replace(self, regions=regions, suppressed=suppressed)

    def without_overlaps(self, allowed: Collection[tuple[str, str]] = ()) -> Prediction:
        """Best first, with each pixel in one region. A region that better ones mostly cover is a duplicate.

        Regions of a pair of labels in `allowed`, in either order, take nothing from each other.
        """
        ranked = sorted(self.regions, key=lambda region: -region.score)
        placed: dict[int, Region] = {}
        layout = Layout(ranked)
        for region in ranked:
            mask, behind = region.mask, []
            for index in filter(placed.__contains__, map(id, layout.near(mask))):
                other = placed[index]
                if (region.label, other.label) in allowed or (other.label, region.label) in allowed:
                    continue
                if not (region.box_only or other.box_only) and (shared := mask.overlap(other.mask)):
                    small = region.label != other.label and 2 * region.mask.area < other.mask.area
                    if small and 2 * shared > mask.area:  # a small thing in front of a large one
                        behind.append(index)
                    else:
                        mask -= other.mask
            if mask and mask.area >= _LEAST_OWN_SHARE * region.mask.area:
                for index in behind:
                    placed[index] = replace(placed[index], mask=placed[index].mask - mask)
                placed[id(region)] = replace(region, mask=mask)
        return replace(self, regions=tuple(placed.values()))
