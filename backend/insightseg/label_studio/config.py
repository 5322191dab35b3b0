"""What a project's label config asks for: which image, which labels, and the control that draws each."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache, reduce
from typing import Any

from lxml import etree

from insightseg_core.data.policy import Policy, label_key
from insightseg_core.errors import InputError
from insightseg_core.guidelines.reading import parse_policy

REPORT_TAG = "insightseg"
"""A `<TextArea>` of this name shows what a prediction left out."""

_VARIABLE = re.compile(r"\$([\w\[\].]+)")


class Tool(StrEnum):
    """The controls that predictions are drawn with. A label that several offer goes to the first of these."""

    BRUSH = "brush"
    BITMASK = "bitmask"
    POLYGON = "polygon"
    RECTANGLE = "rectangle"


PAINTED = (Tool.BRUSH, Tool.BITMASK)


@dataclass(frozen=True)
class Output:
    """How regions of one label are written."""

    label: str
    stored: str
    """What results hold: the label's alias if it has one."""
    hint: str
    tool: Tool
    control: str
    labels_control: str | None
    """The `<Labels>` tag beside a bare control; None for a `…Labels` tag."""


@dataclass(frozen=True, eq=False)
class LabelConfig:
    image_name: str
    image_value: str
    outputs: Mapping[str, Output]
    """By label."""
    meanings: Mapping[tuple[str, str], str]
    """The label that a control's name and a stored value stand for."""
    prompt_controls: frozenset[str]
    """Controls that only prompt the smart tools."""
    has_report: bool
    tag_names: frozenset[str]
    overflow: Mapping[str, Output]
    """By label: a polygon control that also offers it, for the regions past the editor's limit on painted ones."""

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.outputs)

    def data_for(self, url: str) -> Any:
        """A task's data with an image's address at the place that the config reads it from."""
        data: Any = url
        for index, key in reversed(re.findall(r"\[(\d{1,3})\]|(\w+)", _VARIABLE.findall(self.image_value)[0])):
            data = {key: data} if key else [data] * (int(index) + 1)
        return data

    def meaning(self, control: str, stored: str) -> str | None:
        """Imported annotations may spell a label in another letter case."""
        wanted = control, label_key(stored)
        alike = (label for (name, value), label in self.meanings.items() if (name, label_key(value)) == wanted)
        return self.meanings.get((control, stored)) or next(alike, None)

    def policy(self, instructions: str = "") -> Policy:
        return parse_policy(self.labels, instructions, {label: output.hint for label, output in self.outputs.items()})

    @property
    def lost_in_export(self) -> list[str]:
        """The bare controls whose regions Label Studio's COCO and YOLO exports leave out, or miss the mask of."""
        bare = (
            output for output in self.outputs.values() if output.labels_control and output.tool is not Tool.RECTANGLE
        )
        return list(dict.fromkeys(output.tool.title() for output in bare))

    def image_url(self, data: Mapping[str, Any]) -> str:
        def lookup(variable: re.Match[str]) -> str:
            found = data.get(variable[1]) or reduce(_child, re.findall(r"\w+", variable[1]), data)
            # Files imported before the config was saved lie under "$undefined$".
            value = data.get("$undefined$") if found is None else found
            if not isinstance(value, str | int) or value == "":
                raise InputError(f'its data has no image address under "{variable[1]}"')
            return str(value)

        return _VARIABLE.sub(lookup, self.image_value).strip()


def _child(value: Any, key: str) -> Any:
    """One step of a path such as `views[0].src`."""
    if isinstance(value, list):
        return value[int(key)] if key.isdecimal() and int(key) < len(value) else None
    return value.get(key) if isinstance(value, Mapping) else None


@dataclass(frozen=True)
class _Tag:
    """A tag with its kind and attribute names in lower case, as the editor reads them."""

    kind: str
    attributes: dict[str, str]
    labels: list[dict[str, str]]
    repeated: bool

    @property
    def name(self) -> str:
        return self.attributes.get("name", "")

    @property
    def prompts_only(self) -> bool:
        return self.attributes.get("smartonly", "").lower() == "true"

    def points_at(self, image: _Tag) -> bool:
        return image.name in (name.strip() for name in self.attributes.get("toname", "").split(","))


