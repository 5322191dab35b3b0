"""A size-limited cache of arrays, on disk for all processes of one home, with the latest entries also in RAM."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

from cachetools import LRUCache
from safetensors import SafetensorError

from insightseg_core.data.arrays import Arrays, pack, size_of, unpack
from insightseg_core.data.atomic import drafting

_PREFIX = "v2-"  # of the files' names; those of another layout are removed
_SUBJECT_LENGTH = len(_PREFIX) + 24
_RAM_BYTES = 192 * 2**20
_DRAFT_SECONDS = 600  # an older draft was left by a process that was killed
_SLACK = 0.1  # the share of the limit that is freed at a time, so that the folder is seldom listed

logger = logging.getLogger(__name__)


class Cache:
    def __init__(self, folder: Path, limit_bytes: int, *, spills: bool = True) -> None:
        """Unless it `spills`, only `write` puts anything on the disk."""
        self._spills = spills
        self._folder = folder
        self._limit = limit_bytes
        self._recent = LRUCache[str, Arrays](min(_RAM_BYTES, limit_bytes), size_of)
        self._room = 0
        self._lock = threading.Lock()

    def fetch(self, key: tuple[object, ...], compute: Callable[[], Arrays], *, on_disk: bool = True) -> Arrays:
        """The cached arrays, or `compute()`. `key` must hold everything that the result depends on."""
        found = self.get(key)
        if found is None:
            found = compute()
            self.put(key, found, on_disk=on_disk)
        return found

    def get(self, key: tuple[object, ...]) -> Arrays | None:
        with self._lock:
            arrays = self._recent.get(_name(key))
        if arrays is None and self._spills and (arrays := self.read(key)) is not None:
            self.put(key, arrays, on_disk=False)
        return arrays

    def read(self, key: tuple[object, ...]) -> Arrays | None:
        """From the disk, where another process may have replaced the entry."""
        try:
            arrays = unpack((self._folder / _name(key)).read_bytes())
            os.utime(self._folder / _name(key))
        except (OSError, SafetensorError):  # absent, evicted meanwhile, or cut short by a power failure
            return None
        return arrays

    def put(self, key: tuple[object, ...], arrays: Arrays, *, on_disk: bool = True) -> None:
        with self._lock, contextlib.suppress(ValueError):  # too large to keep
            self._recent[_name(key)] = arrays
        if on_disk and self._spills:
            self.write(key, arrays)

    def write(self, key: tuple[object, ...], arrays: Arrays) -> None:
        """To the disk alone."""
        try:
            data = pack(arrays)
            with self._lock:
                self._write(_name(key), data)
        except OSError as error:
            logger.warning("Cannot write to the cache in %s: %s", self._folder, error.strerror)

    def forget(self, *subjects: str) -> None:
        """Drop every entry whose key starts with one of `subjects`, such as an image's digest."""
        prefixes = {_PREFIX + _digest(subject) for subject in subjects}
        with self._lock:
            for name in [name for name in self._recent if name[:_SUBJECT_LENGTH] in prefixes]:
                del self._recent[name]
            for file in self._folder.glob("[!.]*"):
                if file.name[:_SUBJECT_LENGTH] in prefixes or not file.name.startswith(_PREFIX):
                    file.unlink(missing_ok=True)

    def _write(self, name: str, data: bytes) -> None:
        size = len(data) + 4096
        if size > self._limit / 2:
            return
        if self._room < size:
            self._room = max(int(self._limit * _SLACK), size)
            self._shrink_to(self._limit - self._room)
        self._room -= size
        with drafting(self._folder / name) as draft:
            draft.write_bytes(data)

    def _shrink_to(self, target: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if entry.is_file():
                    files.append((entry.stat().st_mtime, entry.stat().st_size + 4096, entry.path))
                elif entry.stat().st_mtime < time.time() - _DRAFT_SECONDS:
                    shutil.rmtree(entry.path, ignore_errors=True)
        total = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if total > target or not Path(path).name.startswith(_PREFIX):
                Path(path).unlink(missing_ok=True)
                total -= size


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def _name(key: tuple[object, ...]) -> str:
    return _PREFIX + _digest(key[0]) + _digest(key)
