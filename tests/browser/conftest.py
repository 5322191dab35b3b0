import pytest

from tests.support.browser import Editor, chromium  # noqa: F401
from tests.support.label_studio import label_studio  # noqa: F401


@pytest.fixture(scope="module")
def signed_in(chromium, label_studio):  # noqa: F811
    return Editor(chromium, label_studio.url, label_studio.login.email, label_studio.login.password)


@pytest.fixture
def editor(signed_in, tmp_path):
    """Leaves screenshots in the test's folder."""
    signed_in.submitted = tmp_path / "submitted.png"
    size = signed_in.page.viewport_size
    yield signed_in
    signed_in.page.screenshot(path=tmp_path / "last.png")
    signed_in.page.evaluate("localStorage.clear()")
    signed_in.page.set_viewport_size(size)
