"""Whether a candidate is wanted: the detector's own judgement, moved by a kernel-weighted vote of earlier candidates.

The vote is a Gaussian-process classifier. It decides by contrast, so a deleted cyclist counts against pedestrians only
as far as no kept pedestrian speaks for them, and a little evidence moves the detector's judgement only a little.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, softmax

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.learning.causes import Witness
from insightseg_core.learning.samples import join

SEVERAL = -2
"""In `ignored_for`: the candidate lies in ignored areas of several labels, and counts against none."""

DESCRIPTION = ("kind", "prior", "traits", "context", "looks")

# Prior variances of the log-odds that each kind of likeness explains, chosen by cross-validation on teach sets.
_KIND, _TRAITS, _NEAR_TRAITS, _CONTEXT, _LOOKS = 0.5, 0.5, 0.5, 2.0, 16.0
_LOOKS_REACH = 0.5  # the cosine distance at which likeness has fallen to 1/e
_TYPICAL = np.array([0, -2.3, -0.8, -0.5, 0, 1, 1.3, 0, 0.2, 0.1, 0.8], np.float32)  # traits of an ordinary candidate
# How far a team's policy departs from the detector's: hardly, somewhat or sharply. The evidence weighs these itself.
_BOLDNESS = (0.07, 0.6, 5.0)
_CAUTION = 0.5  # the log-odds against each step of boldness, shared out among the images that the evidence is from
_SAME_IMAGE = 1.5  # the variance that one image's rows share, as when it was approved unread; it carries to no other
_STEPS = 8


class Candidates:
    """The stored candidates of many episodes as one table, oldest first."""

    def __init__(self, witnesses: Sequence[Witness]) -> None:
        self._witnesses = [witness for witness in witnesses if "kind" in witness.regions]
        columns = (*DESCRIPTION, "area", "hit", "label", "ignored_for")
        parts: list[Arrays] = [
            {name: w.regions[name] for name in columns}
            | {"weight": w.weight[w.regions["cause"]], "insight": w.insight[w.regions["cause"]]}
            for w in self._witnesses
        ]
        self._counts = [len(part["kind"]) for part in parts]
        self._table = join(parts)
        self._order = {id(witness): index for index, witness in enumerate(self._witnesses)}

    def rows(self, asked: Sequence[Witness], label: str, kinds: Sequence[int]) -> Arrays | None:
        """Those of some classes, with whether each was `wanted` as the label and its `episode`'s index in `asked`."""
        if not self._table:
            return None
        places = np.full((len(self._witnesses), 2), -1)
        for episode, witness in enumerate(asked):
            if id(witness) in self._order and (position := witness.position(label)) is not None:
                places[self._order[id(witness)]] = episode, position
        episodes, positions = np.repeat(places, self._counts, axis=0).T
        table = {**self._table, "episode": episodes, "wanted": self._table["label"] == positions}
        counted = (episodes >= 0) & np.isin(table["kind"], kinds) & (table["weight"] > 0)
        counted &= table["wanted"] | ((table["ignored_for"] != positions) & (table["ignored_for"] != SEVERAL))
        return take(table, counted) if counted.any() else None


def take(rows: Arrays, chosen: NDArray[Any]) -> Arrays:
    return {name: values[chosen] for name, values in rows.items()}


def likeness(a: Arrays, b: Arrays) -> Floats:
    """The covariance of the log-odds between each row of `a` and each of `b`."""
    distance = 1 - a["looks"].astype(np.float32) @ b["looks"].astype(np.float32).T
    ours, theirs = (rows["traits"] - _TYPICAL for rows in (a, b))
    product = ours @ theirs.T
    apart = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * product
    near = np.exp(-apart / 8)
    total = (
        _KIND * (a["kind"][:, None] == b["kind"])
        + _TRAITS * product
        + _NEAR_TRAITS * near
        + _CONTEXT * (a["context"].astype(np.float32) @ b["context"].astype(np.float32).T)
        + _LOOKS * np.exp(-distance / _LOOKS_REACH)
    )
    return np.asarray(total, np.float32)


def fit_vote(rows: Arrays) -> tuple[Floats, Floats]:
    """Each row's say in the vote, and its own log-odds when its image's says are left out."""
    alike, same_image = likeness(rows, rows).astype(np.float64), rows["episode"][:, None] == rows["episode"]
    says, evidence = zip(*(_laplace(rows, bold * alike + _SAME_IMAGE * same_image) for bold in _BOLDNESS), strict=True)
    caution = _CAUTION * np.arange(len(_BOLDNESS)) / len(np.unique(rows["episode"]))
    say = (softmax(evidence - caution) * _BOLDNESS) @ np.array(says)
    return say.astype(np.float32), (rows["prior"] + (alike * ~same_image) @ say).astype(np.float32)


def _laplace(rows: Arrays, kernel: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """The most likely says under a kernel, by Newton's method, and the log-likelihood of the kernel itself."""
    prior, weight = rows["prior"], rows["weight"]
    say = np.zeros(len(prior))

    def cost(say: NDArray[np.float64]) -> float:
        shift = kernel @ say
        return float(weight @ np.logaddexp(0, np.where(rows["wanted"], -1, 1) * (prior + shift)) + say @ shift / 2)

    for _ in range(_STEPS):
        shift = kernel @ say
        chance = expit(prior + shift)
        curvature = np.maximum(weight * chance * (1 - chance), 1e-4)
        factor = cho_factor(kernel + np.diag(1 / curvature), check_finite=False)
        step = cho_solve(factor, shift + weight * (rows["wanted"] - chance) / curvature, check_finite=False) - say
        say = min((say + step * share for share in (1, 0.5, 0.2, 0.05)), key=cost)
        if np.abs(kernel @ step).max() < 0.05:
            break
    return say, float(-cost(say) - np.log(np.diag(factor[0])).sum() - np.log(curvature).sum() / 2)
