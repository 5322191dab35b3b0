"""The same service behind label-studio-ml's Flask server."""

import atexit
import tempfile
from functools import cache
from typing import Any

from flask import jsonify, request
from label_studio_ml.api import init_app
from label_studio_ml.model import LabelStudioMLBase
from starlette.datastructures import Headers

from insightseg.label_studio.messages import HEALTHY
from insightseg.service.service import Service
from insightseg.service.settings import ServiceSettings
from insightseg.web.guard import refusal_for
from insightseg.web.logs import start_logging
from insightseg_core.errors import InputError, InsightSegError


@cache
def _service() -> Service:
    service = Service.open()
    atexit.register(service.close)
    service.start()
    return service


class InsightSegModel(LabelStudioMLBase):  # type: ignore[misc]
    """Holds nothing, because the library builds a new model for every /setup and shares it among projects.

    For the same reason each method reads the project from the request.
    """

    def predict(self, tasks: list[dict[str, Any]], **_: Any) -> Any:
        return _service().predict({**request.get_json(), "tasks": tasks})["results"]

    def fit(self, *_: Any, **__: Any) -> dict[str, Any]:
        """Store the event; a job learns from it."""
        _service().webhook(request.get_json())
        return {}


def build_app() -> Any:
    start_logging()
    settings, scratch = ServiceSettings.load(), tempfile.TemporaryDirectory()
    atexit.register(scratch.cleanup)
    password = settings.password.get_secret_value() if settings.password else None
    app = init_app(InsightSegModel, model_dir=scratch.name)
    app.config["MAX_CONTENT_LENGTH"] = settings.max_request_mb << 20
    load_model = app.view_functions["_setup"]

    def guard() -> Any:
        refusal = refusal_for(request.method, request.path, Headers(dict(request.headers)), password)
        if refusal:
            return bytes(refusal.body), refusal.status_code, dict(refusal.headers)
        if request.path not in ("/health", "/setup", "/predict", "/webhook"):
            return jsonify(detail="not found"), 404  # the library's /train writes files where a request says
        return None

    def setup() -> Any:
        """The library would answer with a version that never changes."""
        reply = _service().setup(request.get_json())
        load_model()
        return jsonify(reply)

    def webhook() -> Any:
        """The library would fork a process that has loaded models, write the project's token to disk, drop deletes."""
        return jsonify(InsightSegModel().fit())

    def failed(error: InsightSegError) -> Any:
        return jsonify(detail=str(error)), 400 if isinstance(error, InputError) else 503

    app.before_request_funcs.setdefault(None, []).insert(0, guard)
    app.view_functions.update(_setup=setup, webhook=webhook, health=lambda: jsonify(HEALTHY))
    app.register_error_handler(InsightSegError, failed)
    _service()
    return app
