from tests.files.support import run  # noqa: F401
from tests.pages.conftest import database, engine, http, site  # noqa: F401
