"""Deciding what adapters are used for, by running first passes and clicks on held-out images with and without them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any, TypeVar

import numpy as np

from insightseg_core.data.boxes import stack
from insightseg_core.data.clicking import ANY_LABEL, middle
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Layout, Region
from insightseg_core.data.scoring import ScoreSums, score_image
from insightseg_core.learning.adapters.examples import Example
from insightseg_core.learning.adapters.model import Adapters, Use
from insightseg_core.learning.adapters.prompting import with_first_pass
from insightseg_core.learning.selection import Fit
from insightseg_core.learning.sources import Query

_T = TypeVar("_T")
Steps = Generator[None, None, _T]
"""Long work that yields now and then, so that its caller can give way or stop."""

_Scores = Mapping[str, Mapping[tuple[int, int], float]]
"""For each label, a score from 0 to 1 for each case: an image, or an object in one."""

_KINDS = {"clicks": "click_lean", "boxes": "box_lean"}  # of prompt, as the fields of a `Use`
_MOST_OBJECTS, _MOST_OF_IMAGE = 24, 8  # that are clicked on
_POOLING = 8  # a label's mean gain starts from that of the median label, as if from so many cases
# The head sees texture and thin things, and the linear fit overfits less where meaning matters.
_HEAD_SHARES = (0.5, 0.8)
_LEANS = (3.0, 7.0)  # log-odds: the first tips an unsure segmenter, and the second overrules a sure one
# Of IoU. People mostly click where the first pass was wrong, so leaning on it must gain a lot where it is right.
_LEAST_LEAN_GAIN = 0.02
# Doing without the segmenter, or the closer look, about halves a first pass. Each is taken if it loses little IoU.
_SAVINGS: tuple[dict[str, Any], ...] = ({"redraw": False}, {"closer_look": False}, {"closer_look": False, "head": 1.0})
_BEARABLE_LOSS = 0.01


@dataclass(frozen=True)
class Validation:
    """`fit` and `adapters` must not have seen the `examples`."""

    examples: Sequence[Example]
    fit: Fit
    adapters: Adapters
    query: Callable[[Example, Adapters], Query]

    def choose(self) -> Steps[dict[str, Use]]:
        """One thing is turned on at a time, and stays on for the labels that gain by it."""
        labels, head = [label for label in self.adapters.tokens if label != ANY_LABEL], self.adapters.head
        uses = dict.fromkeys(labels, Use())
        best, found = yield from self._first_passes(uses)

        def has_head(label: str) -> bool:
            return uses[label].head > 0

        def lacks_head(label: str) -> bool:
            return head is not None and label in head.labels and not has_head(label)

        def redraws_head(label: str) -> bool:
            return has_head(label) and uses[label].redraw

        trials: list[tuple[Callable[[str], bool], dict[str, Any]]] = [
            (lacks_head, {"head": _HEAD_SHARES[0], "redraw": True}),
            (lacks_head, {"head": _HEAD_SHARES[0]}),  # the segmenter may lose more on thin things than the head gains
            (has_head, {"division": "cores"}),
            (has_head, {"division": "none"}),
            (has_head, {"head": _HEAD_SHARES[1]}),
            (has_head, {"small": True}),
            (redraws_head, {"from_middle": True}),
            (redraws_head, {"redraw": False}),
            (lambda label: not has_head(label), {"redraw": True}),
        ]
        for applies, change in trials:
            if tried := {label: replace(uses[label], **change) for label in labels if applies(label)}:
                scores, regions = yield from self._first_passes(uses | tried)
                for label in _gaining({label: scores[label] for label in tried}, best, tried):
                    uses[label], best[label], found[label] = tried[label], scores[label], regions[label]
        # Time is saved only if every label can do without a model, so a saving is taken for all or for none.
        for saving in _SAVINGS if all(map(has_head, labels)) else ():
            if (tried := {label: replace(use, **saving) for label, use in uses.items()}) != uses:
                regions = (yield from self._first_passes(tried))[1]
                loss = self._pixel_iou(found) - self._pixel_iou(regions)
                if loss < _BEARABLE_LOSS:
                    uses, found = tried, regions
            if not any(use.closer_look for use in uses.values()):
                break
        return (yield from self._prompts(uses, found))

    def _first_passes(
        self, uses: Mapping[str, Use]
    ) -> Steps[tuple[dict[str, dict[tuple[int, int], float]], dict[str, list[list[Mask]]]]]:
        """Each label's scores, and its masks in each image."""
        adapters = replace(self.adapters, uses=uses)
        scores: dict[str, dict[tuple[int, int], float]] = {label: {} for label in uses}
        masks: dict[str, list[list[Mask]]] = {label: [] for label in uses}
        for number, example in enumerate(self.examples):
            prediction = self.fit.conventions.arrange(self.fit.predict(self.query(example, adapters), list(uses)))
            for label in uses:
                own = [region for region in prediction.regions if region.label == label]
                masks[label].append([region.mask for region in own])
                if label in example.labels:
                    scores[label][number, 0] = _quality(example, label, own)
            yield
        return scores, masks

    def _pixel_iou(self, found: Mapping[str, Sequence[Sequence[Mask]]]) -> float:
        """gIoU, which varies less between a few images than `_quality` does."""
        sums = (
            _sums(example, label, [Region(label, mask) for mask in own[number]])
            for label, own in found.items()
            for number, example in enumerate(self.examples)
            if label in example.labels
        )
        return fmean([it.iou for it in sums if it.pairs] or [1])

    def _prompts(self, uses: dict[str, Use], found: Mapping[str, Sequence[Sequence[Mask]]]) -> Steps[dict[str, Use]]:
        """Each object is prompted plainly, with its label, and with none."""
        ious: defaultdict[tuple[str, str, float], defaultdict[str, dict[tuple[int, int], float]]]
        ious = defaultdict(lambda: defaultdict(dict))  # by the kind of prompt, its tokens and the lean
        for number, index in self._objects():
            example, region = self.examples[number], self.examples[number].regions[index]
            label, true, unjudged = region.label, region.mask, example.unjudged(region.label)
            box, click = true.xyxy, [middle(true)]
            outliner = self.query(example, self.adapters).perception.outliner(example.picture)
            prompts = {"plain": None, "named": self.adapters.prompt(label)}
            prompts |= {"unnamed": self.adapters.prompt(ANY_LABEL)} if len(uses) > 1 else {}
            for tokens, learned in prompts.items():
                outlines = outliner.prompted_outline(None, click, learned), *outliner.outlines(stack([box]), [learned])
                for kind, outline, prompt in zip(_KINDS, outlines, ((None, click), (box, [])), strict=True):
                    for lean in (0, *_LEANS):
                        leaning = with_first_pass(outline, found[label][number], *prompt, lean) if lean else outline
                        ious[kind, tokens, lean][label][number, index] = (leaning.mask() - unjudged).iou(true)
                yield

        chosen = {**uses, ANY_LABEL: Use()}
        for kind, lean_field in _KINDS.items():
            plain = ious[kind, "plain", 0]
            gaining = _gaining(ious[kind, "named", 0], plain, uses)
            gaining |= _gaining(ious[kind, "unnamed" if len(uses) > 1 else "named", 0], plain, [ANY_LABEL])
            changes: dict[str, dict[str, Any]] = {label: {kind: label in gaining} for label in chosen}
            own = {label: "named" if label in gaining else "plain" for label in uses}
            best = {label: ious[kind, own[label], 0][label] for label in uses}
            for lean in _LEANS:
                scores = {label: ious[kind, own[label], lean][label] for label in uses}
                for label in _gaining(scores, best, uses, _LEAST_LEAN_GAIN):
                    changes[label][lean_field], best[label] = lean, scores[label]
            chosen = {label: replace(use, **changes[label]) for label, use in chosen.items()}
        return chosen

    def _objects(self) -> list[tuple[int, int]]:
        """Some true regions, each as its example's number and its index there."""
        rng = np.random.default_rng(0)
        objects = [
            (number, index)
            for number, example in enumerate(self.examples)
            for index in rng.permutation(len(example.regions))[:_MOST_OF_IMAGE].tolist()
        ]
        return sorted(objects[index] for index in rng.permutation(len(objects))[:_MOST_OBJECTS])


