"""Whether a candidate is wanted: the detector's own judgement, moved by a kernel-weighted vote of earlier candidates.

The vote is a Gaussian-process classifier. It decides by contrast, so a deleted cyclist counts against pedestrians only
as far as no kept pedestrian speaks for them, and a little evidence moves the detector's judgement only a little.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import expit, softmax

from insightseg_core.data.arrays import Floats
from insightseg_core.learning.evidence import SEVERAL_LABELS, Candidates, Features
from insightseg_core.learning.nearest import Nearest
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.table import Flags, Halves, Ints, Names, Table
from insightseg_core.learning.training import EpisodeEvidence, spread

MOST_VOTERS = 600  # a fit is cubic in them

# Prior variances of the log-odds that each part of the kernel explains.
_SAME_CLASS, _LINEAR_TRAITS, _NEAR_TRAITS, _CONTEXT, _EMBEDDING = 0.5, 0.5, 0.5, 2.0, 16.0
_TRAITS_REACH, _EMBEDDING_REACH = 8, 0.5  # the squared and the cosine distance at which a part has fallen to 1/e
_TYPICAL_TRAITS = np.array([0, -2.3, -0.8, -0.5, 0, 1, 1.3, 0, 0.2, 0.1, 0.8], np.float32)
# A team's policy departs from the detector's hardly, somewhat or sharply. The kernel is tried at a scale for each, and
# the three fits are averaged by their marginal likelihoods.
_KERNEL_SCALES = (0.07, 0.6, 5.0)
_CAUTION = 0.5  # the log-odds against each step up in scale, divided by the number of images
_SAME_IMAGE = 1.5  # the variance that one image's rows share, as when it was approved unread; it carries to no other
_NEWTON_STEPS, _STEP_SHARES, _CONVERGED, _LEAST_CURVATURE = 8, (1, 0.5, 0.2, 0.05), 0.05, 1e-4
# An edit decides alone, however old, for a candidate at this cosine to it and like nothing that was judged otherwise.
_TWIN_COSINE, _TWIN_MARGIN = 0.8, 0.1


@cacheable
@dataclass(frozen=True, eq=False)
class Examples(Table):
    """Earlier candidates as examples for one label, oldest first."""

    features: Features
    wanted: Flags
    weight: Floats
    insight: Names
    """The id of the insight that an edited one belongs to, or ""."""
    episode: Ints
    area: Floats
    overlap: Floats


class ExampleIndex:
    """The candidates of many episodes as one table, from which each label takes its examples."""

    def __init__(self, episodes: Sequence[EpisodeEvidence]) -> None:
        self._parts = {it: it.regions.candidates for it in episodes if it.regions.candidates}
        if parts := self._parts.items():
            self._table = Candidates.join(list(self._parts.values()))
            self._weight = np.concatenate([episode.weight[own.cause] for episode, own in parts])
            self._insight = np.concatenate([episode.insight[own.cause] for episode, own in parts])

    def examples(self, asked: Sequence[EpisodeEvidence], label: str, class_hashes: Collection[int]) -> Examples | None:
        """The candidates of some classes that count for or against a label. `episode` indexes `asked`."""
        if not self._parts:
            return None
        places = {it: (number, index) for number, it in enumerate(asked) if (index := it.index_of(label)) is not None}
        counts = [len(own) for own in self._parts.values()]
        episode, index = np.repeat([places.get(it, (-1, -1)) for it in self._parts], counts, axis=0).T
        table = self._table
        wanted, ignored = table.label == index, (table.ignored_for == index) | (table.ignored_for == SEVERAL_LABELS)
        counted = (episode >= 0) & np.isin(table.features.class_hash, list(class_hashes)) & (self._weight > 0)
        rows = Examples(table.features, wanted, self._weight, self._insight, episode, table.area, table.overlap)
        return rows[counted & (wanted | ~ignored)] or None


@cacheable
@dataclass(frozen=True, eq=False)
class Edits(Table):
    """Every example that an annotator added or deleted, also those too old to be among the voters."""

    embedding: Halves
    wanted: Flags
    insight: Names


@cacheable
@dataclass(frozen=True, eq=False)
class Vote:
    voters: Examples
    dual_coef: Floats
    """How hard each voter pulls: a candidate's log-odds are its prior plus `kernel(candidate, voters) @ dual_coef`."""
    edits: Edits

    @classmethod
    def fit(cls, examples: Examples) -> tuple[Vote, Floats]:
        """With each voter's log-odds when the pulls of its own image are left out."""
        voters = examples[np.unique(spread(len(examples), MOST_VOTERS))]
        dual_coef, held_out = fit_dual_coef(voters)
        edits = Edits(examples.features.embedding, examples.wanted, examples.insight)[examples.insight != ""]
        return cls(voters, dual_coef, edits), held_out

    def judge(self, candidates: Features) -> tuple[Floats, Names]:
        """Each candidate's log-odds of being wanted, and the insight whose edit pulled hardest that way, or ""."""
        voters = self.voters
        pulls = kernel(candidates, voters.features) * self.dual_coef
        log_odds = candidates.prior + pulls.sum(axis=1)
        towards = pulls * np.sign(log_odds)[:, None] * (voters.insight != "")
        insights = np.where(towards.max(axis=1) > 0, voters.insight[towards.argmax(axis=1)], "")
        twin_of, wanted = self.twins(candidates)
        overturns = (twin_of != "") & (wanted != (log_odds > 0))
        log_odds = np.where(overturns, np.where(wanted, 1, -1), log_odds)
        return log_odds.astype(np.float32), np.where(overturns, twin_of, insights)

    def twins(self, candidates: Features) -> tuple[Names, Flags]:
        """For each candidate, the insight of an edit that looks almost the same, or ""; and whether that was wanted."""
        if not self.edits:
            return np.full(len(candidates), ""), np.zeros(len(candidates), bool)
        embedding, voters = candidates.embedding.astype(np.float32), self.voters
        cosines, nearest = self._edit_index.search(embedding)
        wanted = self.edits.wanted[nearest]
        opposed = (embedding @ voters.features.embedding.astype(np.float32).T) * (voters.wanted != wanted[:, None])
        twin = cosines > np.maximum(opposed.max(axis=1) + _TWIN_MARGIN, _TWIN_COSINE)
        return np.where(twin, self.edits.insight[nearest], ""), wanted

    @cached_property
    def _edit_index(self) -> Nearest:
        return Nearest(self.edits.embedding)


