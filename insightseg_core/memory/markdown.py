"""Insights as Markdown, under a heading for each label, which is how guidelines tie a rule to a label."""

import re
from collections.abc import Iterable

from insightseg_core.data.insights import Insight, InsightState


def to_markdown(insights: Iterable[Insight]) -> str:
    """Every active insight with its support, those with most lessons first."""
    active = [insight for insight in insights if insight.state is InsightState.ACTIVE]
    active.sort(key=lambda insight: -insight.lessons)
    lines = ["# Learned from corrections"]
    for label in sorted({insight.label for insight in active}):
        lines += ["", f"## {_literal(label)}", ""]
        lines += [f"- {_literal(f'{it.text} {it.support}')}" for it in active if it.label == label]
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    escaped = re.sub(r"[\\`*_\[\]>&#|~]|^[-+]", r"\\\g<0>", line).replace("<", "&lt;")
    return re.sub(r"^(\d+)([.)])", r"\1\\\2", escaped)
