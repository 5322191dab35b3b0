"""Masks as images, in which a pixel's value is its class or its object."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np
import scipy

from insightseg_core.data.limits import check_regions
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Region
from insightseg_core.errors import InputError
from insightseg_core.formats.checks import within_limits
from insightseg_core.formats.labelled import Truth
from insightseg_core.formats.legends import BACKGROUND, VOID, Legend
from insightseg_core.formats.mask_pixels import (
    COLOUR,
    MaskPixels,
    Values,
    describe,
    encode,
    fitted_to,
    present,
    read_mask_pixels,
    sharpened,
    without_legend,
)
from insightseg_core.formats.records import Record, parse
from insightseg_core.formats.text_files import read_json

INSTANCE_LABELS = "instances.json"
"""Beside instance masks: all `labels`, and for each of the `masks` the label of its objects 1, 2 and so on."""

_NOTHING, _IGNORED = "\0background", "\0void"  # no label has a control character
_VOID_NUMBER = 255
_LEAST_GREY = 32  # values from here up were chosen to be seen, as 127 and 255 are for two classes
_VOID_COLOUR = int(encode((224, 224, 192)))  # number 255 in the palette of Pascal VOC
_UNLABELLED = frozenset({"unlabeled", "unlabelled"})


class _InstanceLabels(Record):
    labels: list[str]
    masks: dict[str, list[str]]


@dataclass(frozen=True)
class MaskCode:
    """What the values in a set of masks mean."""

    numbers: Mapping[int, str]
    colours: Mapping[int, str] = field(default_factory=dict)
    source: str = ""
    """The legend, if there is one."""
    instances: bool = False
    """Each value is one object. Otherwise it is a class, and each of its connected pieces is one."""
    counted_from_one: bool = False
    """The legend only lists names, and not the background's."""

    @classmethod
    def from_legend(cls, legend: Legend, files: Iterable[Path]) -> MaskCode:
        """A list of names counts from 1, unless it starts with the background.

        A legend's only class is white, unless one of the `files` has its number.
        """
        start = int(legend.listed and label_key(legend.names[0]) not in BACKGROUND | VOID | _UNLABELLED)
        numbers = {number + start: name for number, name in legend.numbers.items()}
        colours = {int(encode(colour)): name for colour, name in legend.colours.items()}
        numbers, colours = (_with_defaults(names) if names else {} for names in (numbers, colours))
        code = cls(numbers, colours, legend.source, counted_from_one=bool(start))
        if code.labels == [numbers.get(1)] and not colours and not any(map(_has_ones, files)):
            return replace(code, numbers={0: _NOTHING, _VOID_NUMBER: numbers[1]})
        return code

    @classmethod
    def from_labels(cls, labels: Sequence[str], found: Collection[Collection[int]]) -> MaskCode:
        """For masks with no legend, each of which was `found` to hold some values."""
        values = {value for own in found for value in own} - {0}
        if not labels:
            raise InputError(
                f"no file says what the masks' values ({describe(values | {0})}) stand for; name them with --labels, "
                'or in a labels.json beside the masks, such as {"1": "Person", "2": "Car"}'
            )
        if reserved := [label for label in labels if label_key(label) in BACKGROUND | VOID]:
            raise InputError(f"leave {reserved[0]} out of --labels: 0 is the background, and the first label is 1")
        beside_others = any(_VOID_NUMBER in own and len({*own} - {0}) > 1 for own in found)
        if beside_others and min(values) < _LEAST_GREY and _VOID_NUMBER - 1 not in values:
            values -= {_VOID_NUMBER}
        if len(labels) == 1:
            several = any(len(values.intersection(own)) > 1 for own in found)
            return cls(_with_defaults(dict.fromkeys(values, labels[0])), instances=several)
        if max(values, default=0) <= len(labels):
            return cls(_with_defaults(dict(enumerate(labels, 1))))
        if len(values) == len(labels) and max(values) < COLOUR:
            return cls(_with_defaults(dict(zip(sorted(values), labels, strict=True))))
        raise InputError(
            f"the masks hold the values {describe(values)}, and it is not clear which of --labels each is; name them "
            'in a labels.json beside the masks, such as {"1": "Person", "#ff0000": "Car"}'
        )

    @property
    def labels(self) -> list[str]:
        names = (*self.numbers.values(), *self.colours.values())
        return [name for name in dict.fromkeys(names) if name not in (_NOTHING, _IGNORED)]

    def read(self, pixels: MaskPixels) -> tuple[Values, Mapping[int, str]]:
        """A mask's values, with the name of each that occurs."""
        if not self.source:
            values = without_legend(pixels)
            return values, {value: self.numbers[value] for value in present(values)}
        readings = [(pixels.shown, self.colours), (pixels.numbers, self.numbers), (pixels.shown, self.numbers)]
        readings = [(values, names) for values, names in readings if names]
        if self.colours and self.numbers.keys() != self.colours.keys():  # a legend may have some of each
            readings.append((pixels.shown, {**self.numbers, **self.colours}))
        if pixels.indices is not None and not pixels.numbered_palette:
            readings.insert(0, (pixels.levels, {it: name for it, name in self.numbers.items() if name != _IGNORED}))
        for values, names in readings:
            if (found := present(values)) <= names.keys():
                return values, {value: names[value] for value in found}
        names = self.colours or self.numbers
        known = [
            value for value, name in names.items() if name != _IGNORED or value not in (_VOID_NUMBER, _VOID_COLOUR)
        ]
        if (sharp := sharpened(pixels.shown, known, lossy=pixels.lossy)) is not None:
            return sharp, {value: names[value] for value in present(sharp)}
        unknown = present(pixels.shown if self.colours else pixels.numbers) - names.keys()
        raise InputError(f"{self.source} has no name for its values {describe(unknown)}")


