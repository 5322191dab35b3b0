"""Authenticated requests to one Label Studio. The token goes nowhere else: redirects are never followed here."""

import html
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from insightseg_core.errors import InputError, InsightSegError

_ACCESS_SECONDS = 240  # an access token lasts 300


class LabelStudioError(InsightSegError):
    """Label Studio could not be reached or refused a request. It may work later."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class NotFoundError(InputError):
    """Label Studio has no such project, task or view."""


class Session:
    """Thread-safe. Takes a personal access token or a legacy token."""

    def __init__(self, url: str, token: str) -> None:
        self.url = url.rstrip("/")
        self._token = token.strip()
        if not re.fullmatch(r"[\w.=-]+", self._token, re.ASCII):
            raise InputError("LABEL_STUDIO_API_KEY is not a token; copy it again from Account & Settings")
        self._access, self._expiry = "", 0.0
        self._lock = threading.Lock()
        try:
            self._http = httpx.Client(
                base_url=self.url,
                timeout=httpx.Timeout(120, connect=10),
                verify=httpx.create_ssl_context(),
                trust_env=False,
            )
        except httpx.InvalidURL as error:
            raise InputError(f"LABEL_STUDIO_URL is not an address: {error}") from error

    @property
    def personal(self) -> bool:
        """A personal access token is a JWT, which must be exchanged for a short-lived one."""
        return self._token.count(".") == 2

    def call(self, method: str, path: str, **options: Any) -> Any:
        """The JSON reply to a request."""
        with self.stream(method, path, **options) as response:
            return self._json(response)

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Any reply but a refusal of the token, with its body unread. `path` starts with a slash."""
        try:
            for renew in (False, True):
                headers = {"Authorization": self._authorization(renew)}
                with self._http.stream(method, self.url + path, headers=headers, **options) as response:
                    if response.status_code != httpx.codes.UNAUTHORIZED:
                        yield response
                        return
                    if renew or not self.personal:
                        raise self._refused()
        except httpx.HTTPError as error:
            raise LabelStudioError(
                f"cannot reach Label Studio at {self.url} ({error}); check LABEL_STUDIO_URL. "
                "Inside a container, localhost is the container itself"
            ) from error

    def close(self) -> None:
        self._http.close()

    def _authorization(self, renew: bool) -> str:
        if not self.personal:
            return f"Token {self._token}"
        with self._lock:
            if renew or time.monotonic() >= self._expiry:
                response = self._http.post("/api/token/refresh/", json={"refresh": self._token})
                if response.status_code in (httpx.codes.BAD_REQUEST, httpx.codes.UNAUTHORIZED):
                    raise self._refused()
                self._access, self._expiry = self._json(response)["access"], time.monotonic() + _ACCESS_SECONDS
            return f"Bearer {self._access}"

    def _refused(self) -> LabelStudioError:
        cause = "has expired or was revoked" if self.personal else "is wrong, or legacy tokens are turned off there"
        return LabelStudioError(
            f"Label Studio at {self.url} refused LABEL_STUDIO_API_KEY: it {cause}. "
            "Create a personal access token under Account & Settings",
            httpx.codes.UNAUTHORIZED,
        )

    def _json(self, response: httpx.Response) -> Any:
        response.read()
        status, request = response.status_code, f"{response.request.method} {response.url.path}"
        if status == httpx.codes.NO_CONTENT:
            return None
        try:
            body = response.json()
        except ValueError:
            moved = f", pointing to {response.headers['location']}" if response.has_redirect_location else ""
            advice = "" if response.is_server_error else "; check LABEL_STUDIO_URL"
            raise LabelStudioError(f"{self.url} answered {request} with HTTP {status}{moved}{advice}", status) from None
        if status == httpx.codes.NOT_FOUND:
            raise NotFoundError(f"Label Studio at {self.url} has nothing at {response.url.path}")
        if not response.is_success:
            raise LabelStudioError(f"Label Studio answered {request} with HTTP {status}: {_reason(body)}", status)
        return body


def _reason(body: Any) -> str:
    if isinstance(body, dict):
        return _reason(body.get("validation_errors") or body.get("detail") or list(body.values()))
    if isinstance(body, list):
        return " ".join(map(_reason, body))
    return " ".join(html.unescape(re.sub(r"</?a\b[^>]*>", "", str(body))).split())[:800]
