"""What the commands share in going through many images."""

from __future__ import annotations

import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, TypeVar

from insightseg.terminal import err, print_error
from insightseg.wording import count
from insightseg_core.agents.vlm.errors import VlmError
from insightseg_core.data.atomic import drafting
from insightseg_core.errors import InputError, InsightSegError

_MOST_ALIKE = 10  # errors of one kind that are printed

Item = TypeVar("Item")
Result = TypeVar("Result")


class OutputError(InsightSegError):
    """A result cannot be written."""


class Failures:
    """The inputs that could not be used. Each is reported as it happens, and the batch goes on."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: object) -> None:
        self.messages.append(str(message))
        print_error(message)

    def add_alike(self, messages: Sequence[object]) -> None:
        for message in messages[:_MOST_ALIKE]:
            self.add(message)
        if rest := messages[_MOST_ALIKE:]:
            self.messages += map(str, rest)
            print_error(f"and {len(rest):,} more of this kind")

    def exit_if_any(self) -> None:
        """End the command with an error, once all that succeeded is saved."""
        if self.messages:
            raise InputError(f"{count(len(self.messages), 'input')} could not be used; see the errors above")

    @contextmanager
    def guard(self, name: str) -> Iterator[None]:
        """Note a failure that concerns this image alone. One that the next image would meet too is raised."""
        try:
            yield
        except InsightSegError as error:
            if not (isinstance(error, InputError) or (isinstance(error, VlmError) and not error.stops_batch)):
                raise
            self.add(error if name in str(error) else f"{name}: {error}")
        except Exception as error:  # or one odd image would stop every attempt at the same place
            origin = traceback.extract_tb(error.__traceback__)[-1]
            self.add(f"{name}: unexpected {error!r} in {Path(origin.filename).name}, line {origin.lineno}")


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        err.print("Stopped. Run the same command again to go on.")
        raise


def ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = 1
) -> Generator[tuple[Item, Future[Result]], None, None]:
    """Yield the items in order while threads work on the next few. Unlike `Executor.map`, memory stays bounded."""
    pool = ThreadPoolExecutor(threads)
    started: deque[tuple[Item, Future[Result]]] = deque()
    try:
        for item in items:
            started.append((item, pool.submit(work, item)))
            if len(started) > threads:
                yield started.popleft()
        while started:
            yield started.popleft()
        pool.shutdown()  # the caller may have passed on futures that have yet to run
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Make the folder for `path`, and name the path if it cannot be written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def open_text(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", errors="replace", newline="\n")


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Write a text file whole or not at all."""
    with writing(path), drafting(path.resolve()) as draft, open_text(draft) as file:
        yield file


def check_writable(path: Path) -> None:
    """Find out before hours of work, not after."""
    if path.exists() and not path.is_file():
        raise OutputError(f"cannot write {path}: it is not a file")
    with writing(path), drafting(path.resolve()):
        pass
