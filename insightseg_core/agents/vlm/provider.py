"""What the providers have in common: one request, one reply, and the meaning of an HTTP failure."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Protocol

from insightseg_core.agents.vlm.errors import (
    VlmAuthError,
    VlmError,
    VlmQuotaError,
    VlmRefusalError,
    VlmRequestError,
    VlmSetupError,
    VlmTimeoutError,
    VlmTruncatedError,
    VlmUnavailableError,
)

# Gemini's Interactions API gives every 429 one code, so only the message tells a spent quota from a busy minute.
_SPENT = re.compile(
    r"quota_exceeded|insufficient_quota|per ?day|credits are depleted|spend(ing)? cap|enough quota|limit: 0\b", re.I
)
# What a 400 says when the fault lies in the settings, the schema, the model or the account, and not in one image.
_EVERY_REQUEST = re.compile(
    r"thinking.?(level|budget|config)|schema|response_format|un(known|supported) (name|field|parameter|value)"
    r"|failed_precondition|does not support|(location|input) is not supported|not a multimodal",
    re.IGNORECASE,
)
_SECONDS = {"ms": 0.001, "milli": 0.001, "h": 3600, "m": 60, "s": 1}
_DURATION = rf"(\d+(?:\.\d+)?) ?({'|'.join(_SECONDS)})"


@dataclass(frozen=True)
class Photo:
    jpeg: bytes
    detailed: bool = True
    """False where a glance is enough, which costs a quarter of the tokens."""
    example: bool = False
    """Only illustrates the text: another example does not make it another question."""


@dataclass(frozen=True)
class Request:
    system: str
    """Our instructions. Never holds a user's text."""
    parts: tuple[str | Photo, ...]
    schema: Mapping[str, Any]
    max_tokens: int


@dataclass(frozen=True)
class Reply:
    text: str
    model: str
    """As the server named it, which differs from the one asked for when an id is rerouted."""
    tokens: tuple[int, int] | None
    """Input and output, thinking included. None if the server did not count."""
    failure: VlmError | None = None
    """Why the text is unusable. Carried, not raised, because such a reply is billed all the same."""


class Provider(Protocol):
    @property
    def name(self) -> str:
        """The provider, its model and any setting of its own that changes replies."""

    def complete(self, request: Request) -> Reply:
        """Make one attempt. Raises a `VlmError` if no reply came."""


def truncated(request: Request) -> VlmError:
    return VlmTruncatedError(
        f"the reply was cut off at the limit of {request.max_tokens} tokens or at the end of the model's context; "
        "raise INSIGHTSEG_VLM_MAX_TOKENS or the server's context size, or use a model that thinks less"
    )


def refused(cause: str) -> VlmError:
    return VlmRefusalError(f"the model refused to answer: {excerpt(cause)}")


def rejects_all(cause: str) -> VlmError:
    return VlmSetupError(f"the server would reject every image ({cause}); check the model, its server and its settings")


def timed_out(seconds: float) -> VlmError:
    return VlmTimeoutError(f"no reply within {seconds:g} seconds; raise INSIGHTSEG_VLM_TIMEOUT for a slow server")


def excerpt(text: str) -> str:
    """A server's words, on one short line."""
    line = " ".join(text.split())
    return line if len(line) <= 300 else f"{line[:300]}\N{HORIZONTAL ELLIPSIS}"


def http_failure(status: int, headers: Mapping[str, str], body: str, key: str, key_setting: str) -> VlmError:
    """Classify an error response. Servers may echo `key`, so it is taken out of the message."""
    body = body.replace(key, "***") if key else body
    said = f"HTTP {status}: {excerpt(_message(body))}"
    if status in (401, 403) or re.search("API_KEY_INVALID|API key (not valid|expired)", body):
        return VlmAuthError(f"the key or credentials were refused ({said}); check {key_setting}")
    if status == 402 or (status == 429 and _SPENT.search(body)):
        return VlmQuotaError(f"the provider's quota or credit is spent ({said}); wait for it to renew, or raise it")
    if status == 429:
        return VlmUnavailableError(f"the rate limit was reached ({said})", _asked_wait(headers, body))
    if status == 408 or status >= 500:
        return VlmUnavailableError(f"the server failed ({said})", _asked_wait(headers, body))
    if status < 400:
        return VlmSetupError(f"the server redirected the request (HTTP {status}); give the address that it points to")
    if status in (404, 405):
        return VlmSetupError(f"no such model or endpoint ({said}); check INSIGHTSEG_VLM and the server's address")
    if re.search("content_filter|content_policy|content_blocked|prohibited_content", body, re.IGNORECASE):
        return refused(said)
    if _EVERY_REQUEST.search(body):
        return rejects_all(said)
    return VlmRequestError(f"the server rejected the request ({said})")


def _message(body: str) -> str:
    try:
        parsed = json.loads(body)
        return str((parsed[0] if isinstance(parsed, list) else parsed)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        return body


def _asked_wait(headers: Mapping[str, str], body: str) -> float | None:
    """Seconds from Retry-After, as a number or a date, from Google's RetryInfo, or from "retry in 1m4.5s"."""
    header = headers.get("retry-after", "")
    if date := parsedate_tz(header):
        return max(0.0, math.ceil(mktime_tz(date) - time.time()))
    if re.fullmatch(r"\d+(\.\d+)?", header):
        return float(header)
    said = re.search(rf'(?:"retrydelay"\s*:\s*"|(?:retry|try again) (?:in|after) )((?:{_DURATION})+)', body.lower())
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, said[1])) if said else None
