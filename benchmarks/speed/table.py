"""Rows, and how they are printed: as a Markdown table."""

import platform
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.rig import Row

HEADINGS = ("What is timed", "Measured", "Against", "Ratio", "Target", "Met")
_WIDTHS = (56, 10, 16, 6, 8, 3)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.3 else f"{1000 * seconds:.0f} ms"


def faster(name: str, seconds: float, plain: float, target: float) -> Row:
    ratio = plain / seconds
    return Row(name, duration(seconds), f"{duration(plain)} plain", f"{ratio:.1f}x", f">= {target}x", ratio >= target)


def under(name: str, seconds: float, reference: float, target: float) -> Row:
    ratio = seconds / reference
    return Row(name, duration(seconds), duration(reference), f"{ratio:.2f}", f"< {target}", ratio < target)


def print_head() -> None:
    _print(HEADINGS)
    _print(["-" * width for width in _WIDTHS])


def print_row(row: Row) -> None:
    _print(
        (row.name, row.measured, row.reference, row.ratio, row.target, {True: "yes", False: "NO", None: ""}[row.met])
    )


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _print(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=True))} |", flush=True)


def print_by_set(table: dict[str, dict[str, str]], sets: list[str]) -> None:
    """A row for each title, with a column for each set."""
    print("| |", " | ".join(sets), "|\n|---|" + "---|" * len(sets))
    for title, cells in table.items():
        print(f"| {title} |", " | ".join(cells.get(name, "") for name in sets), "|")
