"""Multinomial logistic regression with an offset, so that a fit starts from a prior and not from nothing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from insightseg_core.data.arrays import Floats

_STEPS = 40


def fit_logits(
    features: Floats, target: NDArray[Any], weight: Floats, ridge: Floats, start: Floats, offset: Floats | None = None
) -> Floats:
    """Weights, features x classes, for the logits of classes 1.. against class 0. `ridge` pulls each row towards 0."""
    classes = start.shape[1]
    wanted = (target == np.arange(1, classes + 1)[:, None]).astype(np.float32)
    # The search runs in coordinates in which the loss is about round, so that a few dozen steps reach the bottom.
    stride = max(1, len(features) // 6000)
    rooted = features[::stride] * np.sqrt(0.05 * stride * weight[::stride])[:, None]
    curvature = (rooted.T @ rooted).astype(np.float64)
    rounding = 1e-6 * np.trace(curvature)  # or collinear features would make it indefinite in float32
    upper = np.linalg.cholesky(curvature + np.diag(ridge + rounding)).T
    unwhiten = np.linalg.inv(upper)

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights = unwhiten @ flat.reshape(-1, classes)
        logits = np.ascontiguousarray((features @ weights.astype(np.float32)).T)
        if offset is not None:
            logits += offset
        top = logits.max(axis=0).clip(0)
        odds = np.exp((logits - top).clip(-30))  # smaller numbers turn denormal, which slows a CPU many times over
        total = odds.sum(axis=0) + np.exp(-top.clip(max=30))
        value = np.sum(weight * (np.log(total) + top - (logits * wanted).sum(axis=0)), dtype=np.float64)
        slope = (((odds / total - wanted) * weight) @ features).T + ridge[:, None] * weights
        return float(value + 0.5 * np.sum(ridge[:, None] * weights**2)), (unwhiten.T @ slope).ravel()

    options = {"maxiter": _STEPS, "ftol": 1e-4}
    found = minimize(loss, (upper @ start).ravel(), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(unwhiten @ found.x.reshape(-1, classes), np.float32)
