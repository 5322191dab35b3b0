"""Terminal output. Users' text is printed as text: neither Rich markup nor control codes take effect."""

import re

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def plain(text: object) -> str:
    """Replace control codes, which a terminal would obey, and the surrogates of an undecodable file name."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\N{REPLACEMENT CHARACTER}", str(text))


def print_error(error: object) -> None:
    err.print(f"error: {plain(error)}", style="red")


def warn(message: str) -> None:
    err.print(f"warning: {plain(message)}", style="yellow")


def progress() -> Progress:
    title = TextColumn("{task.description}", markup=False)
    return Progress(title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), console=err)
