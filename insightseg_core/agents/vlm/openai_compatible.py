"""Any server with OpenAI's chat completions: vLLM, Ollama, llama.cpp, or a hosted one."""

from __future__ import annotations

import base64
from typing import Any

import openai
from pydantic import BaseModel, Field, ValidationError

from insightseg_core.agents.vlm.errors import VlmMalformedError, VlmUnavailableError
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


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Counts(BaseModel):
    prompt_tokens: int = Field(ge=0)
    completion_tokens: int = Field(ge=0)


class _Completion(BaseModel):
    """The fields that we read. The SDK's own type is built from a response without any check."""

    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    usage: _Counts | None = None


class OpenAiCompatible:
    def __init__(self, model: str, *, base_url: str, key: str = "", timeout: float = 90) -> None:
        self.name = f"openai:{model}"
        self._model, self._key, self._timeout = model, key, timeout
        self._client = openai.OpenAI(
            base_url=base_url,
            api_key=key or "none",  # the SDK insists on one; a server of one's own may not
            timeout=timeout,
            max_retries=0,
            # A redirect would send the image to a host that the user did not name.
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def complete(self, request: Request) -> Reply:
        body = self._send(request)
        try:
            completion = _Completion.model_validate_json(body)
        except ValidationError:
            raise VlmMalformedError(f"the response is not a chat completion: {excerpt(body)}") from None
        choice, usage = completion.choices[0], completion.usage
        failure = None
        if choice.message.refusal or choice.finish_reason == "content_filter":
            failure = refused(choice.message.refusal or "the server's content filter stopped it")
        elif choice.finish_reason == "length":
            failure = truncated(request)
        tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else None
        return Reply(choice.message.content or "", completion.model or self._model, tokens, failure)

    def _send(self, request: Request) -> str:
        url = self._client.base_url
        body: dict[str, Any] = {
            "model": self._model,
            "messages": [
                {"role": "system", "content": request.system},
                {"role": "user", "content": [_content(part) for part in request.parts]},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": request.schema},
            },
        }
        if url.host.endswith((".openai.com", ".openai.azure.com")):  # its reasoning models reject the older fields
            body |= {"max_completion_tokens": request.max_tokens, "store": False}
        else:
            body |= {"max_tokens": request.max_tokens, "temperature": 0}
        try:
            return self._client.chat.completions.with_raw_response.create(**body).text
        except openai.APITimeoutError:
            raise timed_out(self._timeout) from None
        except openai.APIConnectionError:
            address = url.netloc.decode()
            raise VlmUnavailableError(f"{address} cannot be reached; check the server and OPENAI_BASE_URL") from None
        except openai.APIStatusError as error:
            response = error.response
            raise http_failure(
                response.status_code, response.headers, response.text, self._key, "OPENAI_API_KEY"
            ) from None


def _content(part: str | Photo) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    url = f"data:image/jpeg;base64,{base64.b64encode(part.jpeg).decode()}"
    return {"type": "image_url", "image_url": {"url": url, "detail": "high" if part.detailed else "low"}}
