"""Keeping a memory's adapters up to date: choosing the episodes to train on, and storing the result."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from insightseg_core.data.corrections import REGROUPINGS
from insightseg_core.data.episodes import Episode, Source
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import label_key
from insightseg_core.data.regions import Region
from insightseg_core.data.views import views_of
from insightseg_core.learning.adapters.examples import Example, on_canvas
from insightseg_core.learning.adapters.model import Adapters
from insightseg_core.learning.causes import CauseMap
from insightseg_core.learning.training import EpisodeEvidence, LabelPrior, spread
from insightseg_core.memory.adapters import LEAST_EPISODES, Basis, save_adapters
from insightseg_core.memory.memory import Memory
from insightseg_core.models.catalogue import image_version
from insightseg_core.models.perception import Perception

# A fit holds 15 MB for each example, and its time does not grow past these.
_MOST_SHOWING, _MOST_EMPTY = 36, 4  # episodes with regions, and without
_MOST_LABELS = 64  # the commonest


def adapters_due(perception: Perception, memory: Memory) -> bool:
    view = memory.view()
    usable = view.snapshot.image_version == image_version(perception.encoder)
    return perception.adapts and view.adapters_due and usable and not memory.outdated(perception.encoder)


def train_adapters(
    perception: Perception, memory: Memory, prior: Callable[[str, Sequence[str]], LabelPrior]
) -> Iterator[None]:
    """Does nothing unless they are due. Yields often, and may be left there: only the last step stores anything."""
    if not adapters_due(perception, memory):
        return
    view = memory.view()
    training = view.snapshot.training_set({})
    examples: dict[EpisodeEvidence, list[Example]] = {}
    sample = _sample([it for it in training.episodes if it.episode.origin.source is Source.PERSON])
    spellings, most = _labels(sample), (_MOST_SHOWING + _MOST_EMPTY) // max(len(sample), 1)
    for evidence in sample:
        origin = evidence.episode.origin
        if (episode := memory.episode(origin.key)) and episode.origin.time == origin.time:
            examples[evidence] = _examples(episode, evidence, spellings, most)
        yield
    adapters = Adapters()
    if sum(any(it.regions for it in own) for own in examples.values()) >= LEAST_EPISODES:
        from insightseg_core.learning.adapters.fitting import fit_adapters  # imports torch, which takes seconds

        priors = {label: prior(label, view.controls.former_names(label)) for label in sorted(spellings.values())}
        training = replace(training, priors=priors, episodes=[*examples])
        try:
            adapters = yield from fit_adapters(perception, training, examples)
        finally:  # an image that was erased meanwhile has had its features cached again
            held = {record.image for record in memory.view().records}
            if erased := {it.picture.digest for own in examples.values() for it in own} - held:
                perception.cache.forget(*erased)
    save_adapters(memory.database, memory.name, Basis.of(view.snapshot, [it.episode for it in examples]), adapters)


def _sample(episodes: Sequence[EpisodeEvidence]) -> list[EpisodeEvidence]:
    """Oldest first. Each label's latest episodes come before all others, so that a rare label is not left out."""
    showing = [it for it in episodes if it.weight[it.regions.truth.cause].any()]
    empty = [it for it in episodes if not it.regions.truth]
    latest = [it for key in _labels(showing) for it in [it for it in showing if it.shows(key)][-LEAST_EPISODES:]]
    chosen = set(list(dict.fromkeys(latest[::-1]))[: _MOST_SHOWING // 2])
    rest = [it for it in showing if it not in chosen]
    chosen.update(rest[index] for index in spread(len(rest), _MOST_SHOWING - len(chosen)))
    chosen.update(empty[index] for index in spread(len(empty), _MOST_EMPTY))
    return [it for it in episodes if it in chosen]


def _labels(episodes: Sequence[EpisodeEvidence]) -> dict[str, str]:
    """The latest spelling of each label that the episodes show, by its key, commonest first."""
    shown = [it.episode.labels[index] for it in episodes for index in sorted(set(it.regions.truth.label.tolist()))]
    spellings = {label_key(label): label for label in shown}
    return {key: spellings[key] for key, _ in Counter(map(label_key, shown)).most_common(_MOST_LABELS)}


def _examples(episode: Episode, evidence: EpisodeEvidence, spellings: dict[str, str], most: int) -> list[Example]:
    """One for the image, or for each of its `most` fullest tiles. A label that was given as boxes is left out."""
    boxed = {region.label for region in episode.submitted if region.box_only}
    present = zip(episode.policy.labels, map(label_key, evidence.episode.labels), strict=True)
    names = {stored: spellings[key] for stored, key in present if key in spellings and stored not in boxed}

    def renamed(regions: Sequence[Region]) -> list[Region]:
        return [replace(region, label=names[region.label]) for region in regions if region.label in names]

    causes, examples = CauseMap(episode), []
    for view in sorted(views_of(episode), key=lambda view: -len(view.episode.submitted))[:most]:
        own, weight = view.episode, evidence.weight[causes.within(view.tile).pixels]
        for index, edit in zip(view.indexes, own.corrections, strict=True):
            if edit.kind in REGROUPINGS and not evidence.weight[causes.of(index)]:
                weight[edit.mask.dense()] = 0
        withdrawn = Mask.from_dense(weight == 0)  # neither right nor wrong
        regions = [
            replace(it, mask=left) for it in own.submitted if 2 * (left := it.mask - withdrawn).area > it.mask.area
        ]
        unjudged = Mask.union(
            withdrawn.shape, (withdrawn, *(it.mask for it in own.submitted if it.mask.overlap(withdrawn)))
        )
        ignored = [*renamed(own.ignored), *(Region(label, unjudged) for label in names.values() if unjudged)]
        examples.append(Example(own.picture, renamed(regions), ignored, [*names.values()], on_canvas(weight, 4)))
    return examples
