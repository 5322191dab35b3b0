"""Multinomial logistic regression with an offset, so that a fit starts from a prior and not from nothing."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats

NEVER = -30
"""A logit that stands for a chance of 0. Lower ones turn denormal, which slows a CPU many times over."""

_SEARCH = {"maxiter": 40, "ftol": 1e-4}
# The search runs in coordinates in which the loss is about round, so that a few dozen steps reach the bottom.
_CURVATURE_ROWS, _TYPICAL_CURVATURE = 6000, 0.05
_ROUNDING = 1e-6  # of the curvature's trace; or collinear features would make it indefinite in float32


def fit_logistic(
    features: Floats, target: NDArray[Any], weight: Floats, ridge: Floats, start: Floats, offset: Floats
) -> Floats:
    """Coefficients, features x classes, for the logits of classes 1.. against class 0, searched for from `start`.

    `ridge` pulls each feature's coefficients towards 0. `offset`, classes x rows, is added to the logits.
    """
    classes = start.shape[1]
    wanted = (target == np.arange(1, classes + 1)[:, None]).astype(np.float32)
    stride = max(1, len(features) // _CURVATURE_ROWS)
    rooted = features[::stride] * np.sqrt(_TYPICAL_CURVATURE * stride * weight[::stride])[:, None]
    curvature = (rooted.T @ rooted).astype(np.float64)
    upper = np.linalg.cholesky(curvature + np.diag(ridge + _ROUNDING * np.trace(curvature))).T
    unwhiten = np.linalg.inv(upper)

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        coef = unwhiten @ flat.reshape(-1, classes)
        logits = np.ascontiguousarray((features @ coef.astype(np.float32)).T)
        logits += offset
        top = logits.max(axis=0).clip(0)
        odds = np.exp((logits - top).clip(NEVER))
        total = odds.sum(axis=0) + np.exp((-top).clip(NEVER))
        value = np.sum(weight * (np.log(total) + top - (logits * wanted).sum(axis=0)), dtype=np.float64)
        slope = (((odds / total - wanted) * weight) @ features).T + ridge[:, None] * coef
        return float(value + 0.5 * np.sum(ridge[:, None] * coef**2)), (unwhiten.T @ slope).ravel()

    found = scipy.optimize.minimize(loss, (upper @ start).ravel(), jac=True, method="L-BFGS-B", options=_SEARCH)
    return np.asarray(unwhiten @ found.x.reshape(-1, classes), np.float32)
