"""What a VLM is shown besides the image: the rules that concern it, and close-ups where its objects are small."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from insightseg_core.agents.vlm.boxes import View
from insightseg_core.agents.vlm.client import Consultation
from insightseg_core.agents.vlm.prompting import quoted
from insightseg_core.agents.vlm.provider import Photo
from insightseg_core.agents.vlm.schema import Line, Scope
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Box, Window
from insightseg_core.data.policy import Policy, Rule

if TYPE_CHECKING:
    from insightseg_core.models.perception import Perception

SMALL = 0.07  # of the image's longer side: about three of the cells in which a VLM sees it
_CLOSE_UP = 0.4  # of the image's longer side
_LEAST_SCORE = 0.3  # a detector's doubtful candidates are just the ones worth a closer look
_EDGE = 0.005  # of a close-up's side: a box this near its edge is probably cut by it


class _Caption(BaseModel):
    caption: Line


@dataclass(frozen=True)
class VlmContext:
    perception: Perception
    rules: int = 8
    """How many rules are chosen for an image; the paper's number."""
    close_ups: int = 2
    """The most for one image. Each is a call."""

    def rules_for(self, calls: Consultation, picture: Picture, policy: Policy, view: View) -> list[Rule]:
        """The rules nearest to a caption of the image. A short guideline goes whole, with no call for a caption."""
        if len(policy.rules) <= self.rules:
            return list(policy.rules)
        glance = Photo(view.photo(picture.pixels).jpeg, detailed=False)
        caption = calls.ask("caption", _Caption, Scope(view, policy), glance, quoted(labels=policy.labels)).caption
        return self.nearest(policy.rules, [caption], self.rules)

    def nearest(self, rules: Sequence[Rule], texts: Sequence[str], count: int) -> list[Rule]:
        """The `count` rules nearest to any text, and the nearest of each label that this leaves without one."""
        if len(rules) <= count:
            return list(rules)
        vectors = self.perception.embed_texts([rule.text for rule in rules])
        nearness = (vectors @ self.perception.embed_texts(list(texts)).T).max(axis=1)
        ranked = np.argsort(-nearness, kind="stable").tolist()
        best_of_label = {rules[index].label: index for index in reversed(ranked) if rules[index].label}
        return [rules[index] for index in sorted({*ranked[:count], *best_of_label.values()})]

    def windows(self, picture: Picture, policy: Policy) -> list[Window]:
        """The close-ups that hold the most of the detector's small candidates."""
        if not self.close_ups:
            return []
        candidates = self.perception.detect(picture, policy.labels)
        small = [c.xyxy for c in candidates if c.score >= _LEAST_SCORE and size(picture, c.xyxy) <= SMALL]
        side = _CLOSE_UP * max(picture.working_shape)
        chosen: list[Window] = []
        while small and len(chosen) < self.close_ups:
            options = [picture.surround(xyxy, 1, side) for xyxy in small]
            chosen.append(max(options, key=lambda window: sum(whole_in(picture, window, xyxy) for xyxy in small)))
            small = [xyxy for xyxy in small if not whole_in(picture, chosen[-1], xyxy)]
        return chosen


def numbered_rules(rules: Sequence[Rule]) -> list[dict[str, object]]:
    return [
        {"number": number, "text": rule.text, **({"label": rule.label} if rule.label else {})}
        for number, rule in enumerate(rules, 1)
    ]


def size(picture: Picture, xyxy: Box) -> float:
    """A box's mean side, as a share of the image's longer one."""
    return math.sqrt((xyxy[2] - xyxy[0]) * (xyxy[3] - xyxy[1])) / max(picture.working_shape)


def whole_in(picture: Picture, window: Window, xyxy: Box) -> bool:
    """Whether a box lies inside a window, clear of those of its edges that are not the image's own."""
    rows, columns = picture.working_shape
    margin = _EDGE * max(window[2] - window[0], window[3] - window[1])
    gaps = xyxy[0] - window[0], xyxy[1] - window[1], window[2] - xyxy[2], window[3] - xyxy[3]
    return all(gap > margin or edge == end for gap, edge, end in zip(gaps, window, (0, 0, columns, rows), strict=True))
