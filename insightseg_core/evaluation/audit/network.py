"""A small multilayer perceptron with independent yes-or-no outputs. In NumPy, which spares the import of torch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from insightseg_core.data.arrays import Floats

_BATCH = 256
_RATE, _WEIGHT_DECAY = 0.006, 0.3  # AdamW's; the rate falls to 0 along a cosine
_MOMENTUM, _SQUARES_MOMENTUM, _EPSILON = 0.9, 0.99, 1e-8


@dataclass(frozen=True, eq=False)
class Network:
    weights: list[Floats]
    """For each layer, inputs x outputs."""
    biases: list[Floats]

    def chances(self, first: Floats) -> Floats:
        """Rows x outputs, from the features times `weights[0]`, which a caller may have a quick way to compute."""
        return _sigmoid(self.activations(first)[-1])

    def activations(self, first: Floats) -> list[Floats]:
        """Of each hidden layer, and then the logits."""
        layers = [first + self.biases[0]]
        for weight, bias in zip(self.weights[1:], self.biases[1:], strict=True):
            layers.append(np.maximum(layers[-1], 0, out=layers[-1]) @ weight + bias)
        return layers


def fit_network(
    features: Floats, targets: Floats, weight: Floats, hidden: Sequence[int], steps: int, rng: np.random.Generator
) -> Network:
    """Minimises the cross-entropy. `targets` and `weight` are rows x outputs, and features have a spread of about 1."""
    sizes = [features.shape[1], *hidden, targets.shape[1]]
    network = Network(
        [(rng.normal(size=size) / math.sqrt(size[0])).astype(np.float32) for size in pairwise(sizes)],
        [np.zeros(size, np.float32) for size in sizes[1:]],
    )
    parameters = [*network.weights, *network.biases]
    means, squares = ([np.zeros_like(values) for values in parameters] for _ in range(2))
    for step in range(1, steps + 1):
        batch = rng.integers(len(features), size=_BATCH)
        slopes = _slopes(network, features[batch], targets[batch], weight[batch])
        rate = _RATE * (1 + math.cos(math.pi * step / steps)) / 2
        unbiased = rate * math.sqrt(1 - _SQUARES_MOMENTUM**step) / (1 - _MOMENTUM**step)
        for values, slope, mean, square in zip(parameters, slopes, means, squares, strict=True):
            mean += (1 - _MOMENTUM) * (slope - mean)
            square += (1 - _SQUARES_MOMENTUM) * (slope**2 + _EPSILON**2 - square)
            values -= unbiased * mean / np.sqrt(square + _EPSILON**2)
        for values in network.weights:
            values *= 1 - rate * _WEIGHT_DECAY
    return network


def _slopes(network: Network, features: Floats, targets: Floats, weight: Floats) -> list[Floats]:
    """The loss's gradient by each of the weights, and then by each of the biases."""
    *inputs, logits = [features, *network.activations(features @ network.weights[0])]
    errors = [(_sigmoid(logits) - targets) * weight / len(features)]
    for values, matrix in zip(inputs[:0:-1], network.weights[:0:-1], strict=True):
        errors.insert(0, (errors[0] @ matrix.T) * (values > 0))
    by_weights = [np.asarray(own.T @ error, np.float32) for own, error in zip(inputs, errors, strict=True)]
    return [*by_weights, *(error.sum(axis=0) for error in errors)]


def _sigmoid(logits: Floats) -> Floats:
    return np.asarray((1 + np.tanh(logits / 2)) / 2, np.float32)
