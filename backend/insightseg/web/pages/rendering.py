"""Fills the templates. Every value is escaped, and the pages have no script."""

import base64
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from insightseg.web.pages import words
from insightseg.wording import count
from insightseg_core.data.sentences import rule_sentence
from insightseg_core.memory.steering import MAX_SENTENCE, can_limit


def address(name: str) -> str:
    return f"/memories/{quote(name, safe='')}"


_templates = Environment(
    loader=PackageLoader("insightseg.web.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(words=words, counted=count, address=address, max_sentence=MAX_SENTENCE)
_templates.globals.update(can_limit=can_limit, rule_sentence=rule_sentence)
_templates.filters["jpeg_url"] = lambda jpeg: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def render(template: str, **values: Any) -> str:
    page = _templates.get_template(template).render(values)
    return page.encode(errors="replace").decode()  # a file's name may hold bytes that are not text
