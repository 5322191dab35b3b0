"""The roles that have a local and a VLM implementation. Masks are at working resolution throughout."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from insightseg_core.data.episodes import Episode
from insightseg_core.data.images import Picture
from insightseg_core.data.insights import Directive
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction, Usage

if TYPE_CHECKING:
    from insightseg_core.memory.recall import Recollection


class Worker(Protocol):
    @property
    def name(self) -> str:
        """Changes with any setting that changes predictions."""

    def propose(self, picture: Picture, policy: Policy, recalled: Recollection) -> Prediction: ...


@dataclass(frozen=True)
class Analysis:
    directives: Mapping[int, Directive]
    """By the index of the correction. One that is left out had no general lesson, and keeps a plain sentence."""
    usage: Usage


class MetaAnalyzer(Protocol):
    def analyse(self, episode: Episode, memory_name: str) -> Analysis: ...


@dataclass(frozen=True)
class Refinement:
    """The outcome of the Supervisor's passes over one image."""

    first: Prediction
    """A region that the Supervisor removed has the reason as its note."""
    best: Prediction
    """A region that the Supervisor added or changed has the reason as its note. `usage` covers every pass."""
    issue_counts: tuple[float, ...]
    """The paper's I for each pass that was critiqued, the first pass included."""
    best_pass: int
    """The index of `best` in `issue_counts`."""


class Refiner(Protocol):
    def refine(self, picture: Picture, policy: Policy, first: Prediction, recalled: Recollection) -> Refinement: ...
