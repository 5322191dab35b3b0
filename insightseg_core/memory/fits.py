"""Fits each state of a memory once, and shares the result with other processes through the cache."""

import threading
from collections.abc import Mapping, Sequence

from cachetools import LRUCache

from insightseg_core.learning.selection import Fit, fit_sources
from insightseg_core.learning.sources import RegionSource
from insightseg_core.learning.storage import read_fit, write_fit
from insightseg_core.learning.training import LabelPrior, TrainingSet
from insightseg_core.memory.model import Snapshot
from insightseg_core.models.cache import Cache

_REVISION = 6  # of how sources are fitted and what a fit holds; raising it fits every memory anew
_KEPT = 16  # in RAM, one for each memory and set of labels in use


def fits_subject(memory: str) -> str:
    """Starts the cache keys of what was fitted to a memory."""
    return f"fits of {memory}"


class Fits:
    def __init__(self, cache: Cache, sources: Sequence[type[RegionSource]]) -> None:
        self._cache, self._sources = cache, sources
        self._recent = LRUCache[tuple[object, ...], Fit](_KEPT)
        self._lock, self._fitting = threading.Lock(), threading.Lock()

    def of(self, memory: str, snapshot: Snapshot | None, priors: Mapping[str, LabelPrior]) -> Fit:
        if snapshot is None or not snapshot.episodes:
            return fit_sources(TrainingSet(priors))
        key, fit = self._key(memory, priors), self.latest(memory, priors)
        if fit is None or fit.digest != snapshot.digest:
            with self._fitting:
                stored = self._cache.read(key)
                fit = read_fit(stored) if stored else None
                if fit is None or fit.digest != snapshot.digest:
                    fit = fit_sources(snapshot.training_set(priors), snapshot.digest, self._sources)
                    self._cache.write(key, write_fit(fit))
            with self._lock:
                self._recent[key] = fit
        return fit

    def latest(self, memory: str, priors: Mapping[str, LabelPrior]) -> Fit | None:
        """The one that this process used last, which may be out of date."""
        with self._lock:
            return self._recent.get(self._key(memory, priors))

    def _key(self, memory: str, priors: Mapping[str, LabelPrior]) -> tuple[object, ...]:
        return fits_subject(memory), repr(priors), _REVISION, *(source.__name__ for source in self._sources)