@lru_cache(maxsize=64)
def parse_config(xml: str) -> LabelConfig:
    tags = _read_tags(xml)
    images = [tag for tag in tags if tag.kind == "image"]
    if not images:
        raise InputError('the label config has no <Image> tag; add <Image name="image" value="$image"/>')
    for image in images:
        controls = [tag for tag in tags if tag.points_at(image)]
        if outputs := _choose_outputs(controls):
            break
    else:
        raise InputError(
            f'the label config has no <BrushLabels toName="{images[0].name}"> with a <Label> in it; add one, or '
            "<BitmaskLabels>, <PolygonLabels> or <RectangleLabels>, or <Labels> beside <Brush>, <Bitmask>, "
            "<Polygon> or <Rectangle>"
        )
    if image.repeated:
        raise InputError(
            f'<Image name="{image.name}"> is in a <Repeater>, which is not supported; make a task of each image'
        )
    if not _VARIABLE.search(image.attributes.get("value", "")):
        raise InputError(f'<Image name="{image.name}"> needs value="$field"; a valueList of images is not supported')
    names = _by_name(outputs)
    meanings = {
        (control.name, _stored(label)): output.label
        for control in controls
        for label in control.labels
        if (output := _find(names, label))
    }
    config = LabelConfig(
        image.name,
        image.attributes["value"],
        {output.label: output for output in outputs},
        meanings,
        frozenset(control.name for control in controls if control.prompts_only),
        any(control.kind == "textarea" and control.name == REPORT_TAG for control in controls),
        frozenset(tag.name for tag in tags if tag.name),
        _choose_overflow(controls, names),
    )
    Policy(tuple(output.label for output in outputs))  # refuses labels that differ only in case, and too many
    return config


def _read_tags(xml: str) -> list[_Tag]:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, encoding="utf-8")
    try:
        root = etree.fromstring(xml.strip().encode(errors="replace"), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"the label config is not valid XML: {error}") from error

    def attributes(element: Any) -> dict[str, str]:
        return {name.lower(): value for name, value in element.attrib.items()}

    def labels(element: Any) -> list[dict[str, str]]:
        found = (attributes(child) for child in element.iter("*") if child.tag.lower() == "label")
        return [label for label in found if label.get("value", "").strip()]

    def tag(element: Any) -> _Tag:
        own, repeated = attributes(element), any(up.tag.lower() == "repeater" for up in element.iterancestors())
        return _Tag(element.tag.lower(), own, labels(element) if "toname" in own else [], repeated)

    return [tag(element) for element in root.iter("*")]


def _choose_outputs(controls: list[_Tag]) -> list[Output]:
    outputs: list[Output] = []
    for tool, control, source in _drawing_controls(controls):
        taken = _by_name(outputs)
        beside = None if source is control else source.name
        outputs += [
            Output(label["value"], _stored(label), label.get("hint", ""), tool, control.name, beside)
            for label in source.labels
            if label_key(label["value"]) not in taken and not (tool is Tool.RECTANGLE and _prompts_for(taken, label))
        ]
    return outputs


def _choose_overflow(controls: list[_Tag], names: Mapping[str, Output]) -> dict[str, Output]:
    overflow: dict[str, Output] = {}
    for tool, control, source in _drawing_controls(controls):
        for label in source.labels if tool is Tool.POLYGON else ():
            if (first := _find(names, label)) and first.tool in PAINTED:
                beside = None if source is control else source.name
                overflow.setdefault(first.label, Output(first.label, _stored(label), "", tool, control.name, beside))
    return overflow


def _drawing_controls(controls: list[_Tag]) -> Iterator[tuple[Tool, _Tag, _Tag]]:
    """Each tool in order of preference, with its control and the tag that holds its labels."""
    for tool in Tool:
        for control in controls:
            if control.kind == f"{tool}labels" and not control.prompts_only:
                yield tool, control, control
            elif control.kind == tool and not control.prompts_only:
                yield from ((tool, control, source) for source in controls if source.kind == "labels")


def _prompts_for(names: Mapping[str, Output], label: dict[str, str]) -> bool:
    """Whether a box's label stands, by its alias, for a label that has a mask."""
    return (output := _find(names, label)) is not None and output.tool is not Tool.RECTANGLE


def _stored(label: dict[str, str]) -> str:
    return label.get("alias") or label["value"]


def _by_name(outputs: list[Output]) -> dict[str, Output]:
    return {label_key(output.label): output for output in outputs}


def _find(names: Mapping[str, Output], label: dict[str, str]) -> Output | None:
    return names.get(label_key(label["value"])) or names.get(label_key(_stored(label)))
