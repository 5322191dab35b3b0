"""The files that say which label a number or a colour stands for."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from PIL import ImageColor

from insightseg_core.data.policy import label_key
from insightseg_core.errors import InputError
from insightseg_core.formats.text_files import read_json, read_text

MAX_LEGEND_BYTES = 2**20
LEGEND_FILES = (
    *("labels.json", "id2label.json", "classes.json", "labelmap.txt", "_classes.csv", "class_dict.csv", "classes.csv"),
    *("names.yaml", "classes.txt", "class_names.txt", "labels.txt", "obj.names"),
)
BACKGROUND = frozenset({"background", "_background_", "__background__"})
VOID = frozenset({"void", "ignore", "ignored", "__ignore__"})

Colour = tuple[int, int, int]
_CHANNELS = {"r": "r", "red": "r", "g": "g", "green": "g", "b": "b", "blue": "b"}
_COLOUR = r"\d+\s*[, ]\s*\d+\s*[, ]\s*\d+"


@dataclass(frozen=True)
class Legend:
    source: str
    numbers: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[Colour, str] = field(default_factory=dict)
    listed: bool = False
    """It only lists names. They are numbered from 0 here, though a mask may count them from 1."""

    @property
    def names(self) -> list[str]:
        return [*self.numbers.values(), *self.colours.values()]


def listed(source: str, names: Sequence[str]) -> Legend:
    return Legend(source, dict(enumerate(names)), listed=True)


def find_legend(folder: Path, files: Iterable[Path], levels: int) -> Legend | None:
    """The legend among the `files` of a folder, or else in one of the `levels` folders above it."""
    own = [file for file in files if file.name.lower() in LEGEND_FILES]
    if own:
        best = min((len(file.parts), LEGEND_FILES.index(file.name.lower())) for file in own)
        first, *others = (read_legend(f) for f in own if (len(f.parts), LEGEND_FILES.index(f.name.lower())) == best)
        for other in others:
            if (other.numbers, other.colours) != (first.numbers, first.colours):
                raise InputError(f"{first.source} and {other.source} differ; read their folders one at a time")
        return first
    for path in (parent / name for parent in folder.resolve().parents[:levels] for name in LEGEND_FILES):
        if path.is_file() and (path.suffix != ".json" or _is_json_legend(path)):
            return read_legend(path)
    return None


def read_legend(path: Path) -> Legend:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return from_data(path, read_json(path, MAX_LEGEND_BYTES))
    if suffix in (".yaml", ".yml"):
        return from_data(path, read_yaml(path).get("names"))
    lines = [line.strip() for line in read_text(path, MAX_LEGEND_BYTES).splitlines()]
    lines = [line for line in lines if line and not line.startswith(("# ", "#label:"))]
    if suffix == ".csv":
        return _from_table(path, lines)
    if path.name.lower() == "labelmap.txt" and any(":" in line for line in lines):  # CVAT's name:colour:parts:actions
        colours = _from_pairs(path, [([*line.split(":"), ""][1], line.split(":")[0]) for line in lines]).colours
        return Legend(str(path), dict(enumerate(colours.values())), colours)
    numbered = [re.fullmatch(r"(\d+)[\s:,]+(\D.*)", line) for line in lines]
    if lines and all(numbered):
        return _from_pairs(path, [(match[1], match[2]) for match in numbered if match])
    return from_data(path, lines[1:] if lines[:1] == ["__ignore__"] else lines)  # LabelMe numbers that one -1


def read_yaml(path: Path) -> dict[str, Any]:
    """Every value is text, so that a label may be called `no` or `1.10`."""
    try:
        data = yaml.load(read_text(path, MAX_LEGEND_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return data if isinstance(data, dict) else {}


def from_data(path: Path, data: Any) -> Legend:
    """A list of names, or a mapping between names and numbers or colours, in either direction."""
    if data and isinstance(data, list) and all(isinstance(name, str) and name.strip() for name in data):
        return listed(str(path), [name.strip() for name in data])
    if not data or not isinstance(data, dict):
        raise InputError(f'{path} names no classes; it should be like {{"1": "Person", "2": "Car"}}')
    keyed = sum(isinstance(name, str) and _value(key) is not None for key, name in data.items())
    if keyed and keyed >= sum(_value(value) is not None for value in data.values()):
        return _from_pairs(path, [(key, name if isinstance(name, str) else "") for key, name in data.items()])
    return _from_pairs(path, [(value, name) for name, value in data.items()])


def spellings(names: Iterable[str]) -> dict[str, str]:
    """The first spelling of each label, by its key."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(label_key(name), name)
    return first


def _is_json_legend(path: Path) -> bool:
    """Outside the folder of labels, `labels.json` may be anything, such as a COCO file."""
    try:
        read_legend(path)
    except InputError:
        return False
    return True


def _from_table(path: Path, lines: Sequence[str]) -> Legend:
    """Each row has a name, and a number or a colour in one or three cells. Rows above the first such are headings."""
    delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in lines))
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    headings = [*takewhile(lambda row: all(_value(cell) is None for cell in row), rows)]
    columns = {_CHANNELS.get(label_key(cell)): column for row in headings for column, cell in enumerate(row)}
    rgb = [columns[channel] for channel in "rgb"] if {*"rgb"} <= columns.keys() else []
    pairs = []
    for row in filter(any, rows[len(headings) :]):
        values = [cell for cell in row if _value(cell) is not None]
        names = [cell for cell in row if cell and cell not in values]
        channels = [_value(row[column]) for column in rgb if column < len(row)] or [*map(_value, values[-3:])]
        if not names or not values or None in channels or len(channels) < len(rgb):
            raise InputError(f"{path}: the row {delimiter.join(row)[:80]} needs a name, and a number or a colour")
        pairs.append((channels if len(channels) == 3 else values[0], names[0]))
    return _from_pairs(path, pairs)


def _from_pairs(path: Path, pairs: Sequence[tuple[Any, str]]) -> Legend:
    names: dict[int | Colour, str] = {}
    for given, name in pairs:
        if not name.strip():
            raise InputError(f"{path}: {str(given)[:50]} needs a name")
        if (value := _value(given)) is None:
            raise InputError(f"{path}: {name[:50]!r} needs a number or a colour, such as 1 or [255, 0, 0]")
        if names.setdefault(value, name.strip()) != name.strip():
            raise InputError(f"{path} gives {given} to both {names[value]} and {name}")
    if not names:
        raise InputError(f"{path} names no classes")
    numbers = {value: name for value, name in names.items() if isinstance(value, int)}
    return Legend(str(path), numbers, {value: name for value, name in names.items() if isinstance(value, tuple)})


def _value(given: Any) -> int | Colour | None:
    text = str(given).strip().strip("[]()").strip()
    if re.fullmatch(r"-?\d{1,9}(\.0+)?", text):
        return int(float(text))
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return ImageColor.getrgb(text)[:3]
    if len(text) < 32 and re.fullmatch(_COLOUR, text):
        red, green, blue = map(int, re.findall(r"\d+", text))
        return (red, green, blue) if max(red, green, blue) < 256 else None
    return None
