from tests.files.support import predicted, run, vlm  # noqa: F401
