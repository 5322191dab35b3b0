"""The label configs in `label_config/`, filled with a project's labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lxml import etree

from insightseg.label_studio.config import Tool
from insightseg_core.data.policy import Policy, label_key

_PACKAGE = Path(__file__).parents[1]
_COLOURS = ("#2F6FED", "#E6194B", "#2BA84A", "#F5C211", "#911EB4", "#00A6B8", "#F032E6", "#F58231", "#9A6324")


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


def _add_labels(root: Any, holders: list[Any], labels: Sequence[str]) -> str:
    for holder in holders:
        present = {label_key(child.get("value", "")) for child in holder.iter("Label")}
        for label in (label for label in Policy(tuple(labels)).labels if label_key(label) not in present):
            etree.SubElement(holder, "Label", value=label, background=_COLOURS[len(holder) % len(_COLOURS)])
    etree.indent(root)
    return str(etree.tostring(root, encoding="unicode"))
