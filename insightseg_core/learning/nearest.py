"""Nearest neighbours by cosine, through FAISS."""

from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats


class Nearest:
    def __init__(self, vectors: NDArray[Any]) -> None:
        """`vectors` have length 1 along the last axis."""
        self._index = faiss.IndexFlatIP(vectors.shape[-1])
        self._index.add(vectors.reshape(-1, vectors.shape[-1]).astype(np.float32))

    def search(self, queries: NDArray[Any]) -> tuple[Floats, NDArray[np.int64]]:
        """The cosine and the index of each query's nearest vector."""
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)  # holds for the calling thread; more would spin while the models run
        try:
            cosines, indexes = self._index.search(queries.astype(np.float32), 1)
        finally:
            faiss.omp_set_num_threads(threads)
        return cosines[:, 0], indexes[:, 0]
