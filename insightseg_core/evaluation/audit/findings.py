"""What an audit finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from scipy.special import expit

from insightseg_core.data.masks import Window


class Mistake(StrEnum):
    WRONG_LABEL = "wrong label"
    MISSED_OBJECT = "missed object"
    STRAY_REGION = "stray region"
    LOOSE_OUTLINE = "loose outline"


@dataclass(frozen=True, eq=False)
class Place:
    """A region, or a gap where one may be missing."""

    example: int
    """The index of its image among those given to the audit."""
    digest: str
    label: str
    region_id: str | None
    """The region's own id, or else its number in its image, from 1. None for a gap."""
    xyxy: Window
    """In the pixels of the full-size image."""
    rle: Mapping[str, Any]
    """Its mask as COCO run lengths, at the resolution that the image was read at."""


@dataclass(frozen=True)
class Finding:
    place: Place
    kind: Mistake
    """The likeliest mistake, if there is one."""
    log_odds: float
    """That there is a mistake."""
    suggested_label: str | None = None
    """For a wrong label."""

    @property
    def score(self) -> float:
        return float(expit(self.log_odds))
