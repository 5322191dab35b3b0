"""What every row needs: taught memories, images that no cache has seen, the command, and the plain pipeline's time."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from insightseg_core.data.images import find_images
from insightseg_core.memory.database import FILE_NAME

PLAIN_PIPELINE = Path(__file__).parents[1] / "plain.py"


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
    results: dict[tuple[str, str], float] = field(default_factory=dict)
    _databases: dict[str, str] = field(default_factory=dict)

    def database_url(self, images: ImageSet) -> str:
        """A copy of the home's database once the set is learned, so that this run's lessons leave the home as it is."""
        if images.name not in self._databases:
            say(f"Learning {images.name} (quick if the home has it)")
            teach = [images.folder / "teach", images.folder / "teach.json", "--guidelines", images.guidelines]
            self.call(["learn", *teach, "--memory", images.name])
            self._databases[images.name] = self.copy_database()
        return self._databases[images.name]

    def copy_database(self) -> str:
        copy = self.folder() / FILE_NAME
        with closing(sqlite3.connect(self.home / FILE_NAME)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        return f"sqlite:///{copy}"

    def environment(self, **settings: str) -> dict[str, str]:
        """The user's choice of models and device holds; their VLM, Redis, database and Label Studio stay out."""
        off = ("INSIGHTSEG_VLM", "INSIGHTSEG_DATABASE_URL", "INSIGHTSEG_PASSWORD", "REDIS_URL", "LABEL_STUDIO_")
        kept = {name: value for name, value in os.environ.items() if not name.startswith(off)}
        own = {f"INSIGHTSEG_{name.upper()}": value for name, value in {"home": str(self.home), **settings}.items()}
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

    def label(self, images: ImageSet, files: Sequence[bytes]) -> Run:
        """From when the first image's labels are on disk until the COCO file is, as the peer leaves out its first."""
        out = self.folder()
        peak = self.call(self.label_arguments(images, self.folder(files), out), database_url=self.database_url(images))
        seconds = (out / "out.json").stat().st_mtime - (out / "00000.txt").stat().st_mtime
        return Run(seconds / (len(files) - 1), peak)

    def first_pass(self, images: ImageSet) -> float:
        if ("label", images.name) not in self.results:
            self.results["label", images.name] = self.label(images, self.photos(images)).seconds_per_image
        return self.results["label", images.name]

    def plain(self, images: ImageSet) -> float:
        """Seconds per image of the plain pipeline, on the images that we are timed on."""
        if ("plain", images.name) not in self.results:
            folder = self.folder(self.photos(images))
            arguments = [self.peer, folder, ",".join(images.labels), folder / "out.json"]
            self.results["plain", images.name] = float(self.python(arguments))
        return self.results["plain", images.name]

    def python(self, arguments: Sequence[object], **settings: str) -> str:
        """The last line that a script prints."""
        words = [sys.executable, *map(str, arguments)]
        done = subprocess.run(words, env=self.environment(**settings), cwd=self.scratch, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(words)} failed:\n{done.stderr[-3000:]}")
        return done.stdout.splitlines()[-1]
