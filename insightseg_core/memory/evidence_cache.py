"""Reads episodes' evidence once. That of regions stays in memory, and of the pixels that which was used last."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from cachetools import LRUCache
from sqlalchemy import select

from insightseg_core.data.arrays import Arrays, size_of, unpack
from insightseg_core.data.insights import CountedEpisode
from insightseg_core.learning.evidence import PixelEvidence, RegionEvidence
from insightseg_core.learning.storage import read_pixels, read_regions, write_evidence
from insightseg_core.memory import schema
from insightseg_core.memory.database import Database
from insightseg_core.memory.model import EvidencePart

PIXELS_BYTES = 192 * 2**20
_BATCH = 500

_Key = tuple[str, str]  # an episode's key and digest
_Part = TypeVar("_Part")

logger = logging.getLogger(__name__)


class EvidenceCache:
    """Gives None for an episode that was retracted since, or whose evidence has yet to be derived anew."""

    def __init__(self, database: Database, name: str, pixels_bytes: int = PIXELS_BYTES) -> None:
        self._database, self._name = database, name
        self._lock = threading.Lock()
        self._current: set[_Key] = set()
        self._regions: dict[_Key, RegionEvidence | None] = {}
        self._pixels = LRUCache[_Key, PixelEvidence](pixels_bytes, lambda pixels: size_of(write_evidence(pixels)))

    def keep(self, episodes: Iterable[CountedEpisode]) -> None:
        """Drop the evidence of all but these episodes."""
        with self._lock:
            self._current = {(episode.origin.key, episode.digest) for episode in episodes}
            for cache in (self._regions, self._pixels):
                for key in cache.keys() - self._current:
                    del cache[key]

    def regions(self, episode: CountedEpisode) -> RegionEvidence | None:
        key = episode.origin.key, episode.digest
        with self._lock:
            if key not in self._regions:
                wanted = list(self._current - self._regions.keys() | {key})
                found = self._read(wanted, "regions", read_regions)
                self._regions |= {each: found.get(each) for each in wanted}
            return self._regions[key]

    def pixels(self, episode: CountedEpisode) -> PixelEvidence | None:
        key = episode.origin.key, episode.digest
        with self._lock:
            if pixels := self._pixels.get(key) or self._read([key], "pixels", read_pixels).get(key):
                with suppress(ValueError):  # too large to keep
                    self._pixels[key] = pixels
            return pixels

    def _read(self, wanted: list[_Key], part: EvidencePart, read: Callable[[Arrays], _Part]) -> dict[_Key, _Part]:
        table = schema.evidence.c
        query = select(table.key, table.digest, table.data).where(table.memory == self._name, table.part == part)
        found, unreadable = {}, 0
        with self._database.read() as connection:
            for start in range(0, len(wanted), _BATCH):
                batch = query.where(table.key.in_([key for key, _ in wanted[start : start + _BATCH]]))
                for key, digest, data in connection.execute(batch):
                    try:
                        found[key, digest] = read(unpack(data))
                    except KeyError:
                        unreadable += 1
        if unreadable:  # pages and commands read a memory without models, so also before an engine has redone it
            logger.warning("Stale insights may show as active until an older release's evidence is redone")
        return found
