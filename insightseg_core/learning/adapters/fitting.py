"""Training a memory's adapters: on most of a sample, then, for the uses that the rest bears out, on all of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from insightseg_core.learning.adapters.augmentation import View, augmented, mirrorable
from insightseg_core.learning.adapters.examples import CanvasFeatures, Example
from insightseg_core.learning.adapters.finer_patches import fit_finer
from insightseg_core.learning.adapters.head import HeadTrainer
from insightseg_core.learning.adapters.model import Adapters, Head
from insightseg_core.learning.adapters.prompts import PromptTrainer
from insightseg_core.learning.adapters.validation import Steps, Validation
from insightseg_core.learning.pixels.source import PixelSource
from insightseg_core.learning.selection import Fit, fit_sources
from insightseg_core.learning.sources import Query
from insightseg_core.learning.training import EpisodeEvidence, TrainingSet
from insightseg_core.models.perception import Perception
from insightseg_core.models.torch_runtime import exclusive

_HOLD_OUT_EVERY, _MOST_HELD_OUT = 4, 8  # episodes
_MOST_HEAD_LABELS = 16  # the commonest
# The head's views, in megabytes: all together, each, and each for every label. Each takes a run of the patch encoder.
_VIEWS_MB, _VIEW_MB, _VIEW_LABEL_MB, _MOST_VIEWS_EACH = 440, 2.6, 0.4, 8
# Steps: at least, more for each example, and at most.
_PROMPT_STEPS, _HEAD_STEPS = (40, 9, 200), (100, 20, 460)
_FINAL_SHARE, _FINAL_RATE = 0.6, 0.6  # of those steps and of the rate, when the held-out episodes have joined


def fit_adapters(
    perception: Perception, training: TrainingSet, examples: Mapping[EpisodeEvidence, Sequence[Example]]
) -> Steps[Adapters]:
    """`examples` has those of each of the training set's episodes, of which at least two show a region."""
    showing = [episode for episode in training.episodes if any(it.regions for it in examples[episode])]
    held_out = showing[::-1][:: max(_HOLD_OUT_EVERY, -(-len(showing) // _MOST_HELD_OUT))]
    kept = [episode for episode in training.episodes if episode not in held_out]
    everything, first, unseen = ([it for own in part for it in examples[own]] for part in (examples, kept, held_out))
    counts = Counter(region.label for example in everything for region in example.regions)
    labels = [label for label, _ in counts.most_common()]
    fit = fit_sources(replace(training, episodes=kept))
    yield
    by_pixels = [label for label in labels if _needs_head(fit, training, label)][:_MOST_HEAD_LABELS]

    perception = replace(perception, encodes_windows=False)
    perception.runtime.release("detector", "open-image", "text")  # a fit is when a process needs the most memory
    for_prompts, for_head = {}, {example: list[View]() for example in everything}
    views = _VIEWS_MB / (_VIEW_MB + _VIEW_LABEL_MB * len(by_pixels))
    rng, each = np.random.default_rng(0), min(int(views / len(everything)), _MOST_VIEWS_EACH)
    mirrors = mirrorable(everything, by_pixels)
    for example in everything:
        for_prompts[example] = CanvasFeatures.of(perception, example.picture)
        yield
    perception.runtime.release("sam-encoder")
    for example in everything:
        for view in augmented(perception, example, by_pixels, max(each, 1), mirrors, rng) if by_pixels else ():
            for_head[example].append(view)
            yield
    device, decoder = perception.runtime.device, perception.segmenter.trainable()
    with exclusive(device):
        prompts = PromptTrainer(decoder, labels, for_prompts[first[0]], perception.runtime)
        head = HeadTrainer(for_head[first[0]][0], perception.runtime) if by_pixels else None

    def train(chosen: Sequence[Example], share: float, rate: float, *, with_head: bool) -> Iterator[None]:
        steps = round(share * _steps(len(chosen), *_PROMPT_STEPS))
        yield from _on(device, prompts.train({it: for_prompts[it] for it in chosen}, steps, rate))
        if head and with_head:
            steps = round(share * _steps(len(chosen), *_HEAD_STEPS))
            yield from _on(device, head.train([view for it in chosen for view in for_head[it]], steps, rate))

    def trained(source: PixelSource | None, chosen: Sequence[Example]) -> Adapters:
        with exclusive(device):
            adapters, weights = prompts.adapters(), head.weights() if head else {}
        if not weights or source is None:
            return adapters
        newest = max(it.episode.origin.time for it in training.episodes)
        to_finer = fit_finer(perception, [it.picture for it in chosen])
        return replace(
            adapters, head=Head(tuple(by_pixels), weights, tuple(source.shapes), source.coef, newest, to_finer)
        )

    def query(example: Example, adapters: Adapters) -> Query:
        return Query(example.picture, perception, training.active, adapters)

    yield from train(first, 1, 1, with_head=True)
    uses = yield from Validation(unseen, fit, trained(fit.source(PixelSource), first), query).choose()
    with_head = any(use.head for use in uses.values())
    yield from train(everything, _FINAL_SHARE, _FINAL_RATE, with_head=with_head)
    linear = (fit_sources(training).source(PixelSource) or fit.source(PixelSource)) if with_head else None
    return replace(trained(linear, everything), uses=uses)


def _needs_head(fit: Fit, training: TrainingSet, label: str) -> bool:
    """A detector that was trained on a label, and was not found wanting, is better than a head."""
    source = fit.source(PixelSource)
    wanted = training.priors[label].is_unknown or source in fit.chosen_for(label)
    return source is not None and label in source.shapes and wanted


def _steps(examples: int, least: int, each: int, most: int) -> int:
    return min(least + each * examples, most)


def _on(device: str, steps: Iterator[None]) -> Iterator[None]:
    """Holds the device during each step, and not between them."""
    while True:
        with exclusive(device):
            if next(steps, True):
                return
        yield
