"""Named arrays, the form in which caches and evidence are stored. No pickle is involved."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Arrays = Mapping[str, NDArray[Any]]


def pack(arrays: Arrays) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def unpack(data: bytes) -> Arrays:
    return safetensors.numpy.load(data)


def size_of(arrays: Arrays) -> int:
    """Bytes in memory, with an allowance for each array's header."""
    return sum(array.nbytes + 512 for array in arrays.values())


def unit(vectors: NDArray[Any]) -> Floats:
    """Scale the last axis to length 1."""
    vectors = np.asarray(vectors, np.float32)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9), np.float32)
