"""What a command wrote into a folder. It replaces nothing else, since any other file may be weeks of someone's work."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from insightseg.batch.running import OutputError, check_writable, open_text, writing
from insightseg_core.data.atomic import drafting

FILE_NAME = ".insightseg-written"


class WrittenFiles:
    """Kept in the folder, as a line for each write: the writer, the file's name and the SHA-256 that it may have."""

    def __init__(self, folder: Path, writer: str) -> None:
        self.folder, self._writer = folder, writer
        self._digests: dict[str, list[str]] = {}
        if (path := folder / FILE_NAME).is_file():
            with writing(path), path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError, TypeError):  # a kill may have cut a line short
                        author, name, *digests = json.loads(line)
                        self._digests[name] = digests if author == writer else []

    def __contains__(self, name: str) -> bool:
        return name in self._digests

    def claim(self, path: Path) -> None:
        """Find out before hours of work whether a file directly in the folder can and may be written."""
        check_writable(path)
        self.check(path.name)

    def check(self, name: str) -> None:
        path = self.folder / name
        # An empty YOLO file is a label too: it says that there is nothing in the image.
        holds_work = path.is_file() and (path.stat().st_size or path.suffix == ".txt")
        if holds_work and _digest(path) not in self._digests.get(name, ()):
            edited = self._digests.get(name)
            why = "was changed after it was written" if edited else f"is not known as an output of {self._writer}"
            raise OutputError(f"{path} would be replaced, but {why}; move or delete it, or write elsewhere")

    def adopt(self, name: str, content: bytes) -> None:
        """Take a file with this content for the writer's own, unless more is known."""
        if name not in self and (self.folder / name).is_file():
            self._note(name, hashlib.sha256(content).hexdigest())

    def put(self, name: str, content: bytes) -> None:
        with self._drafting(name) as draft:
            draft.write_bytes(content)

    @contextmanager
    def replacing(self, name: str) -> Iterator[TextIO]:
        with self._drafting(name) as draft, open_text(draft) as file:
            yield file

    def prune(self, suffix: str, keep: Collection[str]) -> None:
        """Delete the writer's other files of a kind, unless they were changed."""
        for name, digests in self._digests.items():
            path = self.folder / name
            if name.endswith(suffix) and name not in keep and _inside(path, self.folder) and _digest(path) in digests:
                path.unlink()

    @contextmanager
    def _drafting(self, name: str) -> Iterator[Path]:
        path = self.folder / name
        with writing(path), drafting(path.resolve()) as draft:
            yield draft
            if (new := _digest(draft)) == (old := _digest(path)):
                draft.unlink()
                return
            self.check(name)  # someone may have begun to correct it during the run
            self._note(name, new, old)  # a kill may come before or after the file is replaced
        self._note(name, new)

    def _note(self, name: str, *digests: str) -> None:
        self._digests[name] = list(digests)
        with writing(path := self.folder / FILE_NAME), path.open("ab") as file:
            file.write(f"\n{json.dumps([self._writer, name, *digests])}".encode())


def _inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _digest(path: Path) -> str:
    """Empty if there is no such file."""
    if not path.is_file():
        return ""
    with writing(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
