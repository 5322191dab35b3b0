"""What a memory knows of each label, ready to judge candidates with. `fitting.py` makes it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.learning.causes import code
from insightseg_core.learning.nearest import Nearest
from insightseg_core.learning.samples import section
from insightseg_core.learning.traits import rider_penalty
from insightseg_core.learning.vote import likeness

PARTS = (CorrectionKind.PART_ADDED, CorrectionKind.PART_ERASED)

# An edit decides alone, however old, for a candidate that looks almost the same and like nothing judged otherwise.
_TWIN, _TWIN_MARGIN = 0.8, 0.1
_STRANGER_PRIOR = -2.0  # the log-odds taken from a class that only memory ties to a label


@dataclass(frozen=True)
class Meaning:
    """What is known of a label before any evidence."""

    classes: tuple[str, ...]
    mounts: Mapping[int, str]
    """The classes, by index, whose riders the guidelines leave out, each with the rule that says so."""


@dataclass(frozen=True)
class Verdicts:
    log_odds: Floats
    insights: NDArray[np.int64]
    """For each candidate, the code of the insight whose edit pulled hardest towards the verdict, or 0."""


@dataclass(frozen=True)
class LabelJudge:
    """What memory knows of one label. With no arrays, it leaves everything to the detector."""

    meaning: Meaning
    arrays: Arrays

    def part(self, name: str) -> Arrays:
        return section(self.arrays, f"{name}/")

    def setting(self, name: str, default: float) -> float:
        return float(self.arrays[name][0]) if name in self.arrays else default

    def classes(self, known: Sequence[str]) -> tuple[str, ...]:
        """The detector classes to judge: those that the label means, and those among `known` that memory found."""
        if not self.setting("detect", 1):
            return ()
        learned = set(self.arrays.get("strangers", np.zeros(0)).tolist())
        return (*self.meaning.classes, *(name for name in known if code(name) in learned))

    def weigh(self, candidates: Arrays) -> Verdicts:
        prior = with_prior(candidates, self.arrays)["prior"]
        insights = np.zeros(len(prior), np.int64)
        if not (voters := self.part("vote")):
            return Verdicts(prior, insights)
        pulls = likeness(candidates, voters) * voters["say"]
        log_odds = prior + pulls.sum(axis=1)
        towards = pulls * np.sign(log_odds)[:, None] * (voters["insight"] > 0)
        insights = np.where(towards.max(axis=1) > 0, voters["insight"][towards.argmax(axis=1)], 0)
        if edits := self.part("edits"):
            looks = candidates["looks"].astype(np.float32)
            cosines, nearest = self._edit_index.search(looks)
            wanted = edits["wanted"][nearest]
            rivals = (looks @ voters["looks"].astype(np.float32).T) * (voters["wanted"] != wanted[:, None])
            twin = (cosines > np.maximum(rivals.max(axis=1) + _TWIN_MARGIN, _TWIN)) & (wanted != (log_odds > 0))
            log_odds = np.where(twin, np.where(wanted, 1, -1), log_odds)
            insights = np.where(twin, edits["insight"][nearest], insights)
        return Verdicts(log_odds.astype(np.float32), insights)

    @cached_property
    def _edit_index(self) -> Nearest:
        return Nearest(self.arrays["edits/looks"])


@dataclass(frozen=True)
class Judge:
    labels: Mapping[str, LabelJudge]
    scene_labels: tuple[str, ...]
    scene_weights: Floats | None
    """One column for each of `scene_labels`."""

    @classmethod
    def of(cls, arrays: Arrays, meanings: Mapping[str, Meaning]) -> Judge:
        labels = list(meanings)
        own: defaultdict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
        for name, values in arrays.items():
            index, _, rest = name.partition("/")
            own[index][rest] = values
        judges = {label: LabelJudge(meanings[label], own[str(index)]) for index, label in enumerate(labels)}
        scene_labels = tuple(labels[index] for index in arrays.get("scene_labels", ()))
        return cls(judges, scene_labels, arrays.get("scene_weights"))


def with_prior(rows: Arrays, fitted: Arrays) -> Arrays:
    """The prior for one label. A detector's confidence in another class says little about it, and guidelines count."""
    strange = np.isin(rows["kind"], fitted.get("strangers", ()))
    prior = np.where(strange, 0.3 * rows["prior"] + _STRANGER_PRIOR, rows["prior"])
    penalty = rider_penalty(rows["kind"], rows["context"], list(fitted.get("mounts", ())))
    return {**rows, "prior": prior.astype(np.float32) - penalty}
