"""Purging an image from everywhere that the application keeps something of it."""

from pathlib import Path

from insightseg.service.overview import forget_image
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering
from insightseg_core.perception.cache import Cache


def purge_image(memory: Memory, home: Path, digest: str) -> int:
    """Gives the number of episodes erased. The memory goes last, so that a purge which failed can be repeated."""
    forget_image(memory.database, digest)
    Cache(home / "cache", 0).forget(digest)
    return Steering(memory).purge(digest)
