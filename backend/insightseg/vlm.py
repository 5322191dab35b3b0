"""The VLM's settings, the engine that they describe, and what it has spent. The SDKs load only when one is built."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AliasChoices, AnyHttpUrl, Field, SecretStr

from insightseg.settings import Settings
from insightseg_core.agents.vlm.analyzer import VlmAnalyzer
from insightseg_core.agents.vlm.boxes import Convention
from insightseg_core.agents.vlm.client import Prices, Vlm
from insightseg_core.agents.vlm.context import VlmContext
from insightseg_core.agents.vlm.errors import VlmAuthError, VlmSetupError
from insightseg_core.agents.vlm.ledger import Ledger, spent
from insightseg_core.agents.vlm.pacing import Pacer
from insightseg_core.agents.vlm.provider import Provider
from insightseg_core.agents.vlm.refinement import VlmRefiner
from insightseg_core.agents.vlm.worker import VlmWorker
from insightseg_core.data.regions import Usage
from insightseg_core.memory.database import Database
from insightseg_core.pipeline import Engine
from insightseg_core.settings import Environment

if TYPE_CHECKING:
    from insightseg_core.models.perception import Perception

__all__ = ["VlmSettings", "build_vlm", "describe_usage", "spent", "vlm_concurrency", "vlm_engine"]

_HOSTED_PRICES = Prices(input=1.50, output=7.50)  # Gemini 3.8 Flash's list price

_Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class VlmSettings(Environment):
    vlm_budget: _Dollars = 10
    """In any 24 hours, over every process and memory that shares the database."""
    vlm_input_price: _Dollars | None = None
    vlm_output_price: _Dollars | None = None
    vlm_timeout: float = Field(default=90, gt=0, le=3600)
    vlm_attempts: int = Field(default=4, ge=1, le=10)
    vlm_concurrency: int = Field(default=4, ge=1)
    vlm_max_tokens: int = Field(default=8192, ge=1)
    vlm_thinking: Literal["minimal", "low", "medium", "high", "xhigh"] = "low"
    vlm_boxes: Convention | None = None
    vlm_rules: int = Field(default=8, ge=1)
    vlm_close_ups: int = Field(default=2, ge=0, le=8)
    vlm_examples: int = Field(default=2, ge=0, le=5)

    gemini_key: SecretStr | None = Field(
        default=None, validation_alias=AliasChoices("GEMINI_API_KEY", "GOOGLE_API_KEY")
    )
    gemini_url: AnyHttpUrl | None = Field(default=None, validation_alias="GOOGLE_GEMINI_BASE_URL")
    vertex: bool = Field(
        default=False, validation_alias=AliasChoices("GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_VERTEXAI")
    )
    vertex_project: str | None = Field(default=None, validation_alias="GOOGLE_CLOUD_PROJECT")
    vertex_location: str = Field(default="global", validation_alias="GOOGLE_CLOUD_LOCATION")
    vertex_url: AnyHttpUrl | None = Field(default=None, validation_alias="GOOGLE_VERTEX_BASE_URL")
    openai_url: AnyHttpUrl | None = Field(default=None, validation_alias="OPENAI_BASE_URL")
    openai_key: SecretStr | None = Field(default=None, validation_alias="OPENAI_API_KEY")


def vlm_engine(settings: Settings, perception: Perception, database: Database) -> Engine:
    own = VlmSettings.load()
    vlm, context = build_vlm(settings, own, database), VlmContext(perception, own.vlm_rules, own.vlm_close_ups)
    analyzer = VlmAnalyzer(vlm, context, crops=3 * own.vlm_examples)
    worker = VlmWorker(vlm, context, own.vlm_examples) if settings.vlm_role == "all" else None
    return Engine(perception, worker=worker, analyzer=analyzer, refiner=VlmRefiner(vlm, context))


def build_vlm(settings: Settings, own: VlmSettings, database: Database) -> Vlm:
    """Checks the settings, and sends nothing."""
    kind, _, model = (settings.vlm or "").strip().partition(":")
    if kind == "gemini":
        provider, usual = _gemini(model, own), _HOSTED_PRICES
    elif kind == "openai" and model:
        provider, usual = _openai(model, own)
    else:
        raise VlmSetupError(f"--vlm (INSIGHTSEG_VLM) is {settings.vlm!r}; give gemini, gemini:MODEL or openai:MODEL")
    prices = Prices(
        usual.input if own.vlm_input_price is None else own.vlm_input_price,
        usual.output if own.vlm_output_price is None else own.vlm_output_price,
    )
    return Vlm(
        provider,
        own.vlm_boxes or Convention.of(provider.name),
        prices,
        Ledger(database, own.vlm_budget),
        Pacer(own.vlm_concurrency),
        settings.home / "vlm-locks",
        own.vlm_max_tokens,
        own.vlm_attempts,
    )


def vlm_concurrency() -> int:
    """How many calls a process makes at once, and so how many images a batch should have in flight."""
    return VlmSettings.load().vlm_concurrency


def describe_usage(usage: Usage, title: str = "VLM") -> str:
    calls = "1 call" if usage.calls == 1 else f"{usage.calls:,} calls"
    return f"{title}: {calls}, {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, about ${usage.cost:.4f}"


def _gemini(model: str, own: VlmSettings) -> Provider:
    key = "" if own.vertex else _key(own.gemini_key, "GEMINI_API_KEY")
    if own.vertex and not own.vertex_project:
        raise VlmSetupError("Gemini on Vertex needs GOOGLE_CLOUD_PROJECT")
    if not own.vertex and not key:
        raise VlmAuthError("Gemini needs GEMINI_API_KEY, or GOOGLE_GENAI_USE_ENTERPRISE=true for Vertex")
    from insightseg_core.agents.vlm.gemini import DEFAULT_MODEL, Gemini

    url = own.vertex_url if own.vertex else own.gemini_url
    return Gemini(
        model or DEFAULT_MODEL,
        key=key,
        project=own.vertex_project if own.vertex else None,
        location=own.vertex_location,
        base_url=str(url) if url else None,
        timeout=own.vlm_timeout,
        thinking=own.vlm_thinking,
    )


def _openai(model: str, own: VlmSettings) -> tuple[Provider, Prices]:
    """A server on plain http is taken to be one's own, and free. Any other counts against the cap."""
    if own.openai_url is None:  # the SDK's default would send a team's images to OpenAI over a forgotten setting
        raise VlmSetupError(
            "set OPENAI_BASE_URL to the server that may see the images, such as http://localhost:8000/v1, "
            "or https://api.openai.com/v1 for OpenAI itself"
        )
    from insightseg_core.agents.vlm.openai_compatible import OpenAiCompatible

    key = _key(own.openai_key, "OPENAI_API_KEY")
    provider = OpenAiCompatible(model, base_url=str(own.openai_url), key=key, timeout=own.vlm_timeout)
    return provider, Prices(0, 0) if own.openai_url.scheme == "http" else _HOSTED_PRICES


def _key(secret: SecretStr | None, setting: str) -> str:
    key = secret.get_secret_value().strip() if secret else ""
    if not (key.isascii() and key.isprintable()):  # the HTTP client's own complaint would quote the key
        raise VlmAuthError(f"{setting} holds characters that no key has; copy it again")
    return key
