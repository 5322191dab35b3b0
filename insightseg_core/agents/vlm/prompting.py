"""Instructions come from text files. Whatever a user or a model wrote goes beside them, as JSON."""

import json
import re
from importlib.resources import files
from string import Template

from insightseg_core.agents.vlm.boxes import View

_MOST_CHARACTERS = 2_000  # of one rule, note or insight


def instructions(name: str, view: View) -> str:
    folder = files("insightseg_core.agents.vlm") / "prompts"
    text = "\n".join((folder / f"{part}.txt").read_text("utf-8") for part in (name, "data"))
    return Template(text).substitute(box=view.convention.key, box_format=view.box_format)


def quoted(**data: object) -> str:
    """JSON in which nothing can end a string early, or pass for a chat template's <|token|> or [TOKEN]."""
    text = json.dumps(_clipped(data), ensure_ascii=False)
    text = re.sub(r"<(?![\s\d=])|\[(?=/?[A-Z_]+\])|[\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return f"DATA:\n{text}"


def _clipped(value: object) -> object:
    if isinstance(value, dict):
        return {key: _clipped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_clipped(item) for item in value]
    return value[:_MOST_CHARACTERS] if isinstance(value, str) else value
