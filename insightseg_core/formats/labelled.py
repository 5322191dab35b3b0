"""Finished labels, whatever file they came from, and the images that they belong to."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from insightseg_core.data.images import Picture, decode_picture, find_images, read_picture
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.regions import KeyPoint, Region
from insightseg_core.errors import InputError

_Mark = TypeVar("_Mark", Region, KeyPoint)


@dataclass(frozen=True)
class Truth:
    """What people marked in one image, at its full size."""

    regions: tuple[Region, ...]
    ignored: tuple[Region, ...] = ()
    """Areas that teach nothing about their label, or about any if it is empty."""
    points: tuple[KeyPoint, ...] = ()
    """Objects that were marked and not outlined."""
    unasked: frozenset[str] = frozenset()
    """The keys of the labels that its annotator may not have been offered, and about which it says nothing."""

    def asked(self, policy: Policy) -> Policy | None:
        labels = [label for label in policy.labels if label_key(label) not in self.unasked]
        return policy.only(labels) if labels else None

    def joined(self, old: str, new: str) -> Truth:
        """With the label `old` counted as `new`."""

        def renamed(marks: tuple[_Mark, ...]) -> tuple[_Mark, ...]:
            return tuple(replace(it, label=new) if label_key(it.label) == label_key(old) else it for it in marks)

        unasked = self.unasked if label_key(old) in self.unasked else self.unasked - {label_key(new)}
        return Truth(renamed(self.regions), renamed(self.ignored), renamed(self.points), unasked)

    def under(self, policy: Policy) -> Truth:
        """Only the policy's labels, in its spelling."""
        unnamed = [r.mask for r in self.ignored if not r.label]
        area = Mask.union(unnamed[0].shape, unnamed) if unnamed else None
        named = [Region(label, area) for label in policy.labels] if area else []
        regions, ignored = (
            tuple(replace(r, label=label) for r in group if (label := policy.find(r.label)))
            for group in (self.regions, (*self.ignored, *named))
        )
        return replace(self, regions=regions, ignored=ignored)


@dataclass(frozen=True)
class Example:
    """A labelled image. Pixels and masks are decoded on demand, so that a set of any size fits in memory."""

    name: str
    source: Path | bytes
    truth: Callable[[Shape], Truth]
    teacher: str = ""
    time: float | None = None
    """When it was labelled, if the file says."""
    ground_truth: bool = False
    seconds: float | None = None
    """How long it took to label, if the file says."""

    def load(self, policy: Policy) -> tuple[Picture, Truth]:
        picture = read_picture(self.source) if isinstance(self.source, Path) else decode_picture(self.source, self.name)
        try:
            return picture, self.truth(picture.shape).under(policy)
        except InputError as error:
            raise type(error)(f"{self.name}: {error}") from error


class ImageFolder:
    """Finds the files that annotations name. It never leaves its folder, whatever a name says."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = path if path.is_dir() else path.parent
        self._files: dict[str, Path] = {}
        self._by_ending: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
        for file in find_images(path):
            self._files[self.name_of(file)] = file
            parts = _parts(self.name_of(file))
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(file)

    @property
    def files(self) -> list[Path]:
        return list(self._files.values())

    def name_of(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix()

    def match(self, names: Iterable[str]) -> dict[str, Path | InputError]:
        """The file for each name. Where different names lead to one file, it goes only to the one that fits best."""
        matches = {name: self._find(name) for name in names}
        claims: defaultdict[Path, dict[tuple[str, ...], int]] = defaultdict(dict)
        for name, file in matches.items():
            if isinstance(file, Path):
                claims[file][_parts(name)] = self._fit(name, file)
        for name, file in matches.items():
            if isinstance(file, Path):
                best = max(claims[file].values()) if len(claims[file]) > 1 else None
                if best is not None and [p for p, fit in claims[file].items() if fit == best] != [_parts(name)]:
                    matches[name] = InputError(f"{name}: not in {self.path} (its {file.name} may be another image's)")
        return matches

    def _find(self, name: str) -> Path | InputError:
        """A name may have more leading folders than the file's path here, or fewer, but never other ones."""
        if name in self._files:
            return self._files[name]
        parts = _parts(name)
        for start in range(len(parts)):
            candidates = self._by_ending.get(parts[start:], [])
            whole = [file for file in candidates if len(file.parts) - len(self.root.parts) == len(parts) - start]
            if found := whole or (candidates if start == 0 else []):
                if len(found) == 1:
                    return found[0]
                some = " or ".join(self.name_of(file) for file in found[:3])
                return InputError(f"{name} could be {some}; give its folder in the annotations")
        return InputError(f"{name}: no such image in {self.path}")

    def _fit(self, name: str, file: Path) -> int:
        """In how many trailing path components the name agrees with where the file really is."""
        pairs = zip(reversed(_parts(name)), reversed(_parts(file.absolute().as_posix())), strict=False)
        return [*(ours == theirs for ours, theirs in pairs), False].index(False)


def _parts(name: str) -> tuple[str, ...]:
    """Path components, without what differs between Windows, macOS and Linux: separators, case and accents' form."""
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/").casefold()).parts
