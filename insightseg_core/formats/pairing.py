"""Which image a file of labels belongs to, where each image has a file of its own."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from insightseg_core.errors import InputError

_WORDS = "masks?|seg|segmentation|labels?|gt|instances?|annotation"
_AFFIX = re.compile(rf"^({_WORDS})[-_. ]|[-_. ]({_WORDS})$")
_INITIAL = re.compile(r"_[lm]$")  # which may as well end a photo's name
_IMAGE_AFFIX = re.compile(r"^(image|img)[-_. ]|[-_. ](image|img|rgb|sat)$")
_ROLES = re.compile(rf"({_WORDS}|annotations|images?|imgs?)")  # folders that say what a file is, and not whose


def files_below(folder: Path) -> list[Path]:
    """In name order, without hidden ones."""
    found, visited = [], {folder.resolve()}
    for parent, folders, names in os.walk(folder, followlinks=True):
        targets = {Path(parent, name).resolve(): name for name in sorted(folders) if not name.startswith(".")}
        folders[:] = [name for target, name in targets.items() if target not in visited]
        visited.update(targets)
        found += [file for name in names if not name.startswith(".") and (file := Path(parent, name)).is_file()]
    return sorted(found)


def absolute(path: Path) -> Path:
    """Without `..`, and with links as they are: a linked image keeps its name."""
    return Path(os.path.normpath(path.absolute()))


def is_named_as_labels(file: Path, root: Path) -> bool:
    """Such as `a_mask.png` or `masks/a.png`."""
    folders = file.relative_to(root).parts[:-1]
    return bool(_AFFIX.search(_key(file.stem))) or any(re.fullmatch(f"({_WORDS})s?", _key(it)) for it in folders)


def pair(
    files: Collection[Path], images: Collection[Path], root: Path, hints: Mapping[Path, str] | None = None
) -> dict[Path, Path | InputError]:
    """The image for each file: that of its name, or of its name without a word such as `_mask`, or of its hint.

    Folders whose name occurs on both sides, such as `train`, must agree. A file whose folders agree with no
    image's is of another part of the set, and is left out. `root` is the folder of the images.
    """
    shared = {*_folders(files)} & {*_folders(images)}

    def place(path: Path) -> frozenset[str]:
        return frozenset(shared.intersection(_folders([path])))

    by_name: defaultdict[tuple[str, frozenset[str] | None], list[Path]] = defaultdict(list)
    for image in images:
        stem = _key(image.stem)
        for name in {stem, _key(image.name), _IMAGE_AFFIX.sub("", stem)}:
            by_name[name, place(image)].append(image)
        if len(parts := image.relative_to(root).with_suffix("").parts) > 1:  # as `export --yolo` flattens a path
            by_name[_key("_".join(parts)), None].append(image)

    def find(file: Path) -> Path | InputError:
        stem = _key(file.stem)
        names = stem, _AFFIX.sub("", stem), _INITIAL.sub("", stem), _key((hints or {}).get(file, ""))
        for key in (*((name, place(file)) for name in names), (stem, None)):
            found = by_name.get(key, [])
            found = [it for it in found if not is_named_as_labels(it, root)] or found
            if len(found := [it for it in found if _key(it.stem) == key[0]] or found) > 1:
                return InputError(f"{file} could be for {found[0]} or {found[1]}; name it as only one of them")
            if found:
                return found[0]
        return InputError(f"{file}: no such image in {root}")

    places = {own for _, own in by_name}
    pairs = {file: it for file in files if isinstance(it := find(file), Path) or place(file) in places}
    claims: defaultdict[Path | InputError, list[Path]] = defaultdict(list)
    for file, found in pairs.items():
        claims[found].append(file)
    for claimed, rivals in claims.items():
        if len(rivals) > 1:
            problem = f"{rivals[0]} and {rivals[1]} are both for {claimed}; give a folder with one file for each image"
            pairs |= dict.fromkeys(rivals, InputError(problem))
    return pairs


def _folders(paths: Iterable[Path]) -> list[str]:
    parents = {absolute(parent) for parent in {path.parent for path in paths}}
    return [name for parent in parents for part in parent.parts if not _ROLES.fullmatch(name := _key(part))]


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
