"""The label configs in `label_config/`, filled with a project's labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from insightseg.label_studio.config import PAINTED, Tool, parse_config
from insightseg_core.data.policy import Policy, label_key

_PACKAGE = Path(__file__).parents[1]
_COLOURS = ("#2F6FED", "#E6194B", "#2BA84A", "#F5C211", "#911EB4", "#00A6B8", "#F032E6", "#F58231", "#9A6324")
_CROWD = "crowd"
_HIDDEN_UNTIL_SELECTED = f".{_CROWD}:not(:has(.lsf-label_selected)) {{ display: none; }}"  # it repeats the labels
_COPIED = ("value", "alias", "background")


def template(labels: Sequence[str], control: str = Tool.BRUSH) -> str:
    # A wheel holds the folder inside the package, and a checkout at its top.
    folder = next(path for top in (_PACKAGE, _PACKAGE.parents[1]) if (path := top / "label_config").is_dir())
    root = etree.fromstring((folder / f"{Tool(control)}.xml").read_bytes())
    holders = root.xpath("//*[Label]")
    for holder in holders:
        holder[:] = []
    return _add_labels(root, holders, labels)


def with_labels(xml: str, labels: Sequence[str]) -> str:
    """A config with those of `labels` added that it lacks."""
    root = etree.fromstring(xml.strip().encode(), etree.XMLParser(resolve_entities=False))
    return _add_labels(root, root.xpath("//*[Label]"), labels)


def with_polygons(xml: str) -> str:
    """A config of painted regions with a polygon control too, which shows the crowds that the first cannot hold."""
    config = parse_config(xml)
    if config.overflow or _CROWD in config.tag_names or not any(o.tool in PAINTED for o in config.outputs.values()):
        return xml
    root = etree.fromstring(xml.strip().encode(), etree.XMLParser(resolve_entities=False))
    painted = root.xpath("//*[Label]")[0]
    view = etree.Element("View", className=_CROWD)
    etree.SubElement(view, "Style").text = _HIDDEN_UNTIL_SELECTED
    names = {"name": _CROWD, "toName": config.image_name}
    polygons = etree.SubElement(view, "PolygonLabels", names, smart="false", strokeWidth="1", opacity="0.5")
    for label in painted.iter("Label"):
        etree.SubElement(polygons, "Label", {key: label.get(key) for key in _COPIED if label.get(key)})
    painted.addnext(view)
    etree.indent(root)
    return str(etree.tostring(root, encoding="unicode"))


def _add_labels(root: Any, holders: list[Any], labels: Sequence[str]) -> str:
    for holder in holders:
        present = {label_key(child.get("value", "")) for child in holder.iter("Label")}
        for label in (label for label in Policy(tuple(labels)).labels if label_key(label) not in present):
            etree.SubElement(holder, "Label", value=label, background=_COLOURS[len(holder) % len(_COLOURS)])
    etree.indent(root)
    return str(etree.tostring(root, encoding="unicode"))
