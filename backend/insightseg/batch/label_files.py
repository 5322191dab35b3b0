"""Labels that are a file for each image: masks, YOLO and LabelMe."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from insightseg.batch.running import Failures
from insightseg.terminal import err, plain, progress, warn
from insightseg.wording import count
from insightseg_core.data.masks import Shape
from insightseg_core.data.policy import label_key
from insightseg_core.errors import InputError
from insightseg_core.formats import yolo
from insightseg_core.formats.labelled import Example, ImageFolder, Truth
from insightseg_core.formats.labelme import labelme_truth, read_labelme
from insightseg_core.formats.layouts import Kind, Layout, find_layout
from insightseg_core.formats.legends import find_legend, from_data, listed, read_yaml, spellings
from insightseg_core.formats.mask_pixels import present, read_mask_pixels, without_legend
from insightseg_core.formats.pairing import absolute, is_named_as_labels, pair
from insightseg_core.formats.png_masks import INSTANCE_LABELS, MaskCode, mask_truth, read_instance_labels

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class LabelFiles:
    labels: tuple[str, ...]
    examples: list[Example]
    unused: frozenset[str]
    masks: frozenset[Path]
    """The absolute paths of the images that are labels."""


@dataclass(frozen=True)
class _Read:
    labels: Sequence[str]
    used: Collection[str]
    truths: Mapping[Path, Callable[[Shape], Truth]]
    """By file of labels."""
    source: str = ""
    """Of the labels' names."""


def read_label_files(
    images: Path, annotations: Path, failures: Failures, names: Sequence[str], *, complete: bool
) -> LabelFiles:
    """Each file is read here for its labels, and again when its masks are wanted. `names` stand in for a legend."""
    folder = ImageFolder(images)
    layout = find_layout(annotations, folder)
    masks = layout.masks
    photos = [file for file in folder.files if absolute(file) not in masks]
    documents = _scan(layout.files, _summary, failures) if layout.kind is Kind.LABELME else {}
    found = pair(layout.files, photos, folder.root, {file: name for file, (name, _) in documents.items()})
    if images.is_dir():
        failures.add_alike([*dict.fromkeys(str(it) for it in found.values() if isinstance(it, InputError))])
    pairs = {file: image for file, image in found.items() if isinstance(image, Path)}
    if not pairs:
        raise InputError(f"none of the {layout.kind} files of {annotations} is named as an image in {images}")
    if images.is_dir() and (elsewhere := len(layout.files) - len(found)):
        warn(f"left out {count(elsewhere, 'file')} of {annotations} in folders that {images} does not have")

    if layout.kind is Kind.LABELME:
        files = [file for file in pairs if file in documents]
        used = spellings(label for file in files for label in documents[file][1]).values()
        read = _Read(sorted(used), used, {file: partial(labelme_truth, file) for file in files})
    elif layout.kind is Kind.YOLO:
        read = _yolo(layout, pairs, names, failures)
    else:
        read = _masks(layout, pairs, folder, names, failures)
    named = f", with the labels of {read.source}" if read.source else ""
    err.print(plain(f"Found {count(len(read.truths), f'{layout.kind} file')} in {annotations}{named}."))

    truths = {pairs[file]: truth for file, truth in read.truths.items()}
    bare = _without_labels([it for it in photos if not is_named_as_labels(it, folder.root)], pairs.values(), layout)
    if bare and not complete:
        warn(
            f"left out {count(len(bare), 'image')} with no {layout.kind} file, such as {bare[0]}, which may not have "
            "been labelled yet. If there is nothing to label in them, give --complete"
        )
    elif bare and images.is_dir() and len(pairs) < len(found):
        warn(f"left out {count(len(bare), 'image')} with no {layout.kind} file, as one of those above may be theirs")
    else:
        truths |= dict.fromkeys(bare, _nothing)
    examples = [Example(folder.name_of(image), image, truths[image]) for image in photos if image in truths]
    labels, drawn = spellings(read.labels), {*map(label_key, read.used)}
    unused = frozenset(label for key, label in labels.items() if key not in drawn and not complete)
    return LabelFiles(tuple(labels.values()), examples, unused, masks)


