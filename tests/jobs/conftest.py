import pytest

from insightseg.service.schema import migrate
from insightseg_core.memory.database import Database
from tests.support.postgres import postgres_server, postgres_url  # noqa: F401


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    return f"sqlite:///{tmp_path}/test.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def database(database_url):
    database = migrate(Database(database_url))
    yield database
    database.close()
