"""The engine's settings, with the choice of a VLM."""

from typing import Literal

from insightseg_core.settings import EngineSettings


class Settings(EngineSettings):
    vlm: str | None = None
    """`gemini[:MODEL]` or `openai:MODEL`. Images leave the machine only if this is set."""
    vlm_role: Literal["all", "analyzer"] = "all"
    """With `analyzer`, the local Worker predicts and the VLM only writes insights."""