def mask_truth(file: Path, code: MaskCode, objects: Path | None, image: Path, shape: Shape) -> Truth:
    """`objects` is an instance mask that divides the classes of `file`, as in Pascal VOC."""
    values, names = code.read(read_mask_pixels(file))
    values = fitted_to(values, shape, image)
    wanted = [value for value, name in names.items() if name != _NOTHING]
    marks = [Region(names[value], mask) for value, mask in _by_value(values, wanted)]
    void = Mask.union(shape, (it.mask for it in marks if it.label == _IGNORED))
    regions = [it for it in marks if it.label != _IGNORED]
    if objects:
        regions = _divided(regions, fitted_to(read_mask_pixels(objects).numbers, shape, image))
    elif not code.instances:
        regions = _in_pieces(regions)
    return Truth(tuple(regions), (Region("", void),) if void else ())


def read_instance_labels(path: Path) -> tuple[list[str], Callable[[Path], MaskCode]]:
    """The labels in an `INSTANCE_LABELS` file, and the code of each mask beside it."""
    document = read_json(path)
    try:
        listing = parse(_InstanceLabels, document)
    except InputError as error:
        raise InputError(f"{path} does not list the labels of instance masks: {error}") from error

    def code_of(file: Path) -> MaskCode:
        if (own := listing.masks.get(file.relative_to(path.parent).as_posix())) is None:
            raise InputError(f"{path} does not list {file}")
        return MaskCode({0: _NOTHING, **dict(enumerate(own, 1))}, source=str(path), instances=True)

    return listing.labels, code_of


def _has_ones(file: Path) -> bool:
    try:
        found = present(read_mask_pixels(file).levels)
    except InputError:
        return False  # it is reported when its labels are read
    return 1 in found and found <= {0, 1, _VOID_NUMBER}


def _with_defaults(names: Mapping[int, str]) -> dict[int, str]:
    def meant(value: int, name: str) -> str:
        if label_key(name) in _UNLABELLED:
            return _IGNORED if value else _NOTHING
        return _NOTHING if label_key(name) in BACKGROUND else _IGNORED if label_key(name) in VOID else name

    given = {value: meant(value, name) for value, name in names.items()}
    return given | {
        value: name
        for value, name in {0: _NOTHING, _VOID_NUMBER: _IGNORED, _VOID_COLOUR: _IGNORED}.items()
        if value not in given
    }


def _by_value(values: Values, wanted: Collection[int]) -> Iterator[tuple[int, Mask]]:
    check_regions(len(wanted), "the mask")
    keys = np.array(sorted(present(values)))
    ranks = np.searchsorted(keys, values).astype(np.int32) + 1
    windows = dict(zip(keys.tolist(), scipy.ndimage.find_objects(ranks), strict=True))
    shape = values.shape[0], values.shape[1]
    masks = (
        Mask.from_crop(shape, rows.start, columns.start, values[rows, columns] == value)
        for value in sorted(wanted)
        for rows, columns in [windows[value]]
    )
    return zip(sorted(wanted), within_limits(masks), strict=True)


def _in_pieces(regions: Sequence[Region]) -> list[Region]:
    check_regions(sum(cv2.connectedComponents(it.mask.pixels.view(np.uint8))[0] - 1 for it in regions), "the mask")
    return [Region(region.label, piece) for region in regions for piece in region.mask.pieces()]


def _divided(classes: Sequence[Region], objects: Values) -> list[Region]:
    """Each object's share of each class, and then the pieces that are in no object."""
    regions, rest = [], []
    for region in classes:
        left, top, right, bottom = region.mask.xyxy
        inside = np.where(region.mask.pixels, objects[top:bottom, left:right], 0)
        for _, part in _by_value(inside, present(inside) - {0}):
            regions.append(Region(region.label, Mask(region.mask.shape, top + part.top, left + part.left, part.pixels)))
        if remainder := Mask.from_crop(region.mask.shape, top, left, region.mask.pixels & (inside == 0)):
            rest.append(Region(region.label, remainder))
    regions += _in_pieces(rest)
    check_regions(len(regions), "the mask")
    return regions
