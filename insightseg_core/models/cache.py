"""A size-limited cache of arrays, on disk for all processes of one home, with the latest entries also in RAM."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError

from insightseg_core.data.arrays import Arrays, pack, unpack

_PREFIX = "v2-"  # of the files' names; those of another layout are removed
_SUBJECT_LENGTH = len(_PREFIX) + 24
_RAM_BYTES = 192 * 2**20
_SLACK = 0.1  # the share of the limit that is freed at a time, so that the folder is seldom listed

logger = logging.getLogger(__name__)


class Cache:
    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder = folder
        self._limit = limit_bytes
        self._recent: OrderedDict[str, tuple[Arrays, int]] = OrderedDict()
        self._recent_bytes = 0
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
        name = _name(key)
        with self._lock:
            if name in self._recent:
                self._recent.move_to_end(name)
                return self._recent[name][0]
        if (arrays := self.read(key)) is not None:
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
        name, size = _name(key), sum(array.nbytes + 512 for array in arrays.values())
        with self._lock:
            self._recent_bytes += size - self._recent.pop(name, (None, 0))[1]
            self._recent[name] = arrays, size
            while self._recent_bytes > min(_RAM_BYTES, self._limit):
                self._recent_bytes -= self._recent.popitem(last=False)[1][1]
        if on_disk:
            self.write(key, arrays)

    def write(self, key: tuple[object, ...], arrays: Arrays) -> None:
        """To the disk alone."""
        try:
            with self._lock:
                self._write(_name(key), pack(arrays))
        except OSError as error:
            logger.warning("Cannot write to the cache in %s: %s", self._folder, error.strerror)

    def forget(self, *subjects: str) -> None:
        """Drop every entry whose key starts with one of `subjects`, such as an image's digest."""
        prefixes = {_PREFIX + _digest(subject) for subject in subjects}
        with self._lock:
            for name in [name for name in self._recent if name[:_SUBJECT_LENGTH] in prefixes]:
                self._recent_bytes -= self._recent.pop(name)[1]
            for file in self._folder.glob("*"):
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
        partial = self._folder / f"{name}.{uuid.uuid4().hex}"
        partial.write_bytes(data)
        partial.replace(self._folder / name)

    def _shrink_to(self, target: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        files = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime, entry.stat().st_size + 4096, entry.path))
        total = sum(size for _, size, _ in files)
        for _, size, path in sorted(files):
            if total > target or not Path(path).name.startswith(_PREFIX):
                Path(path).unlink(missing_ok=True)
                total -= size


def fits_subject(memory: str) -> str:
    """Starts the keys of what was fitted to a memory."""
    return f"fits of {memory}"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]


def _name(key: tuple[object, ...]) -> str:
    return _PREFIX + _digest(key[0]) + _digest(key)
