"""The engine's settings, with the choice of a VLM."""

from contextlib import closing
from typing import TYPE_CHECKING, Literal

from insightseg_core.settings import EngineSettings

if TYPE_CHECKING:
    from insightseg_core.memory.database import Database


class Settings(EngineSettings):
    vlm: str | None = None
    """`gemini[:MODEL]` or `openai:MODEL`. Images leave the machine only if this is set."""
    vlm_role: Literal["all", "analyzer"] = "all"
    """With `analyzer`, the local Worker predicts and the VLM only writes insights."""


def open_store() -> "closing[Database]":
    return closing(Settings.load().open_database())
