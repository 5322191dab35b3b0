"""What every row needs: taught memories, images that no cache has seen, the command, and the plain pipeline's time."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path

from insightseg_core.data.images import find_images
from insightseg_core.memory.database import FILE_NAME

PLAIN_PIPELINE = Path(__file__).parents[1] / "plain.py"

_GPU_REPEATS = 20  # of each image: a card is through a few before its batches have filled
_ASK_RUNTIME = """
from insightseg.settings import Settings
perception = Settings.load().perception()
print(perception.runtime.images_at_once, perception.check())
"""


@dataclass(frozen=True)
class ImageSet:
    """A folder with `guidelines.md`, `teach/`, `teach.json` and `test/`. Its memory has its name."""

    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def labels(self) -> list[str]:
        return [category["name"] for category in json.loads((self.folder / "teach.json").read_bytes())["categories"]]

    @property
    def guidelines(self) -> Path:
        return self.folder / "guidelines.md"

    def images(self, count: int) -> list[Path]:
        """Spread over the test set, since neighbours may be frames of one scene."""
        files = find_images(self.folder / "test")
        return [files[index * len(files) // count] for index in range(count)]


@dataclass(frozen=True)
class Row:
    name: str
    measured: str
    reference: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Run:
    seconds_per_image: float
    peak_bytes: int


def unseen(data: bytes) -> bytes:
    """The same picture as a file that no cache knows: decoders ignore what follows an image's end."""
    return data + uuid.uuid4().bytes


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass
class Rig:
    sets: Sequence[ImageSet]
    peer: Path
    home: Path
    scratch: Path
    count: int
    """Timed images for each figure. One more goes first, to load the models."""
    batch_size: int
    vectors: int
    command: Sequence[str]
    _runs: dict[str, Run] = field(default_factory=dict)
    _plain: dict[str, float] = field(default_factory=dict)

    @cached_property
    def runtime(self) -> tuple[int, str]:
        """How many images it works on at once, and its name. Asking also converts the models."""
        at_once, name = self.python(["-c", _ASK_RUNTIME]).split(" ", 1)
        return int(at_once), name

    @property
    def on_gpu(self) -> bool:
        return " on cpu" not in self.runtime[1]

    def taught(self, images: ImageSet) -> Path:
        return self.home / "taught" / images.name / FILE_NAME

    def teach(self, images: ImageSet, folder: Path) -> None:
        """Anew, from the teach images in `folder`."""
        say(f"Learning {images.name}")
        shutil.rmtree(self.taught(images).parent, ignore_errors=True)
        self.taught(images).parent.mkdir(parents=True)
        files = [folder, images.folder / "teach.json", "--guidelines", images.guidelines, "--complete"]
        self.call(["learn", *files, "--memory", images.name], database_url=f"sqlite:///{self.taught(images)}")
        self.taught(images).with_name("whole").touch()

    def database_url(self, images: ImageSet) -> str:
        """A new copy of the set's taught memory, so that this run's lessons leave the home as it is."""
        if not self.taught(images).with_name("whole").exists():
            self.teach(images, images.folder / "teach")
        copy = self.folder() / FILE_NAME
        with closing(sqlite3.connect(self.taught(images))) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        return f"sqlite:///{copy}"

    def environment(self, **settings: str) -> dict[str, str]:
        """The user's choice of models and device holds; their VLM, Redis, database and Label Studio stay out."""
        off = ("INSIGHTSEG_VLM", "INSIGHTSEG_DATABASE_URL", "INSIGHTSEG_PASSWORD", "REDIS_URL", "LABEL_STUDIO_")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(off)}
        settings = {"home": str(self.home), **settings}
        own = {name if name.isupper() else f"INSIGHTSEG_{name.upper()}": value for name, value in settings.items()}
        return {**kept, **own, "PYTHONPATH": str(Path(__file__).parents[2])}

    def start(self, arguments: Sequence[object], command: Sequence[str] = (), **settings: str) -> subprocess.Popen:
        """It runs in the scratch folder, away from any `.env`."""
        with (self.scratch / "log").open("ab") as log:
            words = [*(command or self.command), *map(str, arguments)]
            return subprocess.Popen(words, env=self.environment(**settings), cwd=self.scratch, stdout=log, stderr=log)

    def finish(self, process: subprocess.Popen) -> int:
        """Wait for a command, and give its peak memory in bytes."""
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise self.failure(" ".join(process.args))
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def failure(self, what: str) -> SystemExit:
        return SystemExit(f"{what} failed:\n{(self.scratch / 'log').read_text(errors='replace')[-3000:]}")

    def call(self, arguments: Sequence[object], **settings: str) -> int:
        return self.finish(self.start(arguments, **settings))

    def folder(self, files: Sequence[bytes] = ()) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        for index, data in enumerate(files):
            (folder / f"{index:05}.jpg").write_bytes(unseen(data))
        return folder

    def photos(self, images: ImageSet) -> list[bytes]:
        return [path.read_bytes() for path in images.images(self.count + 1)]

    def label_arguments(self, images: ImageSet, folder: Path, out: Path) -> list[object]:
        policy = ["--labels", ",".join(images.labels), "--guidelines", images.guidelines, "--memory", images.name]
        return ["label", folder, *policy, "--out", out / "out.json", "--yolo", out]

    def unseen_copy(self, folder: Path) -> Path:
        copy = self.folder()
        for file in find_images(folder):
            (copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            (copy / file.relative_to(folder)).write_bytes(unseen(file.read_bytes()))
        return copy

    def stream(self, files: Sequence[bytes]) -> tuple[list[bytes], int, int]:
        """A batch around all files but the first, and the two results between which these are timed.

        Several images are under way at once, so others come before and after the timed ones.
        """
        timed = [*files[1:]] * (_GPU_REPEATS if self.on_gpu else 1)
        around = list(islice(cycle(files), 2 * self.runtime[0]))
        return [*around, *timed, *around], len(around) - 1, len(around) + len(timed) - 1

    def label(self, images: ImageSet, files: Sequence[bytes]) -> Run:
        """By when each image's labels are on disk, with its share of writing the COCO file."""
        (batch, first, last), out = self.stream(files), self.folder()
        arguments, url = self.label_arguments(images, self.folder(batch), out), self.database_url(images)
        peak = self.call(arguments, database_url=url)
        done = sorted(file.stat().st_mtime for file in out.glob("0*.txt"))
        coco = (out / "out.json").stat().st_mtime - done[-1]
        return Run((done[last] - done[first]) / (last - first) + coco / len(done), peak)

    def first_pass(self, images: ImageSet) -> Run:
        if images.name not in self._runs:
            self._runs[images.name] = self.label(images, self.photos(images))
        return self._runs[images.name]

    def plain(self, images: ImageSet) -> float:
        """Seconds per image of the plain pipeline, on the images that we are timed on."""
        if images.name not in self._plain:
            folder = self.folder(self.photos(images))
            arguments = [self.peer, folder, ",".join(images.labels), folder / "out.json"]
            self._plain[images.name] = float(self.python(arguments))
        return self._plain[images.name]

    def python(self, arguments: Sequence[object], **settings: str) -> str:
        """The last line that a script prints."""
        words = [sys.executable, *map(str, arguments)]
        done = subprocess.run(words, env=self.environment(**settings), cwd=self.scratch, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr[-3000:]}")
        return done.stdout.splitlines()[-1]
