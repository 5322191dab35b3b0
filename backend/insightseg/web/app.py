"""The routes."""

import json
import logging
from collections.abc import Callable
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import ClientDisconnect

from insightseg.jobs.failures import describe, log_failure
from insightseg.label_studio.messages import HEALTHY
from insightseg.service.service import Service
from insightseg.web.auth import webhook_secret
from insightseg.web.guard import Guard
from insightseg.web.metrics import Metrics
from insightseg.web.pages.audit import build_audit_router
from insightseg.web.pages.routes import build_router
from insightseg_core.errors import InputError, InsightSegError

log = logging.getLogger(__name__)


def build_app(service: Service) -> FastAPI:
    """The caller starts and closes `service`."""
    context = service.context
    password = context.settings.password.get_secret_value() if context.settings.password else None
    if password:
        webhook_secret(password)  # slow the first time, which should not be during an event
    metrics = Metrics(context)
    app = FastAPI(title="InsightSeg", openapi_url=None)
    app.add_middleware(Guard, password=password, max_request_bytes=context.settings.max_request_mb << 20)
    app.add_middleware(metrics.timing)
    app.include_router(build_router(context))
    app.include_router(build_audit_router(context.database, context.batch_images))

    @app.get("/")
    async def home() -> Response:
        return RedirectResponse("/memories")

    @app.get("/health")
    async def health() -> Response:
        return JSONResponse(HEALTHY)

    @app.get("/metrics")
    def figures() -> Response:
        return Response(metrics.render(), media_type=CONTENT_TYPE_LATEST)

    _add_call(app, "/setup", service.setup, threads=8)
    _add_call(app, "/webhook", service.webhook, threads=8)
    _add_call(app, "/predict", service.predict, threads=64)
    return app


def _add_call(app: FastAPI, path: str, call: Callable[[Any], object], threads: int) -> None:
    """Each call has threads of its own, so that waiting predictions never hold up a quick one."""
    limiter = CapacityLimiter(threads)

    def answer(body: bytes) -> Response:
        try:
            return JSONResponse(call(_parse(body)) or {"status": "ok"})
        except Exception as error:
            log_failure(log, path, error)
            if not isinstance(error, InsightSegError):
                return JSONResponse({"detail": "an unexpected error; see the server's log"}, 500)
            # Label Studio shows the `error` of a failed /setup.
            reason = describe(error).encode(errors="replace").decode()
            return JSONResponse({"detail": reason, "error": reason}, 422 if isinstance(error, InputError) else 503)

    @app.post(path)
    async def route(request: Request) -> Response:
        try:
            body = await request.body()
        except ClientDisconnect:
            return Response(status_code=400)
        return await to_thread.run_sync(answer, body, limiter=limiter)


def _parse(body: bytes) -> dict[str, Any]:
    try:
        # The hook is Python code, during which other threads get a turn; the C parser alone would give them none.
        parsed = json.loads(body, object_hook=lambda fields: fields)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError("the request's body is not a JSON object")
    return parsed
