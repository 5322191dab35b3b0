"""Bounds the inference that runs at once, and orders it by who is waiting."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum


class Lane(Enum):
    CLICK = "click"
    OPEN = "open"
    LESSON = "lesson"
    BATCH = "batch"


# A lesson waits for no other lane, or a busy team would never be learned from.
_GIVES_WAY = {
    Lane.CLICK: (),
    Lane.OPEN: (Lane.CLICK,),
    Lane.LESSON: (),
    Lane.BATCH: (Lane.CLICK, Lane.OPEN, Lane.LESSON),
}


class Gate:
    """Each lane has its own slots, so that nobody waits for less urgent work to end.

    Nothing starts while a more urgent lane is in use. Within a lane it is first come, first served.
    """

    def __init__(self, slots: int) -> None:
        self._slots = {Lane.CLICK: 1, Lane.OPEN: slots, Lane.LESSON: 1, Lane.BATCH: slots}
        self._lines: dict[Lane, deque[object]] = {lane: deque() for lane in Lane}
        self._changed = threading.Condition()

    @contextmanager
    def slot(self, lane: Lane) -> Iterator[None]:
        ticket, line = object(), self._lines[lane]

        def is_next() -> bool:
            return line.index(ticket) < self._slots[lane] and not any(self._lines[other] for other in _GIVES_WAY[lane])

        try:
            with self._changed:
                line.append(ticket)
                self._changed.wait_for(is_next)
            yield
        finally:
            with self._changed:
                line.remove(ticket)
                self._changed.notify_all()

    def give_way(self) -> None:
        """For long work that takes no slot: wait while a batch would."""
        with self._changed:
            self._changed.wait_for(lambda: not any(self._lines[lane] for lane in _GIVES_WAY[Lane.BATCH]))

    def load(self, lane: Lane) -> int:
        """How many are running or waiting."""
        return len(self._lines[lane])