def _gaining(new: _Scores, old: _Scores, labels: Iterable[str], least: float = 0) -> set[str]:
    """Those of the labels whose mean gain is over `least`. One with few cases, or none, goes by the others."""
    gains = {label: [score - old[label][case] for case, score in own.items()] for label, own in new.items()}
    pooled = median([fmean(own) for own in gains.values() if own] or [0])  # one label's loss must not speak for all
    means = {label: (sum(own) + _POOLING * pooled) / (len(own) + _POOLING) for label, own in gains.items()}
    return {label for label in labels if means.get(label, pooled) > least}


def _sums(example: Example, label: str, regions: Sequence[Region]) -> ScoreSums:
    true, ignored = ([it for it in own if it.label == label] for own in (example.regions, example.ignored))
    return score_image(example.picture.working_shape, true, regions, ignored)


def _quality(example: Example, label: str, regions: Sequence[Region]) -> float:
    """The mean of two IoUs: of the label's pixels; and of each true object with its match, a false one counting 0."""
    true, sums = example.masks(label), _sums(example, label, regions)
    if not sums.pairs:
        return 1.0
    layout = Layout(regions)
    matched = sum(max((it.iou(near.mask) for near in layout.near(it)), default=0) for it in true)
    return (sums.iou + matched / max(len(true) + sums.false, 1)) / 2
