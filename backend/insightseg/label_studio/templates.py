"""The label configs in `label_config/`, filled with a project's labels."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

from lxml import etree

from insightseg.label_studio.config import Tool
from insightseg_core.errors import InputError
from insightseg_core.guidelines import Policy

_PACKAGE = Path(__file__).parents[1]
_COLOURS = ("#E6194B", "#2F6FED", "#2BA84A", "#F58231", "#911EB4", "#00A6B8", "#F032E6", "#B8A000", "#9A6324")


def template(labels: Sequence[str], control: str = Tool.BRUSH) -> str:
    # A wheel holds the folder inside the package, and a checkout at its top.
    folder = next(path for top in (_PACKAGE, _PACKAGE.parents[1]) if (path := top / "label_config").is_dir())
    root = etree.fromstring((folder / f"{Tool(control)}.xml").read_bytes())
    for holder in root.xpath("//*[Label]"):
        holder[:] = []
        for label, colour in zip(Policy(tuple(labels)).labels, cycle(_COLOURS)):
            try:
                etree.SubElement(holder, "Label", value=label, background=colour)
            except ValueError as error:
                raise InputError(f"the label {label!r} holds a control character") from error
    etree.indent(root)
    return str(etree.tostring(root, encoding="unicode"))
