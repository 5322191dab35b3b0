"""Gemini through google-genai's Interactions API, by key or on Vertex."""

from __future__ import annotations

import base64
import re
from typing import Any

from google import genai
from google.auth.exceptions import GoogleAuthError, TransportError
from google.genai import _interactions_errors as sdk_errors  # Interactions has no public error classes
from google.genai.types import HttpOptions, HttpRetryOptions
from pydantic import BaseModel, NonNegativeInt, ValidationError

from insightseg_core.agents.vlm.errors import VlmAuthError, VlmError, VlmMalformedError, VlmUnavailableError
from insightseg_core.agents.vlm.provider import (
    Photo,
    Reply,
    Request,
    excerpt,
    http_failure,
    refused,
    timed_out,
    truncated,
)

DEFAULT_MODEL = "gemini-3.8-flash"


class _Error(BaseModel):
    code: str | int | None = None
    message: str | None = None


class _Step(BaseModel):
    error: _Error | None = None


class _Counts(BaseModel):
    total_input_tokens: NonNegativeInt | None = None
    total_output_tokens: NonNegativeInt | None = None
    total_thought_tokens: NonNegativeInt | None = None


class _Interaction(BaseModel):
    """The fields that we read. The SDK's own type is built from a response without any check."""

    status: str
    model: str | None = None
    output_text: str | None = None
    steps: list[_Step] | None = None
    errors: list[_Error] | None = None
    usage: _Counts | None = None


class Gemini:
    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        *,
        key: str = "",
        project: str | None = None,
        location: str = "global",
        base_url: str | None = None,
        timeout: float = 90,
        thinking: str = "low",
    ) -> None:
        """With a `project`, calls go to Vertex under Google's application default credentials."""
        self.name = f"gemini:{model}:{thinking}"
        self._model, self._key, self._timeout, self._thinking = model, key, timeout, thinking
        self._key_setting = "GOOGLE_APPLICATION_CREDENTIALS and GOOGLE_CLOUD_PROJECT" if project else "GEMINI_API_KEY"
        options = HttpOptions(
            base_url=base_url,
            api_version="v1beta1" if project else "v1beta",
            timeout=round(timeout * 1000),
            retry_options=HttpRetryOptions(attempts=1),
            client_args={"follow_redirects": False},  # the key and the image would follow too
        )
        if project:
            self._client = genai.Client(enterprise=True, project=project, location=location, http_options=options)
        else:
            self._client = genai.Client(enterprise=False, api_key=key, http_options=options)

    def complete(self, request: Request) -> Reply:
        try:
            interaction = _Interaction.model_validate(self._send(request), from_attributes=True)
        except ValidationError:
            raise VlmMalformedError("the response is not Gemini's") from None
        tokens = None
        if (usage := interaction.usage) and usage.total_input_tokens:
            output = (usage.total_output_tokens or 0) + (usage.total_thought_tokens or 0)
            tokens = usage.total_input_tokens, output
        model = interaction.model or self._model
        return Reply(interaction.output_text or "", model, tokens, _failure(interaction, request))

    def _send(self, request: Request) -> object:
        body: dict[str, Any] = {
            "model": self._model,
            "store": False,  # by default Google keeps each request, images included, for up to 55 days
            "system_instruction": request.system,
            "input": [{"type": "user_input", "content": [_content(part) for part in request.parts]}],
            "response_format": {"type": "text", "mime_type": "application/json", "schema": request.schema},
            "generation_config": {"thinking_level": self._thinking, "max_output_tokens": request.max_tokens},
            "automatic_continuation": False,  # each continuation would be billed past the cap
        }
        try:
            return self._client.interactions.create(**body)
        except sdk_errors.APITimeoutError:
            raise timed_out(self._timeout) from None
        except (sdk_errors.APIConnectionError, TransportError) as error:
            raise VlmUnavailableError(f"Google cannot be reached: {excerpt(str(error))}") from None
        except sdk_errors.APIStatusError as error:
            response = error.response
            raise http_failure(
                response.status_code, response.headers, response.text, self._key, self._key_setting
            ) from None
        except sdk_errors.APIError as error:
            raise VlmMalformedError(f"the response is not Gemini's: {excerpt(str(error))}") from None
        except GoogleAuthError as error:
            raise VlmAuthError(f"no usable credentials ({excerpt(str(error))}); check {self._key_setting}") from None


def _content(part: str | Photo) -> dict[str, str]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {
        "type": "image",
        "data": base64.b64encode(part.jpeg).decode(),
        "mime_type": "image/jpeg",
        "resolution": "high" if part.detailed else "low",
    }


def _failure(interaction: _Interaction, request: Request) -> VlmError | None:
    """The SDK raises nothing for an interaction that failed or was cut short."""
    errors = [*(interaction.errors or ()), *(step.error for step in interaction.steps or ())]
    cause = "; ".join(f"{error.code}: {error.message}" for error in errors if error)
    if interaction.status == "completed" and not cause:
        return None
    if re.search("too_many_requests|rate_limit|resource_exhausted|quota_exceeded", cause, re.IGNORECASE):
        return http_failure(429, {}, cause, key="", key_setting="")
    if re.search("internal|unavailable|overloaded|api_error", cause, re.IGNORECASE):
        return VlmUnavailableError(f"the server failed ({excerpt(cause)})")
    if not cause and interaction.status in ("incomplete", "requires_continuation", "budget_exceeded"):
        return truncated(request)
    return refused(cause or f"the interaction ended as {interaction.status}")
