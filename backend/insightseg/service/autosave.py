"""Waiting for the editor to save its draft, which is the only way to learn what changed just before a prompt."""

import threading
import time
from dataclasses import dataclass

from cachetools import TTLCache

from insightseg.label_studio.annotations import Entries
from insightseg.label_studio.client import LabelStudio, LabelStudioError
from insightseg.label_studio.prompts import Prompt
from insightseg.label_studio.screen import draft_with
from insightseg_core.data.masks import Box

_PATIENCE = 10.0  # seconds: twice the editor's delay, after which it has nothing left to save
_POLL_SECONDS = 0.2
_RECENT_TASKS = 1024


@dataclass(frozen=True)
class Recent:
    """What a task's last prompt may have left on the screen, too lately to be in a draft."""

    box: Box | None = None
    suggested: Box | None = None


_recent: TTLCache[tuple[str, int], Recent] = TTLCache(_RECENT_TASKS, ttl=2 * _PATIENCE)
_lock = threading.Lock()


def remember(project: str, task: int, recent: Recent) -> None:
    with _lock:
        _recent[project, task] = recent


def recall(project: str, task: int) -> Recent:
    """Only this process's prompts are known, so it is a reason to wait for a draft and no more."""
    with _lock:
        return _recent.get((project, task), Recent())


def wait_for_draft(
    studio: LabelStudio, task: int, prompt: Prompt, since: float, stop: threading.Event
) -> Entries | None:
    """The draft that has the prompt, or None if none is saved. `since` is the `time.monotonic` of the request."""
    while (result := draft_with(prompt, studio.drafts(task))) is None and time.monotonic() < since + _PATIENCE:
        if stop.wait(_POLL_SECONDS):
            raise LabelStudioError("the backend is stopping")
    return result
