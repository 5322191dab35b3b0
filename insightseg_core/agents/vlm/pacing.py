"""Bounded concurrency and back-off, shared by all of a process's calls to one server."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from insightseg_core.agents.vlm.errors import VlmUnavailableError

_LONGEST_WAIT = 60  # seconds; past it a caller gets an error, and the server still gets its rest


class Pacer:
    def __init__(self, concurrency: int, first_wait: float = 1.0) -> None:
        self._slots = threading.BoundedSemaphore(concurrency)
        self._first_wait = first_wait
        self._lock = threading.Lock()
        self._resume = 0.0
        self._cause = ""

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait for a free slot, and for the end of any back-off."""
        with self._slots:
            while (left := self._resume - time.monotonic()) > 0:
                if left > _LONGEST_WAIT:
                    raise VlmUnavailableError(f"{self._cause}; it asks for no calls in the next {left:.0f} s", left)
                time.sleep(left)
            yield

    def back_off(self, error: VlmUnavailableError, failures: int) -> None:
        """Hold every caller back for as long as the server asked, or else twice as long after each failure."""
        wait = self._first_wait * 2 ** (failures - 1) * random.uniform(1, 1.25) if error.wait is None else error.wait
        with self._lock:
            self._resume, self._cause = max((self._resume, self._cause), (time.monotonic() + wait, str(error)))
