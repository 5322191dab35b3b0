"""What the detectors found in one image."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.masks import Box

ASKED = "?"
"""Starts the class name of what the open detector found: `?weed` is an answer to "weed"."""

NATURAL_CUT = 0.5
"""Every detector's scores are rescaled so that this is where its makers would cut."""


def is_asked(name: str) -> bool:
    return name.startswith(ASKED)


@dataclass(frozen=True)
class Candidate:
    label: str
    xyxy: Box
    score: float


@dataclass(frozen=True)
class Objects:
    """Boxes at working resolution, each with its class and a score from 0 to 1."""

    xyxy: Floats
    names: tuple[str, ...]
    scores: Floats

    @classmethod
    def none(cls) -> Objects:
        return cls(np.zeros((0, 4), np.float32), (), np.zeros(0, np.float32))

    @classmethod
    def of(cls, found: Arrays, classes: Sequence[str]) -> Objects:
        return cls(found["xyxy"], tuple(classes[index] for index in found["index"]), found["score"])

    @cached_property
    def asked(self) -> NDArray[np.bool_]:
        """Which of them the open detector found."""
        return np.array([is_asked(name) for name in self.names], bool)

    def among(self, classes: Collection[str]) -> NDArray[np.bool_]:
        return np.array([name in classes for name in self.names], bool)

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: NDArray[np.intp]) -> Objects:
        return Objects(self.xyxy[rows], tuple(self.names[row] for row in rows), self.scores[rows])

    def __add__(self, other: Objects) -> Objects:
        scores = np.concatenate([self.scores, other.scores])
        return Objects(np.vstack([self.xyxy, other.xyxy]), self.names + other.names, scores)
