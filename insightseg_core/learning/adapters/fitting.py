"""Training a memory's adapters: on most of a sample, then, for the uses that the rest bears out, on all of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from insightseg_core.learning.adapters.examples import CanvasFeatures, Example
from insightseg_core.learning.adapters.head import HeadTrainer
from insightseg_core.learning.adapters.model import Adapters, Head
from insightseg_core.learning.adapters.prompts import PromptTrainer
from insightseg_core.learning.adapters.validation import Steps, Validation
from insightseg_core.learning.pixels.source import PixelSource
from insightseg_core.learning.selection import Fit, fit_sources
from insightseg_core.learning.sources import Query
from insightseg_core.learning.training import EpisodeEvidence, TrainingSet
from insightseg_core.models.perception import Perception
from insightseg_core.models.runtime import exclusive

_HOLD_OUT_EVERY, _MOST_HELD_OUT = 4, 8  # episodes
_MOST_HEAD_LABELS = 16  # the commonest; each takes half a megabyte an example
# Steps: at least, more for each example, and at most.
_PROMPT_STEPS, _HEAD_STEPS = (40, 9, 200), (60, 10, 240)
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

    for_prompts, for_head = {}, {}
    for example in everything:
        features = for_prompts[example] = CanvasFeatures.of(perception, example.picture)
        for_head[example] = features.finer(perception, example.picture) if by_pixels else features
        yield
    like, device = for_head[first[0]], perception.device
    decoder = perception.segmenter.trainable()
    with exclusive(device):
        prompts = PromptTrainer(decoder, labels, like, device)
        head = HeadTrainer(by_pixels, like, device) if by_pixels else None

    def train(chosen: Sequence[Example], share: float, rate: float, *, with_head: bool) -> Iterator[None]:
        steps = round(share * _steps(len(chosen), *_PROMPT_STEPS))
        yield from _on(device, prompts.train({it: for_prompts[it] for it in chosen}, steps, rate))
        if head and with_head:
            steps = round(share * _steps(len(chosen), *_HEAD_STEPS))
            yield from _on(device, head.train({it: for_head[it] for it in chosen}, steps, rate))

    def trained(source: PixelSource | None) -> Adapters:
        with exclusive(device):
            adapters = prompts.adapters()
            if head is None or source is None:
                return adapters
            newest = max(it.episode.origin.time for it in training.episodes)
            own = Head(tuple(by_pixels), head.weights(), tuple(source.shapes), source.coef, newest)
            return replace(adapters, head=own)

    def query(example: Example, adapters: Adapters) -> Query:
        return Query(example.picture, perception, training.active, adapters)

    yield from train(first, 1, 1, with_head=True)
    uses = yield from Validation(unseen, fit, trained(fit.source(PixelSource)), query).choose()
    with_head = any(use.head for use in uses.values())
    yield from train(everything, _FINAL_SHARE, _FINAL_RATE, with_head=with_head)
    linear = (fit_sources(training).source(PixelSource) or fit.source(PixelSource)) if with_head else None
    return replace(trained(linear), uses=uses)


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