def kernel(a: Features, b: Features) -> Floats:
    """The prior covariance of the log-odds between each row of `a` and each of `b`."""
    distance = 1 - a.embedding.astype(np.float32) @ b.embedding.astype(np.float32).T
    ours, theirs = a.traits - _TYPICAL_TRAITS, b.traits - _TYPICAL_TRAITS
    product = ours @ theirs.T
    apart = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * product
    total = (
        _SAME_CLASS * (a.class_hash[:, None] == b.class_hash)
        + _LINEAR_TRAITS * product
        + _NEAR_TRAITS * np.exp(-apart / _TRAITS_REACH)
        + _CONTEXT * (a.context.astype(np.float32) @ b.context.astype(np.float32).T)
        + _EMBEDDING * np.exp(-distance / _EMBEDDING_REACH)
    )
    return np.asarray(total, np.float32)


def fit_dual_coef(voters: Examples) -> tuple[Floats, Floats]:
    """Each voter's dual coefficient, and its own log-odds when those of its image are left out."""
    alike = kernel(voters.features, voters.features).astype(np.float64)
    same_image = voters.episode[:, None] == voters.episode
    fits = (_laplace(voters, scale * alike + _SAME_IMAGE * same_image) for scale in _KERNEL_SCALES)
    coefs, log_likelihoods = zip(*fits, strict=True)
    caution = _CAUTION * np.arange(len(_KERNEL_SCALES)) / len(np.unique(voters.episode))
    coef = (softmax(log_likelihoods - caution) * _KERNEL_SCALES) @ np.array(coefs)
    return coef.astype(np.float32), (voters.features.prior + (alike * ~same_image) @ coef).astype(np.float32)


def _laplace(voters: Examples, covariance: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """The most likely dual coefficients, by Newton's method, and Laplace's estimate of the marginal log-likelihood."""
    prior, weight = voters.features.prior, voters.weight
    coef = np.zeros(len(prior))

    def cost(coef: NDArray[np.float64]) -> float:
        shift = covariance @ coef
        return float(weight @ np.logaddexp(0, np.where(voters.wanted, -1, 1) * (prior + shift)) + coef @ shift / 2)

    for _ in range(_NEWTON_STEPS):
        shift = covariance @ coef
        chance = expit(prior + shift)
        curvature = np.maximum(weight * chance * (1 - chance), _LEAST_CURVATURE)
        factor = scipy.linalg.cho_factor(covariance + np.diag(1 / curvature), check_finite=False)
        step = (
            scipy.linalg.cho_solve(factor, shift + weight * (voters.wanted - chance) / curvature, check_finite=False)
            - coef
        )
        coef = min((coef + step * share for share in _STEP_SHARES), key=cost)
        if np.abs(covariance @ step).max() < _CONVERGED:
            break
    return coef, float(-cost(coef) - np.log(np.diag(factor[0])).sum() - np.log(curvature).sum() / 2)
