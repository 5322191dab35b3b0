"""The processes: the server and the RQ job runner."""

import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable

import uvicorn

from insightseg.service.service import Service
from insightseg.service.settings import ServiceSettings
from insightseg.settings import Settings
from insightseg.web.app import build_app
from insightseg.web.guard import is_loopback
from insightseg.web.logs import start_logging
from insightseg_core.errors import InputError

log = logging.getLogger(__name__)


def run_server(settings: Settings, host: str, port: int) -> None:
    if not is_loopback(host) and not ServiceSettings.load().password:
        raise InputError(f"set INSIGHTSEG_PASSWORD to listen on {host!r}; only loopback is served without one")
    start_logging()
    sys.setswitchinterval(0.001)  # a quick answer takes the GIL back from busy threads dozens of times
    service = Service.open(settings)
    try:
        listener = _listen(host, port)
        # Label Studio keeps connections open; closing one just as it is reused would lose an event.
        config = uvicorn.Config(build_app(service), log_config=None, access_log=False, ws="none", timeout_keep_alive=75)
        server = _Server(config, service.stop)
        _on_stop_signal(lambda: None)  # uvicorn raises the signal again once it has stopped
        service.start()
        log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        server.run([listener])
    finally:
        service.close()
    log.info("stopped")


def run_job_runner(settings: Settings) -> None:
    if not ServiceSettings.load().redis_url:
        raise InputError("set REDIS_URL, here and for the server; without Redis the server runs its jobs itself")
    start_logging()
    service = Service.open(settings)
    stopping = threading.Event()
    _on_stop_signal(stopping.set)
    try:
        log.info("waiting for jobs")
        service.work(stopping)
    finally:
        service.close()
    log.info("stopped")


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_stop: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_stop = on_stop

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()  # a long /predict then answers at once, and queues its rest
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port} ({error.strerror}); change --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply on a kept connection waits 40 ms
    return listener


def _on_stop_signal(stop: Callable[[], None]) -> None:
    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once
        stop()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
