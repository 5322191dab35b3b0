"""Reads episodes' evidence once. Every `regions` part stays in memory, and the `pixels` parts used last."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterable

from sqlalchemy import select

from insightseg_core.data.arrays import Arrays, unpack
from insightseg_core.data.insights import CountedEpisode
from insightseg_core.memory import schema
from insightseg_core.memory.database import Database
from insightseg_core.memory.model import EvidencePart

PIXELS_BYTES = 192 * 2**20
_BATCH = 500

_Key = tuple[str, str]  # an episode's key and digest


class EvidenceCache:
    def __init__(self, database: Database, name: str, pixels_bytes: int = PIXELS_BYTES) -> None:
        self._database, self._name, self._limit = database, name, pixels_bytes
        self._lock = threading.Lock()
        self._current: set[_Key] = set()
        self._regions: dict[_Key, Arrays | None] = {}
        self._pixels: OrderedDict[_Key, Arrays] = OrderedDict()

    def keep(self, episodes: Iterable[CountedEpisode]) -> None:
        """Drop the evidence of all but these episodes."""
        with self._lock:
            self._current = {(episode.origin.key, episode.digest) for episode in episodes}
            for cache in (self._regions, self._pixels):
                for key in cache.keys() - self._current:
                    del cache[key]

    def __call__(self, episode: CountedEpisode, part: EvidencePart) -> Arrays | None:
        key = episode.origin.key, episode.digest
        with self._lock:
            if part == "regions":
                if key not in self._regions:
                    wanted = list(self._current - self._regions.keys() | {key})
                    found = self._read(wanted, part)
                    self._regions |= {each: found.get(each) for each in wanted}
                return self._regions[key]
            if key in self._pixels:
                self._pixels.move_to_end(key)
                return self._pixels[key]
            arrays = self._read([key], part).get(key)
            if arrays is not None:
                self._pixels[key] = arrays
                while sum(array.nbytes for held in self._pixels.values() for array in held.values()) > self._limit:
                    self._pixels.popitem(last=False)
            return arrays

    def _read(self, wanted: list[_Key], part: EvidencePart) -> dict[_Key, Arrays]:
        table = schema.evidence
        query = select(table.c.key, table.c.digest, table.c.data).where(
            table.c.memory == self._name, table.c.part == part
        )
        found: dict[_Key, Arrays] = {}
        with self._database.read() as connection:
            for start in range(0, len(wanted), _BATCH):
                batch = query.where(table.c.key.in_([key for key, _ in wanted[start : start + _BATCH]]))
                found |= {(key, digest): unpack(data) for key, digest, data in connection.execute(batch)}
        return found
