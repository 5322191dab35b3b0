"""A throwaway PostgreSQL. Import both `postgres_server` and `postgres_url` where a test uses either."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

from tests.support.needs import program


class Postgres:
    """A server on a loopback port. `stop` and `start` keep its data."""

    def __init__(self):
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._initdb, self._pg_ctl = program("initdb", *folders), program("pg_ctl", *folders)
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self._folder = Path(tempfile.mkdtemp(prefix="insightseg-postgres-"))
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._run(self._initdb, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync=off"
        self._run(self._pg_ctl, "-w", "-l", "log", "-o", options, "start")

    def stop(self):
        if (self._folder / "data/postmaster.pid").exists():
            self._run(self._pg_ctl, "-w", "-m", "fast", "stop")

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        """The URL of an empty database."""
        server, name = f"postgresql://postgres@127.0.0.1:{self.port}", f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, binary, *arguments):
        command = [binary, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def postgres_server():
    server = Postgres()
    try:
        server.start()
        yield server
    finally:
        server.remove()


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()
