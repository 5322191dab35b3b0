"""No Docker engine is needed: Compose only resolves the files."""

import json
import os
import re
import subprocess
from urllib.parse import urlsplit

import pytest

from tests.support.needs import ROOT, program

DOCKER = ROOT / "docker"
SECRETS = [line[:-1] for line in (DOCKER / "env.example").read_text().splitlines() if line.endswith("=")]


def resolve(*files, without=None):
    command = [program("docker-compose"), "--env-file", "env.example", *(f"--file={file}" for file in files)]
    environment = {"PATH": os.environ["PATH"]} | {name: f"my{name}" for name in SECRETS if name != without}
    return subprocess.run(
        [*command, "config", "--format=json"], cwd=DOCKER, env=environment, capture_output=True, text=True
    )


def test_the_services_are_wired_to_each_other_and_published_only_on_loopback():
    services = json.loads(resolve("compose.yaml").stdout)["services"]
    assert set(services) == {"label-studio", "backend", "worker", "redis", "postgres"}
    settings = services["backend"]["environment"]
    assert settings == services["worker"]["environment"]
    hosts = [urlsplit(settings[name]).hostname for name in ("INSIGHTSEG_DATABASE_URL", "REDIS_URL", "LABEL_STUDIO_URL")]
    assert hosts == ["postgres", "redis", "label-studio"]
    assert settings["LABEL_STUDIO_API_KEY"] == services["label-studio"]["environment"]["LABEL_STUDIO_USER_TOKEN"]
    published = {name: [port["host_ip"] for port in s["ports"]] for name, s in services.items() if "ports" in s}
    assert published == {"backend": ["127.0.0.1"], "label-studio": ["127.0.0.1"]}


def test_label_studio_accepts_the_documented_address_of_the_backend_for_a_webhook(label_studio):
    url = re.search(
        r"exec backend insightseg connect .*--backend-url (\S+)", (ROOT / "docs/deployment.md").read_text()
    )[1]
    webhook = {"project": label_studio.create_project(), "url": f"{url}/webhook", "is_active": False}
    assert label_studio.call("POST", "/api/webhooks/", json=webhook)["url"] == webhook["url"]
    backend = json.loads(resolve("compose.yaml").stdout)["services"]["backend"]
    assert urlsplit(url).hostname in backend["networks"]["default"]["aliases"]
    assert urlsplit(url).port == backend["ports"][0]["target"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    done = resolve("compose.yaml", without=secret)
    assert done.returncode != 0
    assert secret in done.stderr


def test_the_cuda_variant_builds_for_and_reserves_a_gpu():
    services = json.loads(resolve("compose.yaml", "compose.cuda.yaml").stdout)["services"]
    for name in ("backend", "worker"):
        assert services[name]["build"]["args"]["TORCH_BACKEND"].startswith("cu")
        assert services[name]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_the_image_copies_what_exists_and_does_not_run_as_root():
    lines = [line.split() for line in (DOCKER / "Dockerfile").read_text().splitlines() if line]
    copied = [name for line in lines if line[0] == "COPY" and not line[1].startswith("--") for name in line[1:-1]]
    let_in = (DOCKER / "Dockerfile.dockerignore").read_text().split()
    assert copied
    assert [name for name in copied if not (ROOT / name).exists() or f"!{name}" not in let_in] == []
    assert ["USER", "insightseg"] in lines
