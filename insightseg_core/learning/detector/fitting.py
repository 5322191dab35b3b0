"""Fitting, for one label, which of the detectors' boxes are wanted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from insightseg_core.data.arrays import Floats
from insightseg_core.data.boxes import stack
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.insights import InsightState
from insightseg_core.learning.detector.companions import CompanionRule
from insightseg_core.learning.detector.edges import EdgeFit
from insightseg_core.learning.evidence import DRAWN, Features, name_hash
from insightseg_core.learning.sources import ADDS, REMOVES, HeldOut
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.training import EpisodeEvidence, LabelPrior, TrainingSet
from insightseg_core.learning.vote import MOST_VOTERS, ExampleIndex, Examples, Vote

# A class that a label does not mean becomes its own after so many images, if this share of its boxes got the label.
_TO_ADOPT_IF_UNKNOWN, _TO_ADOPT = (2, 0.08), (3, 0.4)
_ADOPTED_SCALE, _ADOPTED_SHIFT = 0.3, -2.0  # for the log-odds of such a class, whose score says little about the label
_MOST_REFITS = 3  # of a label's vote, to tell which of several insights a change needs


@cacheable
@dataclass(frozen=True)
class LabelFit:
    """What memory knows of one label's candidates. With only its prior, it leaves everything to the detector."""

    prior: LabelPrior
    adopted: tuple[int, ...] = ()
    """The hashes of classes that the label does not mean, but whose objects annotators keep giving that label."""
    vote: Vote | None = None
    edges: EdgeFit | None = None
    companions: tuple[CompanionRule, ...] = ()
    without: Mapping[str, LabelFit] = field(default_factory=dict)
    """Where a few insights pull the same way: for each, the fit as it would be if that were retired."""
    in_use: bool = True
    """False where another source has replaced the detector, which then does not run for this label."""

    def classes(self, trained: Sequence[str]) -> tuple[str, ...]:
        """Those to judge: the ones that the label means, and those of the detector's that it has adopted."""
        adopted = (name for name in trained if name_hash(name) in self.adopted)
        return (*self.prior.classes, *adopted) if self.in_use else ()

    def with_priors(self, features: Features) -> Features:
        """The candidates with their log-odds of being this label before any vote."""
        adopted = np.isin(features.class_hash, self.adopted)
        prior = np.where(adopted, _ADOPTED_SCALE * features.prior + _ADOPTED_SHIFT, features.prior)
        return replace(features, prior=prior.astype(np.float32))


def fit_label(training: TrainingSet, index: ExampleIndex, label: str) -> tuple[LabelFit, HeldOut]:
    prior, episodes = training.priors[label], training.asked(label)
    fit = LabelFit(prior, _adopted_classes(training.recent(label), label, prior))
    hashes = [*map(name_hash, prior.classes), *fit.adopted]
    ious: list[float] = []
    examples = index.examples(episodes, label, [*hashes, name_hash(DRAWN)])
    if examples and (examples := _since_flip(training, label, examples)):
        vote, held_out = Vote.fit(replace(examples, features=fit.with_priors(examples.features)))
        # Past the limit on voters, only the latest episodes have all their candidates among them.
        first = vote.voters.episode[-MOST_VOTERS // 2] + 1 if len(vote.voters) < len(examples) else 0
        accepted = vote.voters[(held_out > 0) & (vote.voters.features.class_hash != name_hash(DRAWN))]
        shown = ((number, it) for number, it in enumerate(episodes) if number >= first and it.shows(label))
        shown = ((number, it) for number, it in shown if it.regions.pixels_only is None)
        ious = [_iou(accepted[accepted.episode == number], float(it.truth(label).area.sum())) for number, it in shown]
        fit = replace(fit, vote=vote)

    def judged(episode: EpisodeEvidence) -> Floats:
        if not (rows := episode.regions.candidates):
            return stack(())
        weak = (rows.features.prior <= 0) & prior.is_unknown  # an open detector's weak boxes mean little
        return np.asarray(rows.xyxy[np.isin(rows.features.class_hash, hashes) & ~weak])

    return fit, HeldOut(float(np.mean(ious)) if ious else 0.0, len(ious), judged=judged)


def votes_without(training: TrainingSet, label: str) -> dict[str, LabelFit]:
    rivals = (training.active(label, kinds) for kinds in (ADDS, REMOVES))
    lighter = {it: training.without(it) for own in rivals if 1 < len(own) <= _MOST_REFITS for it in own}
    return {insight: fit_label(own, ExampleIndex(own.episodes), label)[0] for insight, own in lighter.items()}


def _iou(accepted: Examples, true_area: float) -> float:
    shared = float((accepted.overlap * accepted.wanted).sum())
    return min(shared, true_area) / (true_area + float(accepted.area.sum()) - shared)


def _adopted_classes(episodes: Sequence[EpisodeEvidence], label: str, prior: LabelPrior) -> tuple[int, ...]:
    seen: Counter[int] = Counter()
    labelled: Counter[int] = Counter()
    images: Counter[int] = Counter()
    for episode in episodes:
        if rows := episode.regions.candidates:
            hashes = rows.features.class_hash
            own = hashes[(rows.label == episode.index_of(label)) & (episode.weight[rows.cause] > 0)].tolist()
            seen.update(hashes.tolist())
            labelled.update(own)
            images.update(set(own))
    least_images, least_share = _TO_ADOPT_IF_UNKNOWN if prior.is_unknown else _TO_ADOPT
    often = {it for it, count in images.items() if count >= least_images and labelled[it] >= least_share * seen[it]}
    return tuple(sorted(often - {*map(name_hash, (*prior.classes, DRAWN))}))


def _since_flip(training: TrainingSet, label: str, examples: Examples) -> Examples:
    """Where most deletions have gone stale, what annotators merely did not add before then is outdated too."""
    deletions = training.insights_on(label, [CorrectionKind.FALSE])
    stale = {insight.id for insight in deletions if insight.state is InsightState.STALE}
    if 2 * sum(it.lessons for it in deletions if it.id in stale) <= sum(it.lessons for it in deletions):
        return examples
    episodes = enumerate(training.asked(label))
    last = max((number for number, it in episodes if stale & set(it.episode.insight_of.values())), default=-1)
    return examples[examples.wanted | (examples.insight != "") | (examples.episode > last)]
