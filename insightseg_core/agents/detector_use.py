"""Whether learning from an image still has to run the detectors, which take most of its time and memory."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cachetools import LRUCache

from insightseg_core.learning.selection import fit_sources
from insightseg_core.learning.sources import RegionSource
from insightseg_core.learning.training import LabelPrior
from insightseg_core.memory.fits import Fits
from insightseg_core.memory.memory import Memory

_TRIAL = 8  # episodes: the detectors get at least so many, and the question is asked again after so many
_KEPT = 128


class DetectorUse:
    """They are left out where no detector knows a label, and held-out episodes chose other sources for all.

    The episodes that showed this must be among the recent ones. So the detectors get another trial when those are
    taken back, and every few hundred episodes.
    """

    def __init__(self, fits: Fits, sources: Sequence[type[RegionSource]]) -> None:
        self._fits, self._sources = fits, sources
        self._answers = LRUCache[tuple[object, ...], bool](_KEPT)
        self._lock = threading.Lock()

    def is_needed(self, memory: Memory, encoder: str, priors: Mapping[str, LabelPrior]) -> bool:
        if not all(prior.is_unknown for prior in priors.values()):
            return True
        if (serving := self._fits.latest(memory.name, priors)) and serving.uses_detectors:
            return True  # or corrections of their boxes would not reach the vote
        keys = memory.keys_by_time()
        if not (judged := keys[: len(keys) // _TRIAL * _TRIAL]):
            return True
        with self._lock:
            if (key := (memory.name, repr(priors), len(judged), judged[-1])) not in self._answers:
                self._answers[key] = bool(memory.outdated(encoder)) or self._won_trial(memory, priors, set(judged))
            return self._answers[key]

    def _won_trial(self, memory: Memory, priors: Mapping[str, LabelPrior], judged: set[str]) -> bool:
        """Or have had none. Written rules need their evidence too: it says which look-alikes people added by hand."""
        snapshot = memory.snapshot()
        training = snapshot.training_set(priors)
        trial = [it for it in training.episodes if it.regions.pixels_only is None and it.episode.origin.key in judged]
        if snapshot.written_rules or any(len({*trial} & {*training.recent(label)}) < _TRIAL for label in priors):
            return True
        if (key := (memory.name, repr(priors), hash(tuple(it.episode.digest for it in trial)))) not in self._answers:
            self._answers[key] = fit_sources(replace(training, episodes=trial), others=self._sources).uses_detectors
        return self._answers[key]
