"""From a VLM's boxes to masks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Mask
from insightseg_core.data.regions import Region

if TYPE_CHECKING:
    from insightseg_core.models.perception import Perception


class Outlines:
    """The segmenter's masks for a set of boxes, made in one batch."""

    def __init__(self, perception: Perception, picture: Picture, boxes: Iterable[Box]) -> None:
        unique = list(dict.fromkeys(boxes))
        self._shape = picture.working_shape
        self._masks = dict(zip(unique, perception.masks(picture, unique), strict=True)) if unique else {}

    def region(self, label: str, xyxy: Box) -> Region:
        """Where the segmenter finds nothing, the object stays, as its box."""
        mask = self._masks[xyxy]
        return Region(label, mask or self._filled(xyxy), box_only=not mask)

    def add(self, region: Region, xyxy: Box) -> Region:
        return replace(region, mask=region.mask | self._part(xyxy))

    def cut(self, region: Region, xyxy: Box) -> Region:
        """A part that is the whole object is no part, and cuts nothing."""
        return replace(region, mask=(region.mask - self._part(xyxy)) or region.mask)

    def _part(self, xyxy: Box) -> Mask:
        """Held to its box, since the segmenter may answer a part's box with all of the object."""
        return self._masks[xyxy] & self._filled(xyxy)

    def _filled(self, xyxy: Box) -> Mask:
        return Mask.from_box(self._shape, xyxy)
