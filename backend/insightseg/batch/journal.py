"""The results of a `label` run so far. They live on disk, so the run's memory is flat and a kill loses one image."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from insightseg.batch.running import OutputError, writing
from insightseg_core.data.regions import Prediction


class Journal:
    """A line for each result: a key that stands for everything the result depends on, and the prediction."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file = path, file
        self._offsets: dict[str, int] = {}
        end = file.seek(0)
        for line in file:
            try:
                key = json.loads(line)["key"]
            except ValueError:
                break
            if not line.endswith(b"\n"):
                break
            self._offsets[key] = end
            end += len(line)
        file.truncate(end)  # a kill may have cut the last line short

    def __contains__(self, key: str) -> bool:
        return key in self._offsets

    def __getitem__(self, key: str) -> Prediction:
        self._file.seek(self._offsets[key])
        return Prediction.from_json(json.loads(self._file.readline())["prediction"])

    def add(self, key: str, prediction: Prediction) -> None:
        with writing(self._path):
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(f"{json.dumps({'key': key, 'prediction': prediction.to_json()})}\n".encode())
            self._file.flush()
        self._offsets[key] = offset

    def discard(self) -> None:
        self._file.close()
        self._path.unlink()


@contextmanager
def open_journal(home: Path, out: Path) -> Iterator[Journal]:
    """The journal of the run that writes `out`. Only one such run goes at a time."""
    path = home / "runs" / f"{hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:24]}.jsonl"
    lock = FileLock(path.with_suffix(".lock"))
    with writing(path):
        path.touch()
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise OutputError(f"another run is writing {out}; wait for it, or choose another --out") from None
    try:
        with path.open("a+b") as file:
            yield Journal(path, file)
    finally:
        lock.release()
