import pytest

from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from tests.support.fakes import fake_engine


@pytest.fixture
def engine(tmp_path):
    return fake_engine(tmp_path)


@pytest.fixture
def memory(tmp_path):
    return Memory(Database.in_folder(tmp_path), "test")
