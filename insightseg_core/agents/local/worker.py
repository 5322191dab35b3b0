"""The local Worker: detector candidates and regions proposed from memory, judged by memory and masked by SAM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from insightseg_core.agents.local.proposals import propose_regions
from insightseg_core.agents.local.rules import excluded_mounts
from insightseg_core.data.boxes import as_box, ious
from insightseg_core.data.corrections import CorrectionKind, solid_parts
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction, Region, Suppression
from insightseg_core.learning.causes import code
from insightseg_core.learning.companions import companions_of
from insightseg_core.learning.edges import redraw
from insightseg_core.learning.evidence import drawn_objects
from insightseg_core.learning.judge import PARTS, Meaning, Verdicts
from insightseg_core.learning.traits import LEAST_SCORE, contexts, describe, priors, rider_penalty
from insightseg_core.learning.vote import take
from insightseg_core.memory.recall import Recollection
from insightseg_core.models.objects import ASKED
from insightseg_core.models.perception import Outline, Perception
from insightseg_core.models.segmenter import window_around

_ADDS = (CorrectionKind.MISSED, CorrectionKind.RELABELLED)
_REMOVES = (CorrectionKind.FALSE, CorrectionKind.RELABELLED)
_SPECK = 0.005  # a loose piece under this share of its mask is noise
_OUTLINE_EDITS = 0.15  # edits expected on a region that is rightly there


class LocalWorker:
    name = "local"

    def __init__(self, perception: Perception) -> None:
        self._perception = perception

    def propose(self, picture: Picture, policy: Policy, recalled: Recollection) -> Prediction:
        return _Pass(self._perception, picture, policy, recalled).predict()

    def meaning(self, policy: Policy, label: str, former_names: Sequence[str] = ()) -> Meaning:
        """A renamed label still means what it meant before."""
        classes = dict.fromkeys(name for word in (label, *former_names) for name in self._perception.classes_for(word))
        known = tuple(name for name in classes if not name.startswith(ASKED))
        mounts = excluded_mounts(label, policy.rules_for(label), self._perception.detector.classes)
        return Meaning(known or tuple(classes), mounts)

    def check(self, picture: Picture, policy: Policy, recalled: Recollection, other: Prediction) -> Prediction:
        """Another Worker's prediction, less the regions that annotators' evidence rules out."""
        return _Pass(self._perception, picture, policy, recalled).check(other)


@dataclass(frozen=True)
class _Choice:
    index: int
    label: str
    chance: float
    insights: tuple[str, ...]


class _Pass:
    """One image's way through the Worker."""

    def __init__(self, perception: Perception, picture: Picture, policy: Policy, recalled: Recollection) -> None:
        self.perception, self.picture, self.policy, self.recalled = perception, picture, policy, recalled
        self.judges = recalled.judge.labels
        known = perception.detector.classes
        self.classes = {label: self.judges[label].classes(known) for label in policy.labels}
        self.objects = perception.objects(picture, [name for names in self.classes.values() for name in names])
        self.suppressed: list[Suppression] = []
        self.doubt = 0.0

    def predict(self) -> Prediction:
        regions = self._outline(self._choose())
        proposed, doubt = self._from_memory()
        regions += proposed
        # Finding nothing is no comfort where only the open detector or proposals looked.
        unsure = {label for label, names in self.classes.items() if all(name.startswith(ASKED) for name in names)}
        doubt += len(unsure - {region.label for region in regions})
        edits = self.doubt + doubt + _OUTLINE_EDITS * len(regions)
        return Prediction(self.picture.working_shape, tuple(regions), tuple(self.suppressed), 1 / (1 + edits))

    def check(self, other: Prediction) -> Prediction:
        suspects = [region for region in other.regions if self.recalled.shortlist(region.label, _REMOVES)]
        if not suspects:
            return other
        objects = self.objects + drawn_objects(suspects)
        chosen = np.arange(len(self.objects), len(objects))
        matches = ious(objects.xyxy[chosen], self.objects.xyxy)
        for row, region in enumerate(suspects):  # evidence knows an object best as the detector describes it
            alike = matches[row] * self.objects.among(self.classes[region.label])
            if alike.max(initial=0) >= 0.5:
                chosen[row] = alike.argmax()
        rows = describe(self.perception, self.picture, objects, chosen)
        rows = {**rows, "prior": np.maximum(rows["prior"], priors(drawn_objects(suspects)))}
        dropped = []
        for row, region in enumerate(suspects):
            verdict = self.judges[region.label].weigh(take(rows, np.array([row])))
            if verdict.log_odds[0] < 0 and (insights := self._credit(region.label, _REMOVES, verdict.insights[0])):
                dropped.append(region)
                self.suppressed.append(Suppression(region.label, region.mask.xyxy, insights))
        kept = tuple(region for region in other.regions if not any(region is gone for gone in dropped))
        return replace(other, regions=kept, suppressed=(*other.suppressed, *self.suppressed))

    def _choose(self) -> list[_Choice]:
        """Judge before masking. Memory overturns the detector only on the word of a recalled insight."""
        objects = self.objects
        candidates = {
            label: objects.among(names) & (objects.scores >= LEAST_SCORE) for label, names in self.classes.items()
        }
        voted = [candidates[label] for label, judge in self.judges.items() if judge.part("vote")]
        described = np.flatnonzero(np.any(voted, axis=0)) if voted else np.zeros(0, np.intp)
        rows = describe(self.perception, self.picture, objects, described) if described.size else {}
        context, unguided = contexts(objects, self.perception.detector.classes), priors(objects)
        kinds = np.array([code(name) for name in objects.names], np.int64)
        best: dict[int, _Choice] = {}
        for label, own in candidates.items():
            indexes, meaning = np.flatnonzero(own), self.judges[label].meaning
            guided = unguided - rider_penalty(kinds, context, [*meaning.mounts])
            alone = np.where(objects.among(meaning.classes), guided, -3)[indexes]
            verdicts = Verdicts(alone, np.zeros(len(indexes), np.int64))
            if indexes.size and self.judges[label].part("vote"):
                verdicts = self.judges[label].weigh(take(rows, np.searchsorted(described, indexes)))
            for index, prior, odds, source in zip(
                indexes.tolist(), alone, verdicts.log_odds, verdicts.insights, strict=True
            ):
                insights: tuple[str, ...] = ()
                if (odds > 0) != (prior > 0):
                    insights = self._credit(label, _ADDS if odds > 0 else _REMOVES, source)
                    if insights and odds <= 0:
                        self.suppressed.append(Suppression(label, as_box(objects.xyxy[index]), insights))
                chance = float(expit(odds if insights or (odds > 0) == (prior > 0) else prior))
                self.doubt += min(chance, 1 - chance)
                if chance <= 0.5 and guided[index] <= 0 < unguided[index] and objects.names[index] in meaning.classes:
                    rule = meaning.mounts[max(meaning.mounts, key=context[index].__getitem__)]
                    self.suppressed.append(Suppression(label, as_box(objects.xyxy[index]), (), rule))
                if chance > (best[index].chance if index in best else 0.5):
                    best[index] = _Choice(index, label, chance, insights)
        return sorted(best.values(), key=lambda choice: -choice.chance)

    def _credit(self, label: str, kinds: Sequence[CorrectionKind], source: int) -> tuple[str, ...]:
        """The recalled insight behind a verdict: the one whose evidence decided, or else the best recalled."""
        shortlist = [insight.id for insight in self.recalled.shortlist(label, kinds)]
        return tuple([insight for insight in shortlist if code(insight) == source] or shortlist[:1])

    def _outline(self, choices: Sequence[_Choice]) -> list[Region]:
        if not choices:
            return []
        boxes = self.objects.xyxy[[choice.index for choice in choices]]
        self.window = window_around(boxes, self.picture.working_shape)
        outlines = self.perception.outlines(self.picture, boxes, self.window)
        return [self._draw(choice, outline) for choice, outline in zip(choices, outlines, strict=True)]

    def _draw(self, choice: _Choice, outline: Outline) -> Region:
        """SAM's outline, as this team would draw it."""
        judge, plain = self.judges[choice.label], outline.mask()
        with_parts = bool(self.recalled.shortlist(choice.label, PARTS))
        mask = redraw(outline, judge.part("edges"), self.recalled.grid()["patches"] if with_parts else None)
        mask = Mask.union(mask.shape, (piece for piece in mask.pieces() if piece.area >= _SPECK * mask.area))
        insights = list(choice.insights)
        if with_parts and (rules := judge.part("companions")):
            for other in companions_of(self.objects, choice.index):
                for rule in np.flatnonzero(rules["kind"] == code(self.objects.names[other])):
                    (piece,) = self.perception.outlines(self.picture, self.objects.xyxy[[other]], self.window)
                    changed = mask | piece.mask() if rules["add"][rule] else mask - piece.mask()
                    if changed != mask and 2 * changed.area > mask.area:
                        mask = changed
                        insights += self._credit(choice.label, PARTS, rules["insight"][rule])
        if with_parts and len(insights) == len(choice.insights):
            for kind, change in zip(PARTS, (mask - plain, plain - mask), strict=True):
                if solid_parts(change, 0.01 * plain.area):
                    insights += self._credit(choice.label, [kind], 0)
        return Region(choice.label, mask, choice.chance, insights=tuple(dict.fromkeys(insights)))

    def _from_memory(self) -> tuple[list[Region], float]:
        """Proposals, for the labels on which they have proved worth making, wherever no candidate was judged."""
        trusted = [label for label in self.recalled.judge.scene_labels if self.judges[label].setting("propose", 0)]
        credits = {label: insights for label in trusted if (insights := self._credit(label, _ADDS, 0))}
        asked = np.array([name.startswith(ASKED) for name in self.objects.names], bool)
        candidate = self.objects.scores >= np.where(
            asked, 0.5, LEAST_SCORE
        )  # an open detector's weak boxes mean little
        judged = {label: self.objects.xyxy[candidate & self.objects.among(self.classes[label])] for label in credits}
        regions, doubt = propose_regions(self.perception, self.picture, self.recalled.judge, judged)
        return [replace(region, insights=credits[region.label]) for region in regions], doubt
