"""The local Meta-Analyzer: words a correction from what the detector sees at its place, and cites the nearest rule."""

from __future__ import annotations

import math
import re

import cv2
import numpy as np

from insightseg_core.data.boxes import areas, ious, overlaps, stack
from insightseg_core.data.corrections import REGROUPINGS, Correction, CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.insights import UNNAMED_PART, Directive
from insightseg_core.data.masks import Mask
from insightseg_core.guidelines.rules import PROHIBITS
from insightseg_core.learning.gathering import all_objects
from insightseg_core.models.perception import Perception
from insightseg_core.models.vocabulary import classes_named, spoken

_LEAST_RULE_COSINE = 0.33
_HUES = (
    (10, "red"),
    (22, "orange or brown"),
    (33, "yellow"),
    (85, "green"),
    (130, "blue"),
    (168, "purple"),
    (181, "red"),
)


class LocalAnalyzer:
    """Describes the corrections of one episode."""

    def __init__(self, perception: Perception, episode: Episode) -> None:
        self._perception, self._episode = perception, episode
        self._objects = all_objects(perception, episode)
        self._named = ~self._objects.asked

    def directive(self, edit: Correction) -> Directive:
        if edit.kind in REGROUPINGS:
            return self._regrouping(edit)
        part = edit.kind in (CorrectionKind.PART_ADDED, CorrectionKind.PART_ERASED)
        cue = self._part(edit) if part else self._thing(edit)
        text = {
            CorrectionKind.MISSED: f"Label {cue} as {edit.label}.",
            CorrectionKind.FALSE: f"Do not label {cue} as {edit.label}.",
            CorrectionKind.RELABELLED: f"Label {cue} as {edit.label}, not as {edit.previous_label}.",
            CorrectionKind.PART_ADDED: f"Include {cue} in the {edit.label} mask.",
            CorrectionKind.PART_ERASED: f"Leave {cue} out of the {edit.label} mask.",
        }[edit.kind]
        return Directive(text, self._rule(edit, cue), edit.note)

    def _regrouping(self, edit: Correction) -> Directive:
        """It cites no rule, since sentence vectors do not tell one that says to split from one that says to merge."""
        if edit.kind is CorrectionKind.SPLIT:
            return Directive(f"Give each of several touching objects its own {edit.label} region.", reason=edit.note)
        return Directive(f"Keep touching pieces together in one {edit.label} region.", reason=edit.note)

    def _thing(self, edit: Correction) -> str:
        """The object, and the one thing that most sets it apart."""
        objects, box = self._objects, stack([edit.mask.xyxy])
        match = ious(box, objects.xyxy)[0]
        same = np.flatnonzero(self._named & (match > 0.5))
        if not same.size:
            return f"{_size(edit.mask)}, {self._colour(edit.mask)} region"
        name = objects.names[same[objects.scores[same].argmax()]]
        thing, own = _a(spoken(name)), objects.among([name])
        if rivals := [objects.names[index] for index in same if not own[index] and match[index] > 0.7]:
            return f"{thing} that could be {_a(spoken(rivals[0]))}"
        beside = self._named & ~own & (match > 0.12) & (objects.scores > 0.2)
        mentioned = beside & objects.among(self._mentioned(edit.label))
        behind = areas(objects.xyxy[own & (objects.scores > 0.5)]).max(initial=0) > 4 * areas(box)[0]
        if mentioned.any() or (not behind and (beside & (match > 0.25)).any()):
            other = objects.names[int((match * (mentioned if mentioned.any() else beside)).argmax())]
            return f"{thing} with {_a(spoken(other))}"
        if behind:
            return f"{thing} in the background"
        height, width = edit.mask.shape
        if min(edit.mask.left, width - edit.mask.xyxy[2]) < 0.01 * width or edit.mask.top < 0.01 * height:
            return f"{thing} cut off by the edge of the image"
        return f"{_size(edit.mask)} {spoken(name)}"

    def _part(self, edit: Correction) -> str:
        objects, box = self._objects, stack([edit.mask.xyxy])
        other = self._named & ~objects.among(self._perception.classes_for(edit.label))
        holds = (
            other & (overlaps(box, objects.xyxy)[0] > 0.6 * areas(box)[0]) & (areas(objects.xyxy) < 8 * areas(box)[0])
        )
        if holds.any():
            return _a(spoken(objects.names[int((holds * objects.scores).argmax())]))
        regions = (r.mask for r in (*self._episode.submitted, *self._episode.served.regions) if r.label == edit.label)
        owner = max(regions, key=edit.mask.overlap, default=edit.mask)  # in a tile, its region may be mostly outside
        height = (edit.mask.top + edit.mask.xyxy[3]) / 2 - owner.top
        place = ("at the top", "around the middle", "at the bottom")[
            min(max(int(3 * height / len(owner.pixels)), 0), 2)
        ]
        return f"{UNNAMED_PART} {place}"

    def _colour(self, mask: Mask) -> str:
        mean = self._episode.picture.crop(mask.xyxy)[mask.pixels].mean(axis=0).astype(np.uint8)
        hue, saturation, value = cv2.cvtColor(mean[None, None], cv2.COLOR_RGB2HSV)[0, 0].tolist()
        if saturation < 60 or value < 45:
            return "dark" if value < 80 else "grey" if value < 180 else "light"
        return next(name for limit, name in _HUES if hue < limit)

    def _mentioned(self, label: str) -> set[str]:
        words = {
            word for rule in self._episode.policy.rules_for(label) for word in re.findall(r"\w+", rule.text.lower())
        }
        classes = set(self._objects.names)
        return {name for word in words for name in classes_named(word, sorted(classes))}

    def _rule(self, edit: Correction, cue: str) -> str:
        """The nearest rule that points the same way. Sentence vectors hardly see a "not", so that is looked for."""
        rules = [rule.text for rule in self._episode.policy.rules_for(edit.label)]
        if edit.kind is not CorrectionKind.RELABELLED:
            prohibits = edit.kind in (CorrectionKind.FALSE, CorrectionKind.PART_ERASED)
            rules = [rule for rule in rules if bool(PROHIBITS.search(rule)) == prohibits]
        if not rules:
            return ""
        subject = (
            f"{spoken(edit.label)}: {cue}" if edit.kind in (CorrectionKind.MISSED, CorrectionKind.RELABELLED) else cue
        )
        queries = self._perception.embed_texts([subject, edit.note] if edit.note else [subject])
        cosines = (self._perception.embed_texts(rules) @ queries.T).max(axis=1)
        return rules[int(cosines.argmax())] if cosines.max() >= _LEAST_RULE_COSINE else ""


def _a(noun: str) -> str:
    return f"{'an' if noun[:1] in 'aeiou' else 'a'} {noun}"


def _size(mask: Mask) -> str:
    side = math.sqrt(mask.area / math.prod(mask.shape))
    return "a small" if side < 0.08 else "a medium-sized" if side < 0.25 else "a large"
