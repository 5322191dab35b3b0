"""Reading the regions that an annotator submitted."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from insightseg.label_studio.config import REPORT_TAG, LabelConfig, Tool
from insightseg.label_studio.crowds import not_shown
from insightseg.label_studio.remarks import annotators_words
from insightseg.label_studio.shapes import has_area, is_rectangle, read_mask, to_pixels
from insightseg_core.data.limits import MAX_PIXELS, check_regions
from insightseg_core.data.masks import Mask, Shape
from insightseg_core.data.regions import KeyPoint, Layout, Region
from insightseg_core.errors import InputError, LimitError

Entries = Sequence[Mapping[str, Any]]

_MAX_MASK_PIXELS = 10 * MAX_PIXELS  # the boxes of all regions together: a few kilobytes of RLE can fill an image


def decode(result: Entries, config: LabelConfig | None, shape: Shape) -> tuple[Region, ...]:
    """The labelled areas of a result. Without a config, labels are taken as they are stored."""
    regions: list[Region] = []
    pixels = 0
    with well_formed("the annotation"):
        groups = group_by_region(result, config)
        check_regions(len(groups), "the annotation")
        for entries in groups:
            drawn = next((entry for entry in entries if has_area(entry["value"])), None)
            if drawn is None or (config and drawn.get("from_name") in config.prompt_controls):
                continue
            labels = _labels(entries, config)
            if labels and (mask := _read(drawn, shape)):
                if (pixels := pixels + mask.pixels.size) > _MAX_MASK_PIXELS:
                    raise LimitError(f"the annotation's masks cover over {_MAX_MASK_PIXELS // 10**6} megapixels")
                identity, note, box_only = str(drawn.get("id", "")), _note(entries), is_rectangle(drawn["value"])
                regions += [Region(label, mask, id=identity, note=note, box_only=box_only) for label in labels]
        if config and not regions:
            _check_names(result, config)
    return tuple(region for region in regions if not _boxes_a_mask(region, regions, config))


def decode_unfinished(
    result: Entries, config: LabelConfig | None, shape: Shape, regions: Sequence[Region]
) -> tuple[tuple[Region, ...], tuple[KeyPoint, ...]]:
    """What marks an object without being one of the decoded `regions`, as areas and points. Neither is an absence.

    These are areas with no label or an unknown one, key points, open lines, prompts whose suggestion was not
    accepted, and predicted objects for which the editor had no room. Where the label is not known it is empty.
    """
    areas, points = [], []
    with well_formed("the annotation"):
        for entries in group_by_region(result, config):
            stored = stored_labels(entries)
            label = next(filter(None, (config.meaning(*key) if config else key[1] for key in stored)), "")
            if drawn := next((entry for entry in entries if has_area(entry["value"])), None):
                prompts = config is not None and drawn.get("from_name") in config.prompt_controls
                if (prompts or not _labels(entries, config)) and (mask := _read(drawn, shape)):
                    answered = is_rectangle(drawn["value"]) and any(_holds(mask, r.mask) for r in regions)
                    areas += [] if answered else [Region(label, mask)]
            value = entries[0]["value"]
            spots = [value] if "x" in value and not drawn else [] if value.get("closed") else value.get("vertices")
            if spots and entries[0].get("is_positive", True):
                x, y = to_pixels([(spot["x"], spot["y"]) for spot in spots], shape)[len(spots) // 2].tolist()
                points.append(KeyPoint(label, min(max(x, 0), shape[1] - 1), min(max(y, 0), shape[0] - 1)))
        areas += _still_not_shown(result, shape, regions)
    return tuple(areas), tuple(points)


def labels_in(result: Entries) -> list[str]:
    """The labels on a result's areas, as stored."""
    with well_formed("the annotation"):
        areas = (group for group in group_by_region(result, None) if any(has_area(e["value"]) for e in group))
        return list(dict.fromkeys(label for entries in areas for label in _labels(entries, None)))


def with_former_names(config: LabelConfig, names: Mapping[str, Iterable[str]]) -> LabelConfig:
    """A config that also reads each label under its other `names`, as older annotations store it."""
    former = {(control, name): label for (control, _), label in config.meanings.items() for name in names[label]}
    unused = {key: label for key, label in former.items() if config.meaning(*key) is None}
    return replace(config, meanings={**config.meanings, **unused})


