"""A throwaway Redis server."""

import socket
import subprocess
import time

import pytest
from redis import ConnectionError, Redis

from tests.support.needs import program


class RedisServer:
    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{port}/0"
        self._command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        self._folder = folder
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=subprocess.DEVNULL)
        while True:
            assert self._process.poll() is None, "redis-server did not start"
            try:
                with Redis.from_url(self.url) as client:
                    client.ping()
                return
            except ConnectionError:
                time.sleep(0.05)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        """Kill it and start it again, empty."""
        self.stop()
        self.start()

    def flush(self):
        with Redis.from_url(self.url) as client:
            client.flushall()


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path)
    yield server
    server.stop()
