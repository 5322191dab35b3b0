"""Recall: which insights an image brings to mind."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.insights import Insight
from insightseg_core.data.policy import Policy
from insightseg_core.learning.adapters.model import Adapters
from insightseg_core.learning.nearest import Nearest
from insightseg_core.learning.selection import Fit
from insightseg_core.memory.model import Snapshot
from insightseg_core.models.catalogue import Thresholds
from insightseg_core.models.perception import PatchGrid

RecallMode = Literal["patch", "cls"]

_IN_PROMPT = 3


@dataclass(frozen=True)
class Recollection:
    """A memory as one image sees it. The image's patches are computed only if something asks."""

    memory_name: str
    snapshot: Snapshot | None
    policy: Policy
    fit: Fit
    thresholds: Thresholds
    mode: RecallMode
    grid: Callable[[], PatchGrid]
    crop: Callable[[str], bytes]
    rules: Sequence[Insight] = ()
    """Those that are written and active. They need no episode, and no recall."""

    @property
    def adapters(self) -> Adapters:
        return self.snapshot.adapters if self.snapshot else Adapters()

    def for_prompt(self) -> list[Insight]:
        """The paper's recall: the best three that are close enough."""
        return [insight for insight, scores in self._ranked if scores.max() >= self.thresholds.prompt][:_IN_PROMPT]

    def shortlist(self, label: str, kinds: Collection[CorrectionKind]) -> list[str]:
        """A generous recall of the insights about a label, as ids, best first, for evidence to verify."""
        if not (own := [insight for insight in self._active if insight.corrects(label, kinds)]):
            return []
        return [it.id for it, scores in self._ranked if it in own and scores.max() >= self.thresholds.shortlist]

    def crops(self, insight: Insight) -> list[bytes]:
        """The JPEG of each anchor, the one most like this image first."""
        scores = next(scores for ranked, scores in self._ranked if ranked.id == insight.id)
        return [self.crop(insight.anchors[index].lesson) for index in np.argsort(-scores)]

    @cached_property
    def _active(self) -> list[Insight]:
        insights = self.snapshot.insights if self.snapshot else ()
        return [it for it in insights if it.acts_by_evidence and it.anchors and any(map(self.policy.find, it.labels))]

    @cached_property
    def _ranked(self) -> list[tuple[Insight, Floats]]:
        """Each insight with its anchors' scores. An anchor scores its best cosine over the image's patches."""
        if not self._active:
            return []
        anchors = [anchor for insight in self._active for anchor in insight.anchors]
        by_patch = self.mode == "patch"
        seen = self.grid().patches if by_patch else self.grid().cls
        queries = np.stack([anchor.patch_vector if by_patch else anchor.image_vector for anchor in anchors])
        scores = Nearest(seen).search(queries)[0]
        grouped = np.split(scores, np.cumsum([len(insight.anchors) for insight in self._active])[:-1])
        return sorted(zip(self._active, grouped, strict=True), key=lambda pair: -pair[1].max())
