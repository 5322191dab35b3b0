"""What some tests need from the machine."""

import os
import shutil
from pathlib import Path

import pytest
from platformdirs import user_cache_path

ROOT = Path(__file__).parents[2]

CAPTURED = ROOT / "tests/label_studio/captured"

CACHE = user_cache_path("insightseg-tests")
"""Kept between runs: converted models and Label Studio's environment."""


def program(name, *more_folders):
    """The path of a program. Without it a test skips, or fails under CI=true."""
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, more_folders)]))
    if found is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
    return found


def shared(relative):
    """A path in the folder of third-party images that may lie beside the checkout."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path
