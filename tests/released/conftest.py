from tests.files.support import run  # noqa: F401
