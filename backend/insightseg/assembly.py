"""Builds the engine that the settings describe."""

from insightseg.settings import Settings
from insightseg_core.memory.database import Database
from insightseg_core.pipeline import Engine


def build_engine(settings: Settings, database: Database) -> Engine:
    """Quick: each model loads when it is first needed. `database` holds the VLM's spending."""
    perception = settings.perception()
    if not settings.vlm:
        return Engine(perception)
    from insightseg.vlm import vlm_engine  # the providers' SDKs are slow to import

    return vlm_engine(settings, perception, database)
