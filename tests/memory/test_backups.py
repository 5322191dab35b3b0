import gzip
import io
import json
import sqlite3
import stat
from contextlib import closing

import pytest

from insightseg.jobs.model import Job, Priority
from insightseg.jobs.queue import Queue
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from tests.memory.freeze import FORMATS, contents
from tests.memory.making import deleted, picture, teach
from tests.memory.sample import attach_project, fill, note_served


@pytest.fixture
def full(database):
    fill(Memory(database))
    attach_project(database, "default")
    note_served(database, picture("rider").digest)
    return contents(database)


def test_a_backup_moves_whole_between_kinds_of_database(run, full, url, tmp_path, monkeypatch):
    run("backup", "backups/one.db")
    assert [(file.name, stat.S_IMODE(file.stat().st_mode)) for file in (tmp_path / "backups").iterdir()] == [
        ("one.db", 0o600)
    ]
    monkeypatch.setenv("INSIGHTSEG_DATABASE_URL", url)
    run("restore", "backups/one.db")
    run("backup", "two.db")
    with closing(Database(url)) as moved:
        assert contents(moved) == full
        teach(Memory(moved, "later"), deleted("later", 20))
        Queue(moved).put([Job("3.1700000000", "predict", "task 14", Priority.BATCH)])  # it needs an unused id
        run("restore", "two.db", "--yes")
        assert contents(moved) == full


@pytest.mark.parametrize("fixture", sorted(FORMATS.glob("*.db.gz")), ids=lambda path: path.name)
def test_a_backup_of_each_format_is_restored_and_stays_as_it_is(run, database, fixture, tmp_path):
    (old := tmp_path / "old.db").write_bytes(data := gzip.decompress(fixture.read_bytes()))
    run("restore", "old.db")
    assert (
        contents(database)["episodes"]
        == json.loads(fixture.with_suffix("").with_suffix(".json").read_text())["episodes"]
    )
    assert old.read_bytes() == data


def test_what_is_not_a_whole_backup_changes_nothing(run, full, database, tmp_path, monkeypatch):
    run("backup", "good.db")
    good = (tmp_path / "good.db").read_bytes()
    for name, data in {"empty.db": b"", "cut.db": good[: len(good) // 2], "text.db": b"hello", "new.db": good}.items():
        (tmp_path / name).write_bytes(data)
    with closing(sqlite3.connect("new.db")) as newer, newer:
        newer.execute("UPDATE memory_format SET version_num = '999'")
    for name in ("empty.db", "cut.db", "text.db"):
        assert "not a whole backup" in run("restore", name, "--yes", status=1)
    assert "newer InsightSeg" in run("restore", "new.db", "--yes", status=1)
    assert "is a live database" in run("restore", str(tmp_path / "home/insightseg.db"), "--yes", status=1)
    assert "no such file" in run("restore", "typo.db", "--yes", status=1)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    assert "Aborted" in run("restore", "good.db", status=1)
    assert contents(database) == full


def test_a_backup_is_never_empty_and_replaces_no_file_unasked(run, database, tmp_path):
    assert "holds no memory" in run("backup", "one.db", status=1)
    teach(Memory(database), deleted("a", 1))
    assert "1 episode" in run("backup", "one.db")
    assert "--force" in run("backup", "one.db", status=1)
    run("backup", "one.db", "--force")
    assert "the database itself" in run("backup", str(tmp_path / "home/insightseg.db"), "--force", status=1)


def test_a_damaged_database_says_how_to_restore_over_it(run, full, database, tmp_path):
    run("backup", "good.db")
    database.close()
    (damaged := tmp_path / "home/insightseg.db").write_bytes(b"damaged" * 1000)
    assert "move the file aside" in run("restore", "good.db", status=1)
    damaged.rename("aside.db")
    run("restore", "good.db")
    assert contents(database) == full
