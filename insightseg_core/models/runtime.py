"""What runs the modules of `networks.py`: OpenVINO on a CPU, or torch on any device."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from insightseg_core.data.arrays import Arrays

Tensors = Sequence[Any]
"""NumPy arrays; or `OnDevice`, where one network's output is only passed on to another."""


@dataclass(frozen=True)
class Network:
    """Safe to call from several threads. Outputs are float32."""

    run_each: Callable[[Sequence[Tensors]], list[Tensors]]
    """The outputs of several calls, which a runtime may join into batches."""
    facts: dict[str, Any]
    """What the code around the module must know, so that a converted model runs without importing transformers."""

    def run(self, *inputs: Any) -> Tensors:
        return self.run_each([inputs])[0]


class Runtime(ABC):
    device: str
    images_at_once: int
    """How many threads, each with an image, keep it busy."""
    keeps_features = False
    """Features stay on the device, and are computed again sooner than they would be read from a disk."""

    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str], Network] = {}
        self._loading = threading.Lock()

    @property
    @abstractmethod
    def name(self) -> str:
        """With the precision."""

    @property
    def has_bfloat16(self) -> bool:
        """Whether it computes on a processor with instructions for that."""
        return False

    def network(self, kind: str, model: str) -> Network:
        """The module that `networks.BUILDERS[kind]` makes of a model, loaded once."""
        if (kind, model) not in self._loaded:
            with self._loading:
                if (kind, model) not in self._loaded:
                    self._loaded[kind, model] = self._load(kind, model)
        return self._loaded[kind, model]

    def release(self, *kinds: str) -> None:  # noqa: B027 (optional)
        """Free the memory of networks that may not be needed for a while, if they are quick to load again."""

    @abstractmethod
    def with_weights(self, kind: str, weights: Arrays) -> Network:
        """A module whose last inputs are its weights, in the order of `facts["weights"]`, with those filled in."""

    @abstractmethod
    def _load(self, kind: str, model: str) -> Network: ...
