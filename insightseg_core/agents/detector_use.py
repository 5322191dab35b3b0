"""Whether learning from an image still has to run the detectors, which take most of its time and memory."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cachetools import LRUCache

from insightseg_core.learning.selection import fit_sources
from insightseg_core.learning.sources import RegionSource
from insightseg_core.learning.training import LabelPrior, TrainingSet
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.model import Snapshot

_TRIAL = 8  # episodes: the detectors get at least so many, and a verdict stands for so many
_KEPT = 64


class DetectorUse:
    """They are left out where no detector knows a label, and held-out episodes chose other sources for all.

    The episodes that showed this must be among the recent ones. So the detectors get another trial when those are
    taken back, and every few hundred episodes.
    """

    def __init__(self, sources: Sequence[type[RegionSource]]) -> None:
        self._sources = sources
        self._verdicts = LRUCache[tuple[object, ...], bool](_KEPT)
        self._lock = threading.Lock()

    def is_needed(self, memory: Memory, encoder: str, priors: Mapping[str, LabelPrior]) -> bool:
        if not all(prior.is_unknown for prior in priors.values()):
            return True
        keys = memory.keys_by_time()
        if not (judged := keys[: len(keys) // _TRIAL * _TRIAL]):
            return True
        key = memory.name, repr(priors), len(judged), judged[-1]
        with self._lock:
            if key not in self._verdicts:
                snapshot = memory.snapshot()
                self._verdicts[key] = bool(memory.outdated(encoder)) or self._is_used(snapshot, priors, set(judged))
            return self._verdicts[key]

    def _is_used(self, snapshot: Snapshot, priors: Mapping[str, LabelPrior], judged: set[str]) -> bool:
        """Written rules need the evidence too: it tells them which look-alikes people have added by hand."""
        training = snapshot.training_set(priors)
        training = replace(training, episodes=[it for it in training.episodes if it.episode.origin.key in judged])
        if snapshot.written_rules or any(_trials(training, label) < _TRIAL for label in priors):
            return True
        return bool(fit_sources(training, others=self._sources).labels[0])


def _trials(training: TrainingSet, label: str) -> int:
    return sum(it.regions.pixels_only is None for it in training.recent(label))
