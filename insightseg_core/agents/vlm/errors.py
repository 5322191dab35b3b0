"""Every way in which a VLM call fails. None of them is ever read as "no objects"."""

from typing import ClassVar

from insightseg_core.errors import InsightSegError


class VlmError(InsightSegError):
    retryable: ClassVar[bool] = False
    """The same call may succeed later with nothing changed."""
    stops_batch: ClassVar[bool] = False
    """The next image would fail in the same way."""


class VlmSetupError(VlmError):
    """The server has no such model or endpoint, or rejects what every request holds."""

    stops_batch = True


class VlmAuthError(VlmError):
    """The key or the credentials are missing, wrong or not allowed to use the model."""

    stops_batch = True


class VlmQuotaError(VlmError):
    """The provider's quota or credit is spent."""

    retryable = stops_batch = True


class VlmBudgetError(VlmError):
    """The call would pass our own spending cap, and was not made."""

    retryable = stops_batch = True


class VlmUnavailableError(VlmError):
    """The server is down, overloaded or limiting the rate."""

    retryable = stops_batch = True

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait
        """The seconds for which the server asked to be left alone, if it said."""


class VlmTimeoutError(VlmError):
    retryable = True


class VlmMalformedError(VlmError):
    """The reply is empty, is not JSON, or does not fit the schema."""

    retryable = True


class VlmTruncatedError(VlmError):
    """The reply ran into the limit on output tokens."""


class VlmRefusalError(VlmError):
    """The model or a safety filter declined to answer."""


class VlmRequestError(VlmError):
    """The server rejected this request, as too large for its context for example."""
