"""Connecting a project to the backend, and finding what is wrong with a connection."""

import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import httpx

from insightseg.label_studio.client import LabelStudio, LabelStudioError
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.messages import TITLE, Project, SetupRequest
from insightseg_core.errors import InputError

_START_SECONDS = 20  # `serve` may have been started on the line before

_BLOCKED = (
    "Label Studio refuses backends on loopback and private networks, containers' included. Start it with both "
    "ML_BLOCK_LOCAL_IP=false and SSRF_PROTECTION_ENABLED=false, then connect again"
)
_UNREACHABLE = (
    "Check that `insightseg serve` is running, and that --backend-url is its address as Label Studio sees it. "
    "From a container, localhost is the container: use a network alias of the service or host.docker.internal, "
    "and serve with --host 0.0.0.0"
)
_PASSWORD = "Set INSIGHTSEG_PASSWORD to the backend's password and connect again"
_RECONNECT = "run `insightseg connect`"


@dataclass(frozen=True)
class Credentials:
    password: str = field(repr=False)
    webhook_headers: Mapping[str, str] = field(repr=False)
    """Label Studio sends no password with events."""


def connect(
    studio: LabelStudio, project_id: int, backend_url: str, memory: str | None, credentials: Credentials | None
) -> Project:
    """Add the backend or bring it up to date. With no `memory`, an earlier choice stands."""
    url = backend_url.strip().rstrip("/")
    if not url.lower().startswith(("http://", "https://")):
        raise InputError(f"--backend-url must start with http:// or https://, as in http://localhost:9090; got {url}")
    if not re.fullmatch(r"localhost|.+[.:].+", host := urlsplit(url).hostname or ""):
        raise InputError(
            f'Label Studio sends webhooks only to localhost, an IP address or a host name with a dot, and "{host}" has '
            f"none. Use its address or full name; in Docker, give the service an alias such as {host}.internal"
        )
    project = studio.project(project_id)
    try:
        parse_config(project.label_config)  # Label Studio hides the reason that /setup gives
    except InputError as error:
        raise InputError(f"project {project_id}: {error}") from error
    backends = _backends(studio, project_id)
    existing = _ours(backends, url)
    if other := next((backend for backend in backends if backend is not existing), None):
        raise InputError(
            f'project {project_id} already has the model "{other["title"]}" at {other["url"]}, and Label Studio asks '
            "only one. Delete it under Settings > Model; its predictions stay"
        )
    body = {
        "project": project_id,
        "url": url,
        "title": TITLE,
        "is_interactive": True,
        "auto_update": True,
        "extra_params": json.dumps({"memory": memory}) if memory else existing and existing["extra_params"],
        "auth_method": "BASIC_AUTH" if credentials else "NONE",
        **({"basic_auth_user": "insightseg", "basic_auth_pass": credentials.password} if credentials else {}),
    }
    try:
        _save_backend(studio, existing, body)
        _save_webhook(studio, project_id, url, existing["url"] if existing else url, credentials)
    except LabelStudioError as error:
        raise LabelStudioError(_explain(error, url), error.status) from error
    studio.call("PATCH", f"/api/projects/{project_id}/", json={"model_version": TITLE, "show_collab_predictions": True})
    return project


def is_connected(studio: LabelStudio, project_id: int) -> bool:
    return _ours(_backends(studio, project_id)) is not None


def named_memory(studio: LabelStudio, project_id: int) -> str | None:
    """The memory that `connect` was given, which Label Studio repeats in each /setup."""
    backend = _ours(_backends(studio, project_id))
    return SetupRequest.parse({**backend, "schema": ""}).memory if backend else None


