"""Builds the engine that the settings describe."""

from dataclasses import replace

from threadpoolctl import threadpool_limits

from insightseg.settings import Settings
from insightseg_core.memory.database import Database
from insightseg_core.pipeline import Engine


def build_engine(settings: Settings, database: Database, *, all_clicked: bool = False) -> Engine:
    """Quick: each model loads when it is first needed. `database` holds the VLM's spending.

    `all_clicked` says that the smart tools will be used on every image.
    """
    # The fits are small, and BLAS threads that spin between them would take the cores from the models.
    threadpool_limits(1, "blas")
    perception = replace(settings.perception(), encodes_windows=not all_clicked)
    if not settings.vlm:
        return Engine(perception)
    from insightseg.vlm import vlm_engine  # the providers' SDKs are slow to import

    return vlm_engine(settings, perception, database)
