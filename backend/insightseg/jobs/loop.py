"""A thread that repeats one step until it is stopped."""

import logging
import threading
from collections.abc import Callable

from insightseg.jobs.failures import describe, log_failure

log = logging.getLogger(__name__)


class Loop:
    def __init__(self, name: str, step: Callable[[], bool | None], pause: float) -> None:
        """`step` returns True to be called again at once. Otherwise it is after `pause` seconds, or when woken."""
        self._step = step
        self._pause = pause
        self._woken = threading.Event()
        self._stopped = False
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """The step in progress still ends; join `thread` to wait for that."""
        self._stopped = True
        self.wake()

    def _run(self) -> None:
        last_failure = ""
        while not self._stopped:
            self._woken.clear()
            try:
                again, last_failure = self._step(), ""
            except Exception as error:
                if describe(error) != last_failure:  # an outage is logged once, not every second
                    log_failure(log, self.thread.name, error)
                again, last_failure = False, describe(error)
            if not again and not self._stopped:
                self._woken.wait(self._pause)
