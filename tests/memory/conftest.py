import sys

import pytest

from insightseg.cli.main import main
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from tests.support.postgres import postgres_server, postgres_url  # noqa: F401


@pytest.fixture
def database(tmp_path):
    database = Database.in_folder(tmp_path / "home")
    yield database
    database.close()


@pytest.fixture
def memory(database):
    return Memory(database)


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    return f"sqlite:///{tmp_path}/any.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def stored(url):
    """A memory on each kind of database."""
    database = Database(url)
    yield Memory(database)
    database.close()


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, and gives what it printed: errors if it is to fail, else its output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["insightseg", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert (ended.value.code or 0) == status, printed.err
        return printed.err if status else printed.out

    return run
