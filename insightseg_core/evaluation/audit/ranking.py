"""Weighing the signals. Classifiers learn to tell decoys from the labels as they are, each without one fold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from insightseg_core.data.arrays import Floats
from insightseg_core.evaluation.audit.decoys import Flaw
from insightseg_core.evaluation.audit.findings import Finding, Mistake, Place
from insightseg_core.evaluation.audit.folds import FOLDS
from insightseg_core.evaluation.audit.gaps import GapSignals
from insightseg_core.evaluation.audit.observing import FORM, GapObservation, Observation, RegionObservation
from insightseg_core.evaluation.audit.signals import Signals, log_odds
from insightseg_core.learning.logistic import NEVER, fit_logistic

_FLAWS = {
    Mistake.WRONG_LABEL: [Flaw.RELABELLED],
    Mistake.STRAY_REGION: [Flaw.STRAY, Flaw.COPIED],
    Mistake.LOOSE_OUTLINE: [Flaw.GROWN, Flaw.SHRUNK, Flaw.SHIFTED, Flaw.FILLED, Flaw.CUT],
}
_DECOY_WEIGHT = 1 / 3  # of the decoys of one kind of mistake together, beside that of all regions
_EXPECTED_RATE = 0.0125  # of each kind of mistake, by region. It moves the scores, and not their order
_TO_EXPECTED = math.log(_EXPECTED_RATE / _DECOY_WEIGHT)
_LEAST_GAP_ODDS = math.log(0.005)  # a gap that is less likely to be an object is no finding
_RIDGE, _EMBEDDING_RIDGE, _INTERCEPT_RIDGE = 0.3, 0.06, 0.01
_FORM_SPREAD = 0.15  # beside a patch vector of length 1
_LIKENESS_SAY = 0.5  # in suggesting a label, beside the pixels' 1
_LEAST_SPREAD = 0.05
_MOST_ROWS = 20_000  # of regions in a fit
_SIZE, _SUPPORT, _PRESENCE, _AGREEMENT = map(Signals._fields.index, ("size", "support", "presence", "agreement"))
_LEAST_CROWD = 10  # regions in an image, from which they are compared with each other too
_PREDICTED = slice(_SUPPORT, Signals._fields.index("outline_peak") + 1)  # the signals that rest on the pixel model
_GAP_SIZES = [GapSignals._fields.index(name) for name in ("size", "thickness")]
_GAP_SUPPORT = GapSignals._fields.index("support")

Ints = NDArray[np.int64]


class _Rows:
    """Observations of one type, as arrays."""

    def __init__(self, observations: Sequence[RegionObservation] | Sequence[GapObservation]) -> None:
        self.image = np.array([it.image for it in observations], np.int64)
        self.fold = np.array([it.fold for it in observations], np.int64)
        self.label = np.array([it.label for it in observations], np.int64)
        self.signals = np.array([it.signals for it in observations], np.float32)
        self.teaches = np.array([it.teaches for it in observations], bool)
        self.real = np.array([it.place is not None for it in observations], bool)
        self.taught = int(np.count_nonzero(self.real & self.teaches))


class _Usual(NamedTuple):
    signals: Floats
    """Folds x labels x signals: the medians of the regions in the other folds."""
    known: NDArray[np.bool_]
    """Folds x labels: whether those have the label. If not, the medians are of all regions."""


def rank(observations: Sequence[Observation], labels: Sequence[str]) -> list[Finding]:
    """Every region, and the gaps that may be objects, worst first."""
    regions = [it for it in observations if isinstance(it, RegionObservation)]
    gaps = [it for it in observations if isinstance(it, GapObservation)]
    rows = _Rows(regions)
    usual = _usual(rows, len(labels))
    findings = list(_region_findings(regions, rows, usual, labels))
    loose = {it.place: it.log_odds for it in findings if it.kind is Mistake.LOOSE_OUTLINE}
    findings += _gap_findings(gaps, usual, rows.taught, loose)
    return sorted(findings, key=lambda finding: -finding.log_odds)


def _usual(rows: _Rows, labels: int) -> _Usual:
    known = np.zeros((FOLDS, labels), bool)
    signals = np.tile(np.median(rows.signals[rows.real], axis=0), (*known.shape, 1))
    for fold, label in np.ndindex(known.shape):
        if (others := rows.real & rows.teaches & (rows.fold != fold) & (rows.label == label)).any():
            signals[fold, label], known[fold, label] = np.median(rows.signals[others], axis=0), True
    return _Usual(signals, known)


def _region_findings(
    regions: Sequence[RegionObservation], rows: _Rows, usual: _Usual, labels: Sequence[str]
) -> Iterator[Finding]:
    own = np.arange(len(regions)), rows.label
    rivals, likeness = np.array([it.chances for it in regions]), _likeness(regions, rows, len(labels))
    rivals[own] = 0
    reference = usual.signals[rows.fold, rows.label]
    doubts = [[log_odds(float(chance)) for chance in column] for column in (rivals.max(axis=1), likeness[own])]
    features = np.column_stack(
        [_within_images(rows.signals - reference, rows), *doubts, reference[:, [_SUPPORT, _AGREEMENT]]]
    )
    # Nothing can speak for a label that no other fold has, so it counts as usual unless another label fits it.
    unjudged = ~usual.known[rows.fold, rows.label] & (rivals.max(axis=1) < 0.5)
    features[unjudged] = np.median(features[rows.real], axis=0)

    flaws = np.array([it.flaw for it in regions], np.int64)
    weight = _flaw_weights(flaws, rows) * (rows.teaches & ~unjudged)
    logits = _held_out_logits(_standardised(features), flaws, weight, rows.fold, len(Flaw), _RIDGE)
    kinds = [kind for kind in _FLAWS if len(labels) > 1 or kind is not Mistake.WRONG_LABEL]
    by_kind = np.column_stack([logsumexp(logits[:, _FLAWS[kind]], axis=1) for kind in kinds]) + _TO_EXPECTED
    totals, suggestions = logsumexp(by_kind, axis=1).tolist(), rivals + _LIKENESS_SAY * likeness
    suggestions[own] = -1
    for row, region in enumerate(regions):
        if region.place:
            kind = kinds[by_kind[row].argmax()]
            suggested = labels[suggestions[row].argmax()] if kind is Mistake.WRONG_LABEL else None
            yield Finding(region.place, kind, totals[row], suggested)


def _within_images(departures: Floats, rows: _Rows) -> Floats:
    """Less what most regions of an image have in common, which says that the image is unlike the others."""
    order = np.argsort(rows.image, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(rows.image[order])) + 1):
        if len(real := own[rows.real[own]]) >= _LEAST_CROWD:
            shared = np.median(departures[real], axis=0) * len(real) / (len(real) + _LEAST_CROWD)
            shared[_SUPPORT] = shared[_PRESENCE]  # or a label that is wrong throughout would excuse itself
            departures[own, _PREDICTED] -= shared[_PREDICTED]
    return departures


def _flaw_weights(flaws: Ints, rows: _Rows) -> Floats:
    """A region weighs 1. Each kind of mistake gets the same total, which its flaws share equally."""
    weight = np.ones(len(flaws), np.float32)
    for own in _FLAWS.values():
        for flaw in own:
            weight[flaws == flaw] = _DECOY_WEIGHT * rows.taught / len(own) / max(int((flaws == flaw).sum()), 1)
    return weight


def _gap_findings(
    gaps: Sequence[GapObservation], usual: _Usual, regions: int, loose: Mapping[Place, float]
) -> Iterator[Finding]:
    """A gap beside a region that is likelier to be `loose` is only the part that its outline left out."""
    rows = _Rows(gaps)
    if not rows.real.any() or rows.real.all():
        return
    features, reference = rows.signals.copy(), usual.signals[rows.fold, rows.label]
    features[:, _GAP_SIZES] -= reference[:, [_SIZE]]
    features[:, _GAP_SUPPORT] -= reference[:, _SUPPORT]
    weight = np.where(rows.real, rows.teaches, _DECOY_WEIGHT * regions / np.count_nonzero(~rows.real))
    logits = _held_out_logits(_standardised(features), (~rows.real).astype(np.int64), weight, rows.fold, 2, _RIDGE)
    for gap, odds in zip(gaps, (logits[:, 1] + _TO_EXPECTED).tolist(), strict=True):
        if gap.place and odds > max([_LEAST_GAP_ODDS, *(loose[it] for it in gap.beside if it in loose)]):
            yield Finding(gap.place, Mistake.MISSED_OBJECT, odds)


def _likeness(regions: Sequence[RegionObservation], rows: _Rows, labels: int) -> Floats:
    """Rows x labels: chances by a classifier of whole regions, which sees their size and shape too."""
    if labels == 1:
        return np.ones((len(regions), 1), np.float32)
    embeddings = np.array([it.embedding for it in regions])
    embeddings -= embeddings[rows.real].mean(axis=0)
    embeddings[:, -FORM:] *= _FORM_SPREAD / embeddings[rows.real, -FORM:].std(axis=0).clip(_LEAST_SPREAD)
    logits = _held_out_logits(embeddings, rows.label, rows.real & rows.teaches, rows.fold, labels, _EMBEDDING_RIDGE)
    return np.asarray(softmax(logits, axis=1), np.float32)


def _held_out_logits(
    features: Floats, target: Ints, weight: NDArray[np.generic], fold: Ints, classes: int, ridge: float
) -> Floats:
    """Rows x classes, against class 0, each by a logistic regression on the other folds."""
    features = np.column_stack([features, np.ones(len(features))]).astype(np.float32)
    ridges = np.array([ridge] * (features.shape[1] - 1) + [_INTERCEPT_RIDGE], np.float32)
    weights, start = weight.astype(np.float32), np.zeros((features.shape[1], classes - 1), np.float32)
    logits = np.zeros((len(features), classes), np.float32)
    for held in np.unique(fold):
        rest = np.flatnonzero((fold != held) & (weights > 0))
        if rest.size:
            rest, own = _thinned(rest, weights[rest])
            offset = np.where(np.isin(np.arange(1, classes), target[rest]), 0, NEVER).astype(np.float32)
            coef = fit_logistic(features[rest], target[rest], own, ridges, start, offset[:, None])
            logits[fold == held, 1:] = features[fold == held] @ coef + offset
    return logits


def _thinned(rows: Ints, weights: Floats) -> tuple[Ints, Floats]:
    """In a large set, some of the rows that weigh 1 stand for all. Decoys are few, and all stay."""
    plain = weights == 1
    stride = max(math.ceil(np.count_nonzero(plain) / _MOST_ROWS), 1)
    kept = ~plain | (np.cumsum(plain) % stride == 0)
    return rows[kept], np.where(plain, stride, weights).astype(np.float32)[kept]


def _standardised(features: Floats) -> Floats:
    return np.asarray((features - features.mean(axis=0)) / features.std(axis=0).clip(_LEAST_SPREAD), np.float32)