def labels_used(result: Entries, config: LabelConfig) -> set[str]:
    """The config's labels on anything in a result."""
    with well_formed("the annotation"):
        stored = (key for entries in group_by_region(result, config) for key in stored_labels(entries))
        return {label for key in stored if (label := config.meaning(*key))}


def id_prefixes(result: Entries) -> list[str]:
    """The prefixes that `encode` may have been given for a result's ids, commonest first."""
    ids = dict.fromkeys(str(entry.get("id", "")) for entry in result)
    found = Counter(match[1] for identity in ids if (match := re.fullmatch(r"(.+)-\d+", identity)))
    return [prefix for prefix, _ in found.most_common()]


def group_by_region(result: Entries, config: LabelConfig | None) -> list[Entries]:
    """A region's shape, labels, choices and text are separate entries with one id."""
    groups: dict[object, list[Mapping[str, Any]]] = {}
    for index, entry in enumerate(result):
        if entry.get("value") and (config is None or entry.get("to_name") == config.image_name):
            groups.setdefault(entry.get("id") or index, []).append(entry)
    return list(groups.values())


def stored_labels(entries: Entries) -> list[tuple[str, str]]:
    """Each control's name with a label as stored there."""
    return [
        (entry.get("from_name", ""), str(label))
        for entry in entries
        if (kind := str(entry.get("type", "")).lower()).endswith("labels")
        for label in entry["value"].get(kind) or ()
    ]


@contextmanager
def well_formed(what: str) -> Iterator[None]:
    """Results are free-form JSON that Label Studio does not validate."""
    try:
        yield
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{what} has a malformed region ({type(error).__name__}: {error})") from error


def _still_not_shown(result: Entries, shape: Shape, regions: Sequence[Region]) -> list[Region]:
    """For each label, one area of the boxes that were left out of a crowd and in which nobody has drawn the object."""
    areas: dict[str, Mask] = {}
    layout = Layout(regions)
    for box in not_shown(result, shape):
        if box.mask and not any(_holds(box.mask, region.mask) for region in layout.near(box.mask)):
            areas[box.label] = areas.get(box.label, box.mask) | box.mask
    return [Region(label, mask) for label, mask in areas.items()]


def _check_names(result: Entries, config: LabelConfig) -> None:
    """An annotation made for another config would otherwise pass for an image with nothing in it."""
    for entry in result:
        if entry.get("value") and has_area(entry["value"]):
            for name in {entry.get("from_name"), entry.get("to_name")} - config.tag_names:
                raise InputError(f'its regions belong to a tag named "{name}", which the label config does not have')


def _labels(entries: Entries, config: LabelConfig | None) -> list[str]:
    # A region accepted from a smart tool can also carry the label of the point that prompted it.
    stored = stored_labels([entry for entry in entries if entry.get("type") != "keypointlabels"])
    labels = (config.meaning(*key) if config else key[1] for key in stored)
    return list(dict.fromkeys(label for label in labels if label))


def _read(entry: Mapping[str, Any], shape: Shape) -> Mask:
    width, height = entry.get("original_width"), entry.get("original_height")
    if width and height and abs(width * shape[0] / (height * shape[1]) - 1) > 0.02:
        raise InputError(f"a region was drawn on an image of {width}x{height}, but this one is {shape[1]}x{shape[0]}")
    return read_mask(entry["value"], shape)


def _note(entries: Entries) -> str:
    parts = [annotators_words(entry.get("meta") or {}) for entry in entries]
    for entry in entries:
        if entry.get("from_name") != REPORT_TAG:
            for key in ("choices", "text"):
                given = entry["value"].get(key) or []
                parts += [given] if isinstance(given, str) else map(str, given)
    return "; ".join(dict.fromkeys(part.strip() for part in parts if part.strip()))


def _boxes_a_mask(box: Region, regions: Sequence[Region], config: LabelConfig | None) -> bool:
    """Whether a rectangle only repeats a mask of its label, as a prompt that was left behind does."""
    if not box.box_only or (config and config.outputs[box.label].tool is Tool.RECTANGLE):
        return False
    masks = (region.mask for region in regions if region.label == box.label and not region.box_only)
    return any(mask.overlap(box.mask) >= 0.5 * mask.area for mask in masks)


def _holds(box: Mask, mask: Mask) -> bool:
    """Whether a mask is the object that a box was drawn around."""
    return Mask.from_box(mask.shape, mask.xyxy).iou(box) >= 0.5
