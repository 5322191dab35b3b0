"""Running the commands on stand-in models, and small labelled sets for them."""

import json
import os
import resource
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from insightseg.cli.main import main
from insightseg.settings import Settings
from insightseg_core.data.masks import Mask
from insightseg_core.formats.coco import read_coco
from insightseg_core.memory.memory import Memory
from insightseg_core.pipeline import Engine
from insightseg_core.settings import EngineSettings
from tests.support.fakes import PINK, RED, SHAPE, draw, fake_perception
from tests.support.needs import ROOT
from tests.vlm.loopback import Loopback

WANTED, UNWANTED = (10, 10, 40, 60), (70, 20, 100, 70)
FAKE_CLI = [sys.executable, "-m", "tests.support.fake_cli"]


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """The command, in this process and in `tmp_path`. It must exit with `code`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(EngineSettings, "perception", lambda settings: fake_perception(settings.home))

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["insightseg", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        result = Result(stop.value.code or 0, *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return run


@pytest.fixture
def vlm(monkeypatch):
    """A scripted server, for `--vlm openai:qwen3-vl`."""
    with closing(Loopback()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        yield server


@pytest.fixture
def predicted(monkeypatch):
    """The names of the files that reach `Engine.predict`."""
    names, predict = [], Engine.predict

    def spy(self, picture, *arguments, **options):
        names.append(Path(picture.name).name)
        return predict(self, picture, *arguments, **options)

    monkeypatch.setattr(Engine, "predict", spy)
    return names


def run_capped(*arguments, gigabytes=4, seconds=120):
    """The command in a process of its own, which dies past so much memory or processor time."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 2**30),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

    environment = {**os.environ, "OMP_NUM_THREADS": "2"}  # each of BLAS's threads reserves memory
    command = [*FAKE_CLI, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, preexec_fn=cap)
    return Result(done.returncode, done.stdout, done.stderr)


def scene(seed):
    """Two things that the detector calls a person, of which the team wants one."""
    return draw((RED, WANTED), (PINK, UNWANTED), seed=seed)


def write(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return path


def scenes(folder, count, start=0):
    names = [f"{seed}.png" for seed in range(start, start + count)]
    for seed, name in enumerate(names, start):
        write(Path(folder, name), scene(seed))
    return names


def coco(names, boxes=(WANTED,), label="Person"):
    """Each image has the same regions."""
    regions = [(index, Mask.from_box(SHAPE, box).to_rle()) for index in range(len(names)) for box in boxes]
    return {
        "images": [{"id": i, "file_name": name, "height": SHAPE[0], "width": SHAPE[1]} for i, name in enumerate(names)],
        "categories": [{"id": 1, "name": label}],
        "annotations": [
            {"id": number, "image_id": index, "category_id": 1, "segmentation": rle}
            for number, (index, rle) in enumerate(regions)
        ],
    }


def teach_set(count=6):
    write("teach.json", coco(scenes("teach", count)))
    return "teach", "teach.json"


def regions_in(path):
    images = read_coco(json.loads(Path(path).read_text())).images
    return {image.file_name: image.truth(image.shape).regions for image in images}


def counts_in(path):
    return {name: len(regions) for name, regions in regions_in(path).items()}


@contextmanager
def stored(name="default"):
    with closing(Settings.load().open_database()) as database:
        yield Memory(database, name)
