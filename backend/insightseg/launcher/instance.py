"""A private Label Studio. It has an environment of its own because its pins clash with InsightSeg's."""

import os
import secrets
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field
from uv import find_uv_bin

from insightseg.launcher.children import LOOPBACK, Child
from insightseg_core.errors import InsightSegError

VERSION = "1.23.2"

_SETTINGS = {
    # No telemetry.
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "FEATURE_FLAGS_OFFLINE": "true",
    # The backend is on loopback.
    "ML_BLOCK_LOCAL_IP": "false",
    "SSRF_PROTECTION_ENABLED": "false",
    # Nobody gets in without the login, a page on another site included.
    "DISABLE_SIGNUP_WITHOUT_LINK": "true",
    "CORS_ALLOW_ALL_ORIGINS": "false",
    "ALLOWED_HOSTS": f"localhost,{LOOPBACK}",
    # Label Studio would otherwise read these bare names, which other programs set.
    "HOST": "",
    "DEBUG": "false",
    "DJANGO_DB": "sqlite",
}


class Login(BaseModel):
    email: str = "admin@example.com"
    password: str = Field(default_factory=lambda: secrets.token_hex(8), repr=False)
    token: str = Field(default_factory=lambda: secrets.token_hex(20), repr=False)


def is_installed(folder: Path) -> bool:
    return _marker(folder).exists() and _program(folder, "python").exists()


def install(folder: Path) -> Path:
    """Install Label Studio in `folder` unless it is there, and return its command."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not is_installed(folder):
            # It does not start on Python 3.14. uv then finds an older one on this machine, or downloads one.
            python = sys.executable if sys.version_info < (3, 14) else ">=3.11,<3.14"
            _uv("venv", "--allow-existing", "--no-project", "--python", python, str(folder))
            _uv("pip", "install", "--python", str(folder), f"label-studio=={VERSION}")
            _marker(folder).touch()
    return _program(folder, "label-studio")


def start(command: Path, data: Path, port: int, login: Login, settings: Mapping[str, str] | None = None) -> Child:
    """Start on loopback. The login is made on the first start, and is passed where `ps` does not show it."""
    data.mkdir(parents=True, exist_ok=True)
    own = {"BASE_DATA_DIR": str(data), "USERNAME": login.email, "PASSWORD": login.password, "USER_TOKEN": login.token}
    prefixed = {f"LABEL_STUDIO_{name}": value for name, value in {**_SETTINGS, **(settings or {}), **own}.items()}
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    arguments = ["start", "--no-browser", "--enable-legacy-api-token", "--internal-host", LOOPBACK, "--port", str(port)]
    log = data.parent / "label-studio.log"
    return Child("Label Studio", [str(command), *arguments], {**inherited, **prefixed}, log, port)


def _marker(folder: Path) -> Path:
    return folder / f"installed-{VERSION}"


def _program(folder: Path, name: str) -> Path:
    return folder / "Scripts" / f"{name}.exe" if os.name == "nt" else folder / "bin" / name


def _uv(*arguments: str) -> None:
    done = subprocess.run([find_uv_bin(), "--quiet", *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise InsightSegError(f"Label Studio {VERSION} could not be installed:\n{done.stderr.strip()}")
