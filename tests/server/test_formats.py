"""The service's own tables, as each release wrote them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from insightseg.service import schema
from insightseg.service.service import Service
from insightseg_core.errors import StoreError
from insightseg_core.memory.database import Database
from tests.server.messages import Project

REVISIONS = len(list((Path(schema.__file__).parent / "migrations/versions").glob("*.py")))


@pytest.mark.parametrize("revision", range(1, REVISIONS + 1))
def test_each_format_opens_and_its_waiting_lesson_is_learned(revision, start, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript((Path(__file__).parent / f"formats/{revision}.sql").read_text())
    backend = start(database_url=f"sqlite:///{tmp_path}/old.db")
    backend.rest()
    assert backend.corrections() == [["false"]]
    (key,) = backend.memory().origins()
    served = backend.context.served.latest(Project().uid, 1, 0)
    assert [region.id for region in backend.memory().episode(key).served.regions] == [
        f"{served.id}-{n}" for n in (0, 1)
    ]


def test_a_newer_format_is_refused_untouched(settings, tmp_path):
    file = tmp_path / "new.db"
    schema.migrate(Database(f"sqlite:///{file}")).close()
    with closing(sqlite3.connect(file)) as new, new:
        new.execute("UPDATE service_version SET version_num = '999'")
    before = file.read_bytes()
    settings(database_url=f"sqlite:///{file}")
    with pytest.raises(StoreError, match="newer InsightSeg"):
        Service.open()
    assert file.read_bytes() == before