def faults(studio: LabelStudio, project_id: int, credentials: Credentials | None) -> Iterator[str]:
    """What keeps Label Studio from reaching the backend. Listing its backends makes it call /health and /setup."""
    backends = _backends(studio, project_id)
    backend = _ours(backends) or next(iter(backends), None)
    if backend is None:
        yield f"no backend is connected; run `insightseg connect --project {project_id} --backend-url URL`"
        return
    url = backend["url"].rstrip("/")
    if backend["state"] == "DI":
        yield f"Label Studio cannot reach {url}. {_UNREACHABLE}. If the backend's password changed, {_RECONNECT}"
    elif backend["state"] == "ER":
        message = str(backend["error_message"])
        yield f"{url} refused /setup ({message}). {_PASSWORD if '401' in message else 'Its log says why'}"
    if not backend["is_interactive"]:
        yield f"smart tools are off for the backend; {_RECONNECT}"
    if backend["title"] != TITLE:
        yield f'Prediction score stays blank unless the model is named "{TITLE}"; {_RECONNECT}'
    project = studio.call("GET", f"/api/projects/{project_id}/")
    if project["model_version"] != backend["title"] or not project["show_collab_predictions"]:
        yield f"the project does not pre-label tasks with the backend; {_RECONNECT}"
    webhook = _webhook(studio, project_id, url)
    if not webhook or not all(webhook[flag] for flag in ("is_active", "send_payload", "send_for_all_actions")):
        yield f"no webhook sends every event to {url}/webhook, so corrections arrive late; {_RECONNECT}"
    elif credentials and not credentials.webhook_headers.items() <= (webhook["headers"] or {}).items():
        yield f"the webhook's secret does not match INSIGHTSEG_PASSWORD; {_RECONNECT}"


def _backends(studio: LabelStudio, project_id: int) -> list[dict[str, Any]]:
    return list(studio.call("GET", "/api/ml/", params={"project": project_id}))


def _ours(backends: list[dict[str, Any]], url: str | None = None) -> dict[str, Any] | None:
    return next(
        (backend for backend in backends if backend["title"] == TITLE or backend["url"].rstrip("/") == url), None
    )


def _webhook(studio: LabelStudio, project_id: int, url: str) -> dict[str, Any] | None:
    webhooks = studio.call("GET", "/api/webhooks/", params={"project": project_id})
    wanted = (project_id, f"{url.rstrip('/')}/webhook")
    return next((webhook for webhook in webhooks if (webhook["project"], webhook["url"]) == wanted), None)


def _save_backend(studio: LabelStudio, existing: Mapping[str, Any] | None, body: Mapping[str, Any]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            return _save(studio, "/api/ml/", existing, body)
        except LabelStudioError as error:
            if "Connection refused" not in str(error) or time.monotonic() > deadline:
                raise
        time.sleep(1)


def _save_webhook(studio: LabelStudio, project_id: int, url: str, old_url: str, secret: Credentials | None) -> None:
    existing = _webhook(studio, project_id, url) or _webhook(studio, project_id, old_url)
    headers = {**((existing and existing["headers"]) or {}), **(secret.webhook_headers if secret else {})}
    flags = dict.fromkeys(("is_active", "send_payload", "send_for_all_actions"), True)
    body = {"project": project_id, "url": f"{url}/webhook", "headers": headers, **flags}
    _save(studio, "/api/webhooks/", existing, body)


def _save(studio: LabelStudio, path: str, existing: Mapping[str, Any] | None, body: Mapping[str, Any]) -> None:
    if existing:
        studio.call("PATCH", f"{path}{existing['id']}{'/' if 'webhooks' in path else ''}", json=body)
    else:
        studio.call("POST", path, json=body)


def _explain(error: LabelStudioError, url: str) -> str:
    reason = str(error)
    if error.status == httpx.codes.FORBIDDEN:
        return f"{reason}\n{_BLOCKED}"
    if "authentication parameters" in reason or "401 Client Error" in reason:
        return f"the backend at {url} refused the password. {_PASSWORD}"
    if "health check failed" in reason:
        return f"Label Studio cannot reach {url} ({reason.rpartition('Additional info: ')[2]}).\n{_UNREACHABLE}"
    return reason
