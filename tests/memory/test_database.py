import gzip
import json
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import event, text

from insightseg.jobs import schema as jobs
from insightseg.service import schema as service
from insightseg_core.data.policy import Policy
from insightseg_core.errors import InputError, StoreError
from insightseg_core.memory import schema
from insightseg_core.memory.database import FILE_NAME, Database
from insightseg_core.memory.memory import Memory
from tests.memory.freeze import FORMATS, contents, format_of
from tests.memory.making import POSTERS, deleted, make, picture, teach, view
from tests.support.fakes import RED, fake_engine
from tests.support.fakes import picture as scene


def differences(database):
    """Between the database's tables and those that the code expects."""
    own = {"include_name": lambda name, *_: name not in ("memory_format", "service_version")}
    with service.migrate(database).read() as connection:
        context = MigrationContext.configure(connection, opts=own)
        return compare_metadata(context, [schema.metadata, service.metadata, jobs.metadata])


def test_migrations_make_the_tables_that_the_code_expects(stored):
    assert differences(stored.database) == []


def test_the_present_format_has_a_fixture(database):
    assert (FORMATS / f"{format_of(database)}.db.gz").exists(), "run python -m tests.memory.freeze"


@pytest.mark.parametrize("fixture", sorted(FORMATS.glob("*.db.gz")), ids=lambda path: path.name)
def test_a_database_of_each_format_opens_whole(fixture, tmp_path):
    (tmp_path / FILE_NAME).write_bytes(gzip.decompress(fixture.read_bytes()))
    expected = json.loads(fixture.with_suffix("").with_suffix(".json").read_text())
    with closing(Database.in_folder(tmp_path)) as database:
        found = contents(database)
        assert differences(database) == []
        assert expected.pop("rows").items() <= found.pop("rows").items()
        assert found == expected
        memory = Memory(database)
        assert {it.origin.key: it.edits for it in memory.view().records}["relabel"] == 2  # a miss and a false one
        assert not memory.accepts(deleted("retracted", 99).episode.origin)
        assert memory.is_purged(picture("purged").digest)

        engine = fake_engine(tmp_path)
        engine.update(memory)
        prediction = engine.predict(scene((RED, (10, 10, 40, 70))), Policy(("person", "vehicle")), memory)
        assert [each.label for each in (*prediction.regions, *prediction.suppressed)] == ["person"]
        assert memory.outdated(engine.perception.encoder) == []
        assert contents(database)["episodes"] == expected["episodes"]
        assert "Never label cyclists." in [each.text for each in memory.snapshot().insights]


def test_a_newer_database_is_refused(stored, url):
    teach(stored, deleted("a", 1))
    with stored.database.write() as connection:
        connection.execute(text("UPDATE memory_format SET version_num = '99'"))
    with pytest.raises(StoreError, match=r"newer InsightSeg.*untouched"):
        Database(url)
    with stored.database.read() as connection:
        assert connection.scalar(text("SELECT version_num FROM memory_format")) == "99"


def test_a_newer_file_keeps_every_byte(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.executescript("CREATE TABLE memory_format (version_num); INSERT INTO memory_format VALUES ('99')")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(StoreError, match="newer"):
        Database.in_folder(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_processes_that_start_at_once_migrate_once(url):
    script = (
        "import sys; from insightseg_core.memory.database import Database; print(flush=True); sys.stdin.read();"
        "Database(sys.argv[1])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    children = [subprocess.Popen([sys.executable, "-c", script, url], **pipes) for _ in range(3)]
    for child in children:
        with child.stdout:
            child.stdout.readline()
    for child in children:
        child.stdin.close()
    assert [child.wait(120) for child in children] == [0, 0, 0]


def test_a_full_disk_is_an_error_and_leaves_the_memory_as_it_was(memory):
    teach(memory, deleted("a", 1))
    before, engine = view(memory), memory.database.engine
    event.listen(engine, "checkout", lambda connection, *_: connection.execute("PRAGMA max_page_count = 1"))
    with pytest.raises(StoreError, match="disk is full"):
        deleted("a", 2, POSTERS, note="long " * 100_000).into(memory)
    assert view(Memory(memory.database)) == before
    assert memory.accepts(make("a", 2).episode.origin)


def test_errors_name_the_database_but_not_its_password(tmp_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}/labels"
        with pytest.raises(StoreError, match=address) as failure:
            Database(f"postgres://ann:hunter2@{address}")
    assert "hunter2" not in str(failure.value)
    (tmp_path / FILE_NAME).write_text("These are notes, not a database. " * 100)
    with pytest.raises(StoreError, match=f"{FILE_NAME} failed: file is not a database"):
        Database.in_folder(tmp_path)


@pytest.mark.parametrize("address", ["", "not a url", "sqlite://", "mysql://host/name"])
def test_an_unusable_url_says_what_is_expected(address):
    with pytest.raises(InputError, match="sqlite:///PATH or postgresql://"):
        Database(address)


def test_a_folder_may_have_any_name(tmp_path):
    with closing(Database.in_folder(tmp_path / "100% of my données?#")) as database:
        teach(Memory(database), deleted("a", 1))
        with database.read() as connection:
            assert connection.scalar(text("PRAGMA journal_mode")) == "wal"
    assert (tmp_path / "100% of my données?#" / FILE_NAME).exists()
