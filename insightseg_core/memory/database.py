"""The connection to SQLite or PostgreSQL: transactions, migrations and errors."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from insightseg_core.errors import InputError, StoreError

FILE_NAME = "insightseg.db"

_MIGRATIONS = Path(__file__).parent / "migrations"
_MIGRATION_LOCK = 0x1_5E6  # any number that all processes agree on
_ALEMBIC = threading.Lock()  # Alembic keeps the running migration in module globals
_URL_HELP = "the database URL must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"


class Database:
    """Opens a database and brings it to the present format. Share one among threads."""

    def __init__(self, url: str | URL) -> None:
        self.engine = _create_engine(url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self.name = self.engine.url.set(query={}).render_as_string(hide_password=True)
        try:
            self.upgrade(_MIGRATIONS, "memory_format")
            if self.is_sqlite:
                with self._alone():
                    self._pragma("journal_mode = WAL")  # only now, so that a newer file stays untouched
        except BaseException:
            self.close()
            raise

    @classmethod
    def in_folder(cls, home: Path) -> Database:
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot use {home} as the data folder: {error.strerror}") from error
        return cls(URL.create("sqlite", database=str(home / FILE_NAME)))

    def read(self) -> AbstractContextManager[Connection]:
        """A view of the database at one moment."""
        return self._transaction({} if self.is_sqlite else {"isolation_level": "REPEATABLE READ"})

    def write(self) -> AbstractContextManager[Connection]:
        """One transaction, which on SQLite is also the only writer."""
        return self._transaction({"writing": True})

    def insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def upgrade(self, migrations: Path, version_table: str) -> None:
        """Run the Alembic revisions in `migrations/versions` that the database lacks, all or none."""
        config = Config(attributes={"version_table": version_table})
        config.set_main_option("path_separator", "newline")
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        config.set_main_option("version_locations", str(migrations / "versions").replace("%", "%%"))
        with _ALEMBIC:
            known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
            with self.read() as connection:
                found = MigrationContext.configure(connection, opts=config.attributes.copy()).get_current_revision()
            if found == known[0]:
                return
            if found is not None and found not in known:
                raise StoreError(
                    f"{self.name} was written by a newer InsightSeg ({version_table} {found}; this one reads up to "
                    f"{known[0]}). It is untouched: upgrade InsightSeg to open it"
                )
            with self._alone(), self.write() as connection:
                if not self.is_sqlite:
                    connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                config.attributes["connection"] = connection
                command.upgrade(config, "head")

    def scrub(self) -> None:
        """Empty SQLite's log, which still holds rows that were just deleted."""
        if self.is_sqlite:
            self._pragma("wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()

    def _alone(self) -> AbstractContextManager[object]:
        """SQLite's switch to WAL does not queue: it fails at once if another process is migrating or switching."""
        try:
            return FileLock(f"{self.engine.url.database}.lock").acquire() if self.is_sqlite else nullcontext()
        except OSError as error:
            raise StoreError(f"cannot write beside the database {self.name}: {error.strerror}") from error

    def _pragma(self, pragma: str) -> None:
        with self._errors(), closing(self.engine.raw_connection()) as outside_transaction:
            outside_transaction.cursor().execute(f"PRAGMA {pragma}").fetchall()

    @contextmanager
    def _transaction(self, options: dict[str, Any]) -> Iterator[Connection]:
        with self._errors(), self.engine.connect() as connection, connection.execution_options(**options).begin():
            yield connection

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, PoolTimeout, sqlite3.Error) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split("\nDETAIL")[0].split())  # DETAIL quotes rows
            if "malformed" in cause or "not a database" in cause:
                cause += "; move the file aside, with any -wal and -shm beside it, and restore a backup"
            raise StoreError(f"the database {self.name} failed: {cause}") from error


def _create_engine(given: str | URL) -> Engine:
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        raise InputError(_URL_HELP) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "5", **url.query})
        try:
            return create_engine(url, hide_parameters=True, pool_pre_ping=True, max_overflow=15)
        except ImportError as error:
            raise StoreError("PostgreSQL needs its driver: run `pip install '.[postgres]'` in the checkout") from error
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InputError(_URL_HELP)
    url = url.set(database=str(Path(str(url.database)).expanduser()))
    engine = create_engine(url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": 60})
    event.listen(engine, "connect", _prepare_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # the driver's own BEGIN leaves out reads and DDL
    connection.execute("PRAGMA synchronous = FULL")  # what was acknowledged survives a power cut
    connection.execute("PRAGMA secure_delete = ON")  # what was purged leaves the file


def _begin_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writing") else "BEGIN")
