"""What the `insights` commands share. Quick to import."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from insightseg.terminal import out, plain
from insightseg_core.errors import InputError

if TYPE_CHECKING:
    from insightseg_core.memory.steering import Steering

Id = Annotated[str, typer.Argument(help="An insight's id, or its first four or more characters.")]
Create = Annotated[bool, typer.Option("--create", help="Make the memory if it has yet to be taught.")]


@contextmanager
def open_steering(name: str, *, must_exist: bool = True) -> Iterator[Steering]:
    """A misspelt name is an error, or else it would pause or purge a memory that nobody uses."""
    from insightseg.service.catalogue import memory_names
    from insightseg.settings import open_store
    from insightseg_core.memory.memory import Memory
    from insightseg_core.memory.steering import Steering

    with open_store() as database:
        if must_exist and name not in (known := memory_names(database)):
            hint = f"choose with --memory from: {', '.join(known)}" if known else "none has been taught yet"
            raise InputError(f"there is no memory {name!r}; {hint}")
        yield Steering(Memory(database, name))


def say(text: str) -> None:
    out.print(plain(text))
