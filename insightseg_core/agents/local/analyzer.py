"""The local Meta-Analyzer: sorts a correction by what is at its place, and cites a guideline that bears on it.

Its sentences are the first step of grouping. People read those of `memory/describing.py`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

import cv2
import numpy as np

from insightseg_core.data.boxes import areas, ious, overlaps, stack
from insightseg_core.data.corrections import PART_KINDS, REGROUPINGS, Correction, CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.insights import Directive
from insightseg_core.data.masks import Mask
from insightseg_core.data.sentences import with_article
from insightseg_core.data.traits import Flags
from insightseg_core.guidelines.rules import PROHIBITS
from insightseg_core.models.objects import Objects, is_asked
from insightseg_core.models.perception import Perception
from insightseg_core.models.vocabulary import classes_named, spoken

_LEAST_RULE_COSINE = 0.33
_PLACES = {"background", "edge"}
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
        classes = [name for label in episode.policy.labels for name in perception.classes_for(label)]
        trained = [name for name in classes if not is_asked(name)]  # the open detector's guesses name nothing
        self._objects = perception.objects(episode.picture, trained) if trained else Objects.none()

    def directive(self, edit: Correction) -> Directive:
        if edit.kind in REGROUPINGS:
            return self._regrouping(edit)
        part = edit.kind in PART_KINDS
        cue = self._part(edit) if part else self._thing(edit)
        text = {
            CorrectionKind.MISSED: f"Label {cue} as {edit.label}.",
            CorrectionKind.FALSE: f"Do not label {cue} as {edit.label}.",
            CorrectionKind.RELABELLED: f"Label {cue} as {edit.label}, not as {edit.previous_label}.",
            CorrectionKind.PART_ADDED: f"Include {cue} in the {edit.label} mask.",
            CorrectionKind.PART_ERASED: f"Leave {cue} out of the {edit.label} mask.",
        }[edit.kind]
        return Directive(text, self._rule(edit, cue), edit.note, "local")

    def _regrouping(self, edit: Correction) -> Directive:
        """It cites no rule, since sentence vectors do not tell one that says to split from one that says to merge."""
        if edit.kind is CorrectionKind.SPLIT:
            return Directive(
                f"Give each of several touching objects its own {edit.label} region.", "", edit.note, "local"
            )
        return Directive(f"Keep touching pieces together in one {edit.label} region.", "", edit.note, "local")

    def _named(self, edit: Correction) -> Flags:
        """The objects whose class may be named. Where the detector knows neither label, it is out of its depth."""
        classes = self._perception.classes_for(edit.previous_label or edit.label)
        return np.full(len(self._objects), not all(map(is_asked, classes)))

    def _thing(self, edit: Correction) -> str:
        """The object, and the one thing that most sets it apart."""
        objects, box = self._objects, stack([edit.mask.xyxy])
        match = ious(box, objects.xyxy)[0]
        same = np.flatnonzero(self._named(edit) & (match > 0.5))
        if not same.size:
            return f"{_size(edit.mask)}, {self._colour(edit.mask)} region"
        name = objects.names[same[objects.scores[same].argmax()]]
        thing, own = with_article(spoken(name)), objects.among([name])
        beside = self._named(edit) & ~own & (match > 0.12) & (objects.scores > 0.2)
        mentioned = beside & objects.among(self._mentioned(self._rules(edit)))
        behind = areas(objects.xyxy[own & (objects.scores > 0.5)]).max(initial=0) > 4 * areas(box)[0]
        if mentioned.any() or (not behind and (beside & (match > 0.25)).any()):
            other = objects.names[int((match * (mentioned if mentioned.any() else beside)).argmax())]
            return f"{thing} with {with_article(spoken(other))}"
        if behind:
            return f"{thing} in the background"
        height, width = edit.mask.shape
        if min(edit.mask.left, width - edit.mask.xyxy[2]) < 0.01 * width or edit.mask.top < 0.01 * height:
            return f"{thing} cut off by the edge of the image"
        return f"{_size(edit.mask)} {spoken(name)}"

    def _part(self, edit: Correction) -> str:
        objects, box = self._objects, stack([edit.mask.xyxy])
        other = self._named(edit) & ~objects.among(self._perception.classes_for(edit.label))
        holds = (
            other & (overlaps(box, objects.xyxy)[0] > 0.6 * areas(box)[0]) & (areas(objects.xyxy) < 8 * areas(box)[0])
        )
        if holds.any():
            return with_article(spoken(objects.names[int((holds * objects.scores).argmax())]))
        regions = (r.mask for r in (*self._episode.submitted, *self._episode.served.regions) if r.label == edit.label)
        owner = max(regions, key=edit.mask.overlap, default=edit.mask)  # in a tile, its region may be mostly outside
        height = (edit.mask.top + edit.mask.xyxy[3]) / 2 - owner.top
        place = ("at the top", "around the middle", "at the bottom")[
            min(max(int(3 * height / len(owner.pixels)), 0), 2)
        ]
        return f"such a part {place}"

    def _colour(self, mask: Mask) -> str:
        mean = self._episode.picture.crop(mask.xyxy)[mask.pixels].mean(axis=0).astype(np.uint8)
        hue, saturation, value = cv2.cvtColor(mean[None, None], cv2.COLOR_RGB2HSV)[0, 0].tolist()
        if saturation < 60 or value < 45:
            return "dark" if value < 80 else "grey" if value < 180 else "light"
        return next(name for limit, name in _HUES if hue < limit)

    def _mentioned(self, rules: Iterable[str]) -> set[str]:
        """The classes in the image that some rules name."""
        words, classes = {word for rule in rules for word in _words(rule)}, sorted(set(self._objects.names))
        return {name for word in words for name in classes_named(word, classes)}

    def _rules(self, edit: Correction) -> list[str]:
        return [rule.text for rule in self._episode.policy.rules_for(edit.label)]

    def _rule(self, edit: Correction, cue: str) -> str:
        """A rule that points the same way, and is near the note or names what sets the object apart.

        Sentence vectors hardly see a "not", so that is looked for. That a rule names the object's class says nothing.
        """
        rules = self._rules(edit)
        if edit.kind is not CorrectionKind.RELABELLED:
            prohibits = edit.kind in (CorrectionKind.FALSE, CorrectionKind.PART_ERASED)
            rules = [rule for rule in rules if bool(PROHIBITS.search(rule)) == prohibits]
        if rules and edit.note:
            cosines = self._perception.embed_texts(rules) @ self._perception.embed_texts([edit.note])[0]
            if cosines.max() >= _LEAST_RULE_COSINE:
                return rules[int(cosines.argmax())]
        other = cue if edit.kind in PART_KINDS else cue.partition(" with ")[2]
        for rule in rules:
            things = {with_article(spoken(name)) for name in self._mentioned([rule])}
            if other in things or _PLACES & _words(cue) & _words(rule):
                return rule
        return ""


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _size(mask: Mask) -> str:
    side = math.sqrt(mask.area / math.prod(mask.shape))
    return "a small" if side < 0.08 else "a medium-sized" if side < 0.25 else "a large"
