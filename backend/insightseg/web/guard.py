"""Decides whether a request may reach the application at all."""

import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from insightseg.web.auth import SECRET_HEADER, has_password, has_secret
from insightseg.web.pages.rendering import render

_SMALL_REQUEST = 4 << 20
_LARGE_PATHS = ("/predict", "/webhook")
# No web site can own these names. The second is how a container reaches its host's loopback under Docker Desktop.
_LOCAL_NAMES = ("localhost", "host.docker.internal")
_SIGN_IN = "the password is missing or wrong. It is the server's INSIGHTSEG_PASSWORD, and any user name will do"
_SEND_PASSWORD = "give INSIGHTSEG_PASSWORD as basic auth; `insightseg connect` sets Label Studio up"
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, password: str | None, max_request_bytes: int) -> None:
        self._app = app
        self._password = password
        self._max_request_bytes = max_request_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path, headers = scope["path"], Headers(scope=scope)
        limit = self._max_request_bytes if path in _LARGE_PATHS else _SMALL_REQUEST
        too_large = f"the request is larger than {limit >> 20} MiB" + (
            "; select fewer tasks, use `insightseg prelabel`, or raise INSIGHTSEG_MAX_REQUEST_MB"
            if path in _LARGE_PATHS
            else ""
        )
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = refusal_for(scope["method"], path, headers, self._password)
        if refusal is None and int(headers.get("content-length", 0)) > limit:
            refusal = _refuse(headers, 413, too_large)
        await (refusal or self._app)(scope, receive_within_limit, send_with_headers)


def refusal_for(method: str, path: str, headers: Headers, password: str | None) -> Response | None:
    """None if the caller may come in."""
    return _refuse_stranger(path, headers, password) or _refuse_other_site(method, headers)


def _refuse_stranger(path: str, headers: Headers, password: str | None) -> Response | None:
    if password is None:
        # A page whose own name has been pointed at 127.0.0.1 counts as same-origin; only Host gives it away.
        name = _host_name(headers.get("host", ""))
        if name in _LOCAL_NAMES or is_loopback(name):
            return None
        return _refuse(headers, 403, "without INSIGHTSEG_PASSWORD this server answers only to localhost")
    if (
        has_password(headers.get("authorization", ""), password)
        or (path == "/webhook" and has_secret(headers.get(SECRET_HEADER, ""), password))
        or (path == "/health" and "authorization" not in headers)
    ):
        return None
    refusal = _refuse(headers, 401, _SIGN_IN if _wants_page(headers) else _SEND_PASSWORD)
    refusal.headers["WWW-Authenticate"] = 'Basic realm="InsightSeg", charset="UTF-8"'
    return refusal


def _refuse_other_site(method: str, headers: Headers) -> Response | None:
    """A browser adds the password by itself, so this holds with one too. Following a link here is allowed."""
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site is not None:
        allowed = site in ("same-origin", "none") or (method == "GET" and headers.get("sec-fetch-dest") == "document")
    else:
        allowed = origin is None or origin.partition("://")[2].lower() == headers.get("host", "").lower()
    return None if allowed else _refuse(headers, 403, "requests from pages of other sites are refused")


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _wants_page(headers: Headers) -> bool:
    return "text/html" in headers.get("accept", "")


def _refuse(headers: Headers, status: int, reason: str) -> Response:
    if _wants_page(headers):
        return HTMLResponse(render("refused.html", reason=reason, sign_in=status == 401), status)
    return JSONResponse({"detail": reason}, status)
