"""Weighing the signals. Classifiers learn to tell decoys from the labels as they are, each without one fold."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from insightseg_core.data.arrays import Floats
from insightseg_core.evaluation.audit.decoys import Flaw
from insightseg_core.evaluation.audit.findings import Finding, Mistake, Place
from insightseg_core.evaluation.audit.gaps import GapSignals
from insightseg_core.evaluation.audit.observing import FORM, GapObservation, Observation, RegionObservation
from insightseg_core.evaluation.audit.signals import Signals, log_odds
from insightseg_core.learning.logistic import NEVER, fit_logistic

_MISTAKE_OF = {Flaw.RELABELLED: Mistake.WRONG_LABEL, Flaw.STRAY: Mistake.STRAY_REGION}  # any other is a loose outline
_OUTLINE_FLAWS = [flaw for flaw in Flaw if flaw and flaw not in _MISTAKE_OF]
_DECOY_WEIGHT = 1 / 3  # of the decoys of one kind of mistake together, beside that of all regions
_EXPECTED_RATE = 0.0125  # of each kind of mistake, by region. It moves the scores, and not their order
_TO_EXPECTED = math.log(_EXPECTED_RATE / _DECOY_WEIGHT)
_LEAST_GAP_ODDS = math.log(0.005)  # a gap that is less likely to be an object is no finding
_RIDGE, _EMBEDDING_RIDGE, _INTERCEPT_RIDGE = 0.3, 0.06, 0.01
_FORM_SPREAD = 0.15  # beside a patch vector of length 1
_LEAST_SPREAD = 0.05
_MOST_ROWS = 20_000  # a fit
_SIZE, _SUPPORT, _AGREEMENT = (Signals._fields.index(name) for name in ("size", "support", "agreement"))
_GAP_SIZES = [GapSignals._fields.index(name) for name in ("size", "thickness")]
_GAP_SUPPORT = GapSignals._fields.index("support")

Ints = NDArray[np.int64]


class _Rows:
    """The fields that all observations have, as arrays."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self.fold = np.array([it.fold for it in observations], np.int64)
        self.label = np.array([it.label for it in observations], np.int64)
        self.teaches = np.array([it.teaches for it in observations], bool)
        self.real = np.array([it.place is not None for it in observations], bool)


def rank(observations: Sequence[Observation], labels: Sequence[str]) -> list[Finding]:
    """Every region, and the gaps that may be objects, worst first."""
    regions = [it for it in observations if isinstance(it, RegionObservation)]
    gaps = [it for it in observations if isinstance(it, GapObservation)]
    rows, signals = _Rows(regions), np.array([it.signals for it in regions], np.float32)
    usual, known = _usual_signals(rows, signals, len(labels))
    findings = list(_region_findings(regions, rows, signals, usual, known, labels))
    loose = {it.place: it.log_odds for it in findings if it.kind is Mistake.LOOSE_OUTLINE}
    findings += _gap_findings(gaps, usual, int(np.count_nonzero(rows.real & rows.teaches)), loose)
    return sorted(findings, key=lambda finding: -finding.log_odds)


def _usual_signals(rows: _Rows, signals: Floats, labels: int) -> tuple[Floats, NDArray[np.bool_]]:
    """Folds x labels x signals: the medians in the other folds. And folds x labels: whether those have the label."""
    known = np.zeros((rows.fold.max() + 1, labels), bool)
    usual = np.tile(np.median(signals[rows.real], axis=0), (*known.shape, 1))
    for fold, label in np.ndindex(known.shape):
        if (others := rows.real & rows.teaches & (rows.fold != fold) & (rows.label == label)).any():
            usual[fold, label], known[fold, label] = np.median(signals[others], axis=0), True
    return usual, known


def _region_findings(
    regions: Sequence[RegionObservation],
    rows: _Rows,
    signals: Floats,
    usual: Floats,
    known: NDArray[np.bool_],
    labels: Sequence[str],
) -> Iterator[Finding]:
    own = np.arange(len(regions)), rows.label
    rivals, likeness = np.array([it.chances for it in regions]), _likeness(regions, rows, len(labels))
    rivals[own] = 0
    reference = usual[rows.fold, rows.label]
    doubts = [[log_odds(float(chance)) for chance in column] for column in (rivals.max(axis=1), likeness[own])]
    features = np.column_stack([signals - reference, *doubts, reference[:, [_SUPPORT, _AGREEMENT]]])
    # Nothing can speak for a label that no other fold has, so it counts as usual unless another label fits it.
    unjudged = ~known[rows.fold, rows.label] & (rivals.max(axis=1) < 0.5)
    features[unjudged] = np.median(features[rows.real], axis=0)

    flaws = np.array([it.flaw for it in regions], np.int64)
    shares = np.array([1 / len(_OUTLINE_FLAWS) if flaw in _OUTLINE_FLAWS else 1 for flaw in Flaw])
    totals = shares * _DECOY_WEIGHT * np.count_nonzero(rows.real & rows.teaches)
    weight = np.where(rows.real, 1, totals[flaws] / np.bincount(flaws)[flaws]) * (rows.teaches & ~unjudged)
    logits = _held_out_logits(_standardised(features), flaws, weight, rows.fold, len(Flaw), _RIDGE)
    odds = {kind: logits[:, flaw] for flaw, kind in _MISTAKE_OF.items()}
    odds[Mistake.LOOSE_OUTLINE] = logsumexp(logits[:, _OUTLINE_FLAWS], axis=1)
    kinds, by_kind = list(odds), np.column_stack(list(odds.values())) + _TO_EXPECTED
    if len(labels) == 1:
        by_kind[:, kinds.index(Mistake.WRONG_LABEL)] = -np.inf
    suggestions = rivals * (1 + likeness)
    suggestions[own] = -1
    for region, own_odds, total, other in zip(
        regions, by_kind, logsumexp(by_kind, axis=1), suggestions.argmax(axis=1), strict=True
    ):
        if region.place:
            kind = kinds[own_odds.argmax()]
            yield Finding(region.place, kind, float(total), labels[other] if kind is Mistake.WRONG_LABEL else None)


def _gap_findings(
    gaps: Sequence[GapObservation], usual: Floats, regions: int, loose: Mapping[Place, float]
) -> Iterator[Finding]:
    """A gap beside a region that is likelier to be `loose` is only the part that its outline left out."""
    rows = _Rows(gaps)
    if not rows.real.any() or rows.real.all():
        return
    features, reference = np.array([it.signals for it in gaps], np.float32), usual[rows.fold, rows.label]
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
            rest = rest[:: math.ceil(len(rest) / _MOST_ROWS)]
            offset = np.where(np.isin(np.arange(1, classes), target[rest]), 0, NEVER).astype(np.float32)
            coef = fit_logistic(features[rest], target[rest], weights[rest], ridges, start, offset[:, None])
            logits[fold == held, 1:] = features[fold == held] @ coef + offset
    return logits


def _standardised(features: Floats) -> Floats:
    return np.asarray((features - features.mean(axis=0)) / features.std(axis=0).clip(_LEAST_SPREAD), np.float32)
