"""Backups. Whatever the database, a backup is one SQLite file that holds every table as it was at one moment."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import URL, delete, func, insert, select

from insightseg.jobs import schema as job_schema
from insightseg.service import schema as service_schema
from insightseg.service.schema import migrate
from insightseg_core.data.atomic import drafting
from insightseg_core.errors import InputError, StoreError
from insightseg_core.memory import schema as memory_schema
from insightseg_core.memory.database import Database

_TABLES = [table for part in (memory_schema, service_schema, job_schema) for table in part.metadata.sorted_tables]
_ROWS_AT_ONCE = 50  # one may hold an image


def back_up(database: Database, path: Path) -> int:
    """Safe beside running servers. `path` appears only when whole. Gives the number of episodes."""
    try:
        with drafting(path) as draft:
            draft.touch(mode=0o600)
            with _open(draft) as copy:
                episodes = _copy(database, copy)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    return episodes


def restore(path: Path, database: Database, scratch: Path) -> int:
    """Replace all that the database holds, or nothing. An older backup is migrated, as a copy in `scratch`."""
    if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
        raise InputError(f"{path} is a live database, part of which is in {log.name}; run `insightseg backup` on it")
    try:
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(dir=scratch, prefix=".restore-") as folder:
            draft = Path(shutil.copyfile(path, Path(folder, "backup.db")))
            _check(draft)
            with _open(draft) as backup:
                return _copy(backup, database)
    except OSError as error:
        raise InputError(f"cannot restore {path}: {error.strerror}") from error
    except sqlite3.Error as error:
        raise InputError(f"{path} is not a whole backup of InsightSeg ({error}); nothing was changed") from error
    except StoreError as error:
        raise StoreError(f"cannot restore {path}, and nothing was changed: {error}") from error


def count_episodes(database: Database) -> int:
    with database.read() as connection:
        return connection.scalar(select(func.count()).select_from(memory_schema.episodes)) or 0


def _open(path: Path) -> closing[Database]:
    return closing(Database(URL.create("sqlite", database=str(path))))


def _check(path: Path) -> None:
    """Opening an empty file, or another program's, would give it empty tables, and those would be restored."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("SELECT * FROM memory_format")
        if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)


def _copy(source: Database, target: Database) -> int:
    with migrate(source).read() as reading, migrate(target).write() as writing:
        for table in _TABLES:
            writing.execute(delete(table))
            for rows in reading.execute(select(table).execution_options(yield_per=_ROWS_AT_ONCE)).partitions():
                writing.execute(insert(table), [row._asdict() for row in rows])
            if not target.is_sqlite and (counter := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, counter.name)
                writing.execute(select(func.setval(sequence, func.coalesce(func.max(counter), 0) + 1, False)))
    return count_episodes(target)
