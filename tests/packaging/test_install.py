"""A wheel and a git URL each install outside the checkout. The dependencies are borrowed, as they take gigabytes."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image
from skimage import data

from tests.files.support import scenes
from tests.support.fakes import real_home
from tests.support.label_studio import eventually, studio_home
from tests.support.needs import ROOT, program

PACKAGES = {
    "insightseg": ROOT / "backend/insightseg",
    "insightseg_core": ROOT / "insightseg_core",
    "insightseg/label_config": ROOT / "label_config",
}


def call(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit."""
    git, copy = program("git"), tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"), dirs_exist_ok=True)
    shutil.copy(ROOT / ".gitignore", copy)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        call(git, *words, cwd=copy)
    return copy


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, tmp_path_factory):
    """A new environment. A folder named in a .pth file is searched last, and its own editable installs are not seen."""
    folder, pip = tmp_path_factory.mktemp(request.param), [sys.executable, "-m", "pip"]
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", folder, repository)
        (source,) = folder.glob("*.whl")
    venv.create(folder / "venv", symlinks=True)
    call(*pip, "--python", folder / "venv/bin/python", "install", "--no-deps", "--no-compile", source)
    (site_packages(folder / "venv") / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv"


def site_packages(environment):
    return Path(sysconfig.get_path("purelib", vars={"base": environment}))


def test_every_source_and_data_file_is_installed(installed, repository):
    site = site_packages(installed)
    where = "import insightseg, insightseg_core; print(insightseg.__file__, insightseg_core.__file__, sep='\\n')"
    found = call(installed / "bin/python", "-I", "-c", where).splitlines()
    assert [Path(path).parents[1] for path in found] == [site, site]
    for package, folder in PACKAGES.items():
        source = repository / folder.relative_to(ROOT)
        files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
        assert files
        assert [file for file in files if not (site / package / file).exists()] == []
    assert not (site / "tests").exists()
    assert "Apache License" in next(site.glob("insightseg-*.dist-info/licenses/LICENSE")).read_text()


def test_label_runs_on_real_models(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("INSIGHTSEG_HOME", str(real_home(tmp_path)))
    Image.fromarray(data.astronaut()).save(tmp_path / "photo.jpg")
    outputs = ["--out", "out.json", "--label-studio", "tasks.json"]
    call(installed / "bin/insightseg", "label", "photo.jpg", "--labels", "Person", *outputs, cwd=tmp_path)
    largest = max(region["area"] for region in json.loads((tmp_path / "out.json").read_text())["annotations"])
    assert 0.3 < largest / 512**2 < 0.7


def test_studio_starts_and_serves_predictions_and_pages(installed, tmp_path):
    shutil.copytree(ROOT / "tests/support", tmp_path / "tests/support")
    scenes(tmp_path / "photos", 2)
    home, printed = studio_home(tmp_path / "home"), tmp_path / "printed"
    command = [installed / "bin/python", "-m", "tests.support.fake_cli", "studio", "photos", "--labels", "Person"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    with (
        printed.open("w") as log,
        subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(lambda: process.poll() is not None or "Ctrl-C" in printed.read_text(), seconds=400)
            text = printed.read_text()
            assert process.poll() is None, text + (home / "studio/backend.log").read_text()
            assert "error" not in text
            editor, pages = re.findall(r"http://\S+", text)[-2:]
            assert "Label Studio" in httpx.get(editor, follow_redirects=True, trust_env=False, timeout=60).text
            assert "project-1" in httpx.get(pages, trust_env=False, timeout=60).text
        finally:
            process.terminate()
    assert process.returncode == 0


def test_all_that_the_source_imports_comes_with_its_declared_dependencies():
    """Borrowed dependencies would hide a package that only the `dev` extra brings."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted, provided = list(project["dependencies"]), set()
    while wanted:
        requirement = Requirement(wanted.pop())
        name = canonicalize_name(requirement.name)
        if name not in provided and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            provided.add(name)
            wanted += metadata.requires(name) or []
    optional = {"label_studio_ml", "flask"}  # the label-studio-ml extra

    imported = set()
    for folder in PACKAGES.values():
        for node in (node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    owners = metadata.packages_distributions()
    foreign = imported - sys.stdlib_module_names - set(PACKAGES) - optional
    assert {name for name in foreign if not provided & set(map(canonicalize_name, owners.get(name, ())))} == set()
