import os
import signal

import pytest

# A run started in the background ignores SIGINT, and so would the commands that tests stop with Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Test files run side by side, and torch's idle threads would otherwise spin on the cores that the others need.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path):
    """Keep the developer's own settings and data out of every test."""
    for name in list(os.environ):
        if name.startswith(("INSIGHTSEG_", "LABEL_STUDIO_")) or name == "REDIS_URL":
            monkeypatch.delenv(name)
    monkeypatch.setenv("INSIGHTSEG_HOME", str(tmp_path / "home"))
