"""Servers that run as child processes."""

import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import httpx

from insightseg_core.errors import InputError, InsightSegError

LOOPBACK = "127.0.0.1"
_START_SECONDS = 900  # Label Studio's first start builds its database
_STOP_SECONDS = 30
# Its input ends when this process does, even by SIGKILL.
_WATCHDOG = "import os, signal, sys; sys.stdin.read(); os.kill(int(sys.argv[1]), signal.SIGTERM)"


def choose_port(wanted: int | None = None, usual: int = 0) -> int:
    """`wanted` or an error; with none, `usual` if it is free and otherwise any that is."""
    try:
        with socket.create_server((LOOPBACK, wanted or usual)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        if wanted or not usual:
            raise InputError(f"port {wanted} cannot be used: {error.strerror}") from error
        return choose_port()


class Child:
    """A server that starts at once and stops when its `with` block ends, or this process does."""

    def __init__(self, name: str, command: Sequence[str], env: Mapping[str, str], log: Path, port: int = 0) -> None:
        self.name, self.log, self.url = name, log, f"http://{LOOPBACK}:{port}"
        with log.open("wb") as output:
            # In a session of its own it does not get the terminal's Ctrl-C, so children stop in order.
            self._process = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        watch = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(self._process.pid)]
        self._watchdog = subprocess.Popen(
            watch, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
        )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(trust_env=False, timeout=30) as http:
            while time.monotonic() < deadline:
                self.check()
                try:
                    http.get(f"{self.url}/health")
                except httpx.TransportError:
                    time.sleep(0.3)
                else:
                    return
        raise InsightSegError(f"{self.name} did not answer within {_START_SECONDS} seconds; see {self.log}")

    def check(self) -> None:
        if (status := self._process.poll()) is not None:
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
            raise InsightSegError(f"{self.name} stopped with status {status}. The end of {self.log}:\n{tail}")

    def stop(self) -> None:
        with self._watchdog:
            self._watchdog.kill()
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            self._process.kill()
            self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