def _yolo(layout: Layout, files: Collection[Path], names: Sequence[str], failures: Failures) -> _Read:
    config = read_yaml(layout.config) if layout.config else {}
    if "kpt_shape" in config:
        raise InputError(f"{layout.config} is for key points, which are not read; give segmentation or boxes")
    if layout.config and config.get("names"):
        legend = from_data(layout.config, config["names"])
    else:
        legend = find_legend(layout.folder, layout.others, levels=2) or listed("--labels", names)
    if not legend.names:
        raise InputError(
            f"no file names the classes of {layout.folder}; give the set's data.yaml instead, or name them from 0 up "
            "in a classes.txt or with --labels"
        )

    def classes(file: Path) -> set[str]:
        numbers = {line.number for line in yolo.read_yolo(file)}
        if unknown := numbers - legend.numbers.keys():
            raise InputError(f"{file}: {legend.source} has no name for class {min(unknown)}; classes count from 0")
        return {legend.numbers[number] for number in numbers}

    used = _scan(files, classes, failures)
    truths = {file: partial(yolo.yolo_truth, file, legend.numbers) for file in used}
    return _Read(legend.names, set().union(*used.values()), truths, legend.source)


def _masks(
    layout: Layout, pairs: Mapping[Path, Path], folder: ImageFolder, names: Sequence[str], failures: Failures
) -> _Read:
    if (listing := layout.folder / INSTANCE_LABELS).is_file():
        labels, code_of = read_instance_labels(listing)
        codes, source = _scan(pairs, code_of, failures), str(listing)
        used = {label for code in codes.values() for label in code.labels}
    elif legend := find_legend(layout.folder, layout.others, levels=1):
        code = MaskCode.from_legend(legend, pairs)
        held = _scan(pairs, lambda file: {*code.read(read_mask_pixels(file))[1].values()}, failures)
        labels, codes, source, used = code.labels, dict.fromkeys(held, code), legend.source, set().union(*held.values())
        if held and code.counted_from_one and labels[-1] not in used:
            raise InputError(
                f"it is not clear whether {source} counts from 0 or from 1; start it with `background`, or put each "
                "name's number before it"
            )
    else:
        values = _scan(pairs, lambda file: present(without_legend(read_mask_pixels(file))), failures)
        if not values:
            raise InputError(f"no mask in {layout.folder} could be read")
        code = MaskCode.from_labels(names, values.values())
        labels, codes, source = list(names), dict.fromkeys(values, code), "--labels"
        used = {code.numbers[value] for own in values.values() for value in own}
        if list(code.numbers.values()).count(names[0]) > 1:
            warn(f"each value in a mask counts as one {names[0]}; if the values are classes, name them all")
    paired = pair(layout.objects, [*pairs.values()], folder.root)
    objects = {image: file for file, image in paired.items() if isinstance(image, Path)}
    truths = {file: partial(mask_truth, file, it, objects.get(pairs[file]), pairs[file]) for file, it in codes.items()}
    return _Read(labels, used, truths, source)


def _scan(files: Collection[Path], read: Callable[[Path], _Found], failures: Failures) -> dict[Path, _Found]:
    """What is found in each file that can be read. The others are failures."""
    found, problems = {}, []
    with progress() as bar:
        for file in bar.track(files, description="Checking labels"):
            try:
                found[file] = read(file)
            except InputError as error:
                problems.append(error if str(file) in str(error) else f"{file}: {error}")
    failures.add_alike(problems)
    return found


def _summary(file: Path) -> tuple[str, list[str]]:
    """Not the whole of a LabelMe file, which may hold its image."""
    document = read_labelme(file)
    return document.image_name, document.labels


def _without_labels(photos: Sequence[Path], labelled: Collection[Path], layout: Layout) -> list[Path]:
    """An image that has a YOLO file, and that the splits do not list, is no part of the set."""
    taken = set(labelled)
    return [it for it in photos if it not in taken and not (layout.config and yolo.label_file_of(it).exists())]


def _nothing(_: Shape) -> Truth:
    return Truth(())
