"""Builds the engine and opens the database that the settings describe."""

from __future__ import annotations

from typing import TYPE_CHECKING

from insightseg.settings import Settings
from insightseg_core.memory.database import Database

if TYPE_CHECKING:  # imported where they are used, so that commands which only read a memory start quickly
    from insightseg_core.perception.perception import Perception
    from insightseg_core.pipeline import Engine


def open_database(settings: Settings) -> Database:
    if settings.database_url:
        return Database(settings.database_url.get_secret_value())
    return Database.in_folder(settings.home)


def build_perception(settings: Settings) -> Perception:
    from insightseg_core.perception.perception import Perception

    return Perception.load(settings.home, settings.models, settings.device, settings.runtime, settings.cache_mb << 20)


def build_engine(settings: Settings, database: Database) -> Engine:
    """Quick: each model loads when it is first needed. `database` holds the VLM's spending."""
    from insightseg_core.pipeline import Engine

    perception = build_perception(settings)
    if not settings.vlm:
        return Engine(perception)
    from insightseg.vlm import vlm_engine  # the providers' SDKs are slow to import

    return vlm_engine(settings, perception, database)
