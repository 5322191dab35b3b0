"""Deciding which boxes in a new image are wanted. Memory overturns the detector only if it recalls an insight."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from insightseg_core.data.boxes import as_box, ious
from insightseg_core.data.regions import Prediction, Suppression
from insightseg_core.learning.detector.fitting import LabelFit
from insightseg_core.learning.features import LEAST_SCORE, describe, drawn_objects, embedded, prior_log_odds
from insightseg_core.learning.sources import ADDS, REMOVES, Findings, Query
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
        votes, deciders = priors, np.full(len(indexes), "")
        if fit.vote and indexes.size:
            votes, deciders = fit.vote.judge(fit.with_priors(embeddings[np.searchsorted(voted, indexes)]))
        for index, prior, vote, decider in zip(indexes.tolist(), priors, votes, deciders.tolist(), strict=True):
            overturns = (vote > 0) != (prior > 0)
            insights = query.credit(label, ADDS if vote > 0 else REMOVES, decider) if overturns else ()
            chance = float(expit(prior if overturns and not insights else vote))
            expected_errors += min(chance, 1 - chance)
            if chance > 0.5:
                if index not in best or chance > best[index].chance:
                    best[index] = Choice(index, label, chance, insights)
            elif insights:
                suppressed.append(Suppression(label, as_box(objects.xyxy[index]), insights))
            elif meant[index] and prior <= 0 < features.prior[index]:
                rule = fit.prior.mounts[max(fit.prior.mounts, key=features.context[index].__getitem__)]
                suppressed.append(Suppression(label, as_box(objects.xyxy[index]), (), rule))
    return sorted(best.values(), key=lambda choice: -choice.chance), Findings((), tuple(suppressed), expected_errors)


def check(query: Query, fits: Mapping[str, LabelFit], objects: Objects, other: Prediction) -> Prediction:
    """Another Worker's prediction, less the regions that the vote rules out."""
    suspects = [region for region in other.regions if query.recalled(region.label, REMOVES)]
    if not suspects:
        return other
    perception, drawn = query.perception, drawn_objects(suspects)
    both, chosen = objects + drawn, len(objects) + np.arange(len(suspects))
    for row, match in enumerate(ious(drawn.xyxy, objects.xyxy)):  # evidence knows an object as the detector saw it
        alike = match * objects.among(fits[suspects[row].label].classes(perception.detector.classes))
        if alike.max(initial=0) >= _SAME_BOX:
            chosen[row] = alike.argmax()
    features = embedded(perception, query.picture, describe(perception, query.picture, both)[chosen], both.xyxy[chosen])
    features = replace(features, prior=np.maximum(features.prior, prior_log_odds(drawn.scores)))
    dropped = {}
    for row, region in enumerate(suspects):
        fit = fits[region.label]
        own = fit.with_priors(features[row : row + 1])
        (vote,), (decider,) = fit.vote.judge(own) if fit.vote else (own.prior, ("",))
        if vote < 0:
            dropped[id(region)] = Suppression(
                region.label, region.mask.xyxy, query.credit(region.label, REMOVES, str(decider))
            )
    kept = tuple(region for region in other.regions if id(region) not in dropped)
    return replace(other, regions=kept, suppressed=(*other.suppressed, *dropped.values()))
