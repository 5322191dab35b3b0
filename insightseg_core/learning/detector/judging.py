"""Deciding which boxes in a new image are wanted. Memory overturns the detector only if it recalls an insight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from insightseg_core.data.arrays import Floats
from insightseg_core.data.boxes import as_box, ious
from insightseg_core.data.regions import Prediction, Region, Suppression
from insightseg_core.learning.detector.fitting import LabelFit
from insightseg_core.learning.evidence import Features
from insightseg_core.learning.features import LEAST_SCORE, describe, drawn_objects, embedded, prior_log_odds
from insightseg_core.learning.sources import ADDS, REMOVES, Findings, Query
from insightseg_core.learning.table import Flags, Names
from insightseg_core.models.objects import Objects

_NOT_MEANT = -3.0  # the log-odds of an adopted class's object, where no insight speaks for it
_SAME_BOX = 0.5  # IoU


@dataclass(frozen=True)
class Choice:
    """An object that is wanted, by its index."""

    index: int
    label: str
    chance: float
    insights: tuple[str, ...]


def choose(query: Query, fits: Mapping[str, LabelFit], objects: Objects) -> tuple[list[Choice], Findings]:
    """The wanted objects, best first, each under its likeliest label; and findings that lack only the regions."""
    if not objects:
        return [], Findings()
    perception, picture = query.perception, query.picture
    strong, trained = objects.scores >= LEAST_SCORE, perception.detector.classes
    candidates = {label: np.flatnonzero(objects.among(fit.classes(trained)) & strong) for label, fit in fits.items()}
    features = describe(perception, picture, objects)
    voted = np.unique([index for label, fit in fits.items() if fit.vote for index in candidates[label]])
    embeddings = embedded(perception, picture, features[voted], objects.xyxy[voted]) if voted.size else features

    best: dict[int, Choice] = {}
    suppressed, expected_errors = [], 0.0
    for label, indexes in candidates.items():
        fit, meant = fits[label], objects.among(fits[label].prior.classes)
        priors = np.where(meant, fit.with_priors(features).prior, _NOT_MEANT)[indexes]
        votes, needed = priors, [list[str]()] * len(indexes)
        if fit.vote and indexes.size:
            votes, needed = _judge(fit, embeddings[np.searchsorted(voted, indexes)], meant[indexes])
        for index, prior, vote, own in zip(indexes.tolist(), priors, votes, needed, strict=True):
            overturns = (vote > 0) != (prior > 0)
            insights = query.credit(label, ADDS if vote > 0 else REMOVES, own) if overturns else ()
            chance = float(expit(prior if overturns and not insights else vote))
            expected_errors += min(chance, 1 - chance)
            if chance > 0.5:
                if index not in best or chance > best[index].chance:
                    best[index] = Choice(index, label, chance, insights)
            elif insights:
                suppressed.append(Suppression(label, as_box(objects.xyxy[index]), insights))
    return sorted(best.values(), key=lambda choice: -choice.chance), Findings((), tuple(suppressed), expected_errors)


def check(query: Query, fits: Mapping[str, LabelFit], objects: Objects, other: Prediction) -> Prediction:
    """Another Worker's prediction, less the regions that the vote rules out."""
    suspects = [region for region in other.regions if query.recalled(region.label, REMOVES)]
    if not suspects:
        return other
    features = _as_detected(query, fits, objects, suspects)
    dropped = {}
    for row, region in enumerate(suspects):
        fit = fits[region.label]
        (vote,), (needed,) = _judge(fit, features[row : row + 1], np.ones(1, bool))
        if vote < 0:
            dropped[id(region)] = Suppression(
                region.label, region.mask.xyxy, query.credit(region.label, REMOVES, needed)
            )
    kept = tuple(region for region in other.regions if id(region) not in dropped)
    return replace(other, regions=kept, suppressed=(*other.suppressed, *dropped.values()))


def vouching(query: Query, fits: Mapping[str, LabelFit], objects: Objects, regions: Sequence[Region]) -> list[str]:
    """For each region, the insight of a look-alike that an annotator added by hand, or ""."""
    found = [""] * len(regions)
    if asked := [row for row, region in enumerate(regions) if query.recalled(region.label, ADDS)]:
        features = _as_detected(query, fits, objects, [regions[row] for row in asked])
        for place, row in enumerate(asked):
            if vote := fits[regions[row].label].vote:
                (insight,), (wanted,) = vote.twins(features[place : place + 1])
                found[row] = str(insight) if wanted else ""
    return found


def _judge(fit: LabelFit, features: Features, meant: Flags) -> tuple[Floats, list[list[str]]]:
    """Each candidate's log-odds, and the insights without any one of which it would be judged otherwise.

    Where too many insights pull its way to refit without each, the one that pulled hardest stands in.
    """

    def judged(own: LabelFit) -> tuple[Floats, Names]:
        candidates = own.with_priors(features)
        return own.vote.judge(candidates) if own.vote else (candidates.prior, np.full(len(features), ""))

    votes, deciders = judged(fit)
    flips = {
        insight: ((judged(own)[0] > 0) & (meant | np.isin(features.class_hash, own.adopted))) != (votes > 0)
        for insight, own in fit.without.items()
    }
    rows = enumerate(deciders.tolist())
    return votes, [[it for it in flips if flips[it][row]] if decider in flips else [decider] for row, decider in rows]


def _as_detected(query: Query, fits: Mapping[str, LabelFit], objects: Objects, regions: Sequence[Region]) -> Features:
    """Evidence knows an object as the detector saw it, so a region is described by its box there if it has one."""
    perception, drawn = query.perception, drawn_objects(regions)
    both, chosen = objects + drawn, len(objects) + np.arange(len(regions))
    for row, match in enumerate(ious(drawn.xyxy, objects.xyxy)):
        alike = match * objects.among(fits[regions[row].label].classes(perception.detector.classes))
        if alike.max(initial=0) >= _SAME_BOX:
            chosen[row] = alike.argmax()
    features = embedded(perception, query.picture, describe(perception, query.picture, both)[chosen], both.xyxy[chosen])
    return replace(features, prior=np.maximum(features.prior, prior_log_odds(drawn.scores)))
