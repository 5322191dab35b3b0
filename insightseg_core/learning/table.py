"""Typed tables of NumPy columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Halves = NDArray[np.float16]
Names = NDArray[np.str_]


@dataclass(frozen=True, eq=False)
class Table:
    """The base of dataclasses whose fields are columns: arrays with a row on the first axis, or other tables."""

    @classmethod
    def join(cls, tables: Sequence[Self]) -> Self:
        """The rows of one or more tables, in order."""
        columns = zip(*(vars(table).values() for table in tables), strict=True)
        return cls(*(part[0].join(part) if isinstance(part[0], Table) else np.concatenate(part) for part in columns))

    def __getitem__(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))
