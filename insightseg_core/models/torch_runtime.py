"""Running the networks through torch: plainly, or in batches with the features left on the device."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays
from insightseg_core.errors import ModelError
from insightseg_core.models.batching import Batcher
from insightseg_core.models.loading import loading
from insightseg_core.models.runtime import Network, Runtime, Tensors

if TYPE_CHECKING:
    from insightseg_core.models.networks import Blueprint

_IMAGES_IN_BATCHES = 16  # while some are on the device, others are being decoded or have their masks drawn
_MPS = threading.Lock()  # torch aborts the process when two threads use MPS at once


@dataclass(frozen=True, eq=False)
class OnDevice:
    """Features that stay where they were computed. They can be indexed, and passed to another network."""

    tensor: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def size(self) -> int:
        return int(self.tensor.numel())

    @property
    def nbytes(self) -> int:
        return int(self.tensor.nbytes)

    def __getitem__(self, index: Any) -> OnDevice:
        return OnDevice(self.tensor[index])

    def __array__(self, *_: object, **__: object) -> NDArray[Any]:
        raise TypeError("features on the device are fetched with `on_host`")


def on_host(features: NDArray[Any] | OnDevice) -> NDArray[Any]:
    return np.asarray(features.tensor.cpu().numpy()) if isinstance(features, OnDevice) else features


class Torch(Runtime):
    def __init__(self, device: str, *, half: bool = False, batches: bool = False) -> None:
        super().__init__()
        self.device, self.keeps_features, self._half = device, batches, half
        self.images_at_once = _IMAGES_IN_BATCHES if batches else 1
        self._batcher = Batcher() if batches else None

    @property
    def name(self) -> str:
        return f"torch on {self.device}, {'float16' if self._half else 'float32'}"

    def with_weights(self, kind: str, weights: Arrays) -> Network:
        blueprint = self._blueprint(kind, "")
        with exclusive(self.device):
            fixed = [self._tensor(weights[name]) for name in blueprint.facts["weights"]]
        return self._network(blueprint, fixed)

    def _load(self, kind: str, model: str) -> Network:
        return self._network(self._blueprint(kind, model), ())

    def _blueprint(self, kind: str, model: str) -> Blueprint:
        import torch

        if self.device != "cpu" and not getattr(torch, self.device).is_available():
            raise ModelError(f"torch finds no {self.device} device here; set INSIGHTSEG_DEVICE to auto or cpu")
        if self.device == "cuda":
            if fault := cuda_fault():
                raise ModelError(f"{fault}, or set INSIGHTSEG_DEVICE to auto or cpu")
            torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, for tenths of a second
        return frozen(self.device, kind, model)

    def _network(self, blueprint: Blueprint, fixed: Tensors) -> Network:
        forward = partial(self._forward, blueprint, fixed)
        if self._batcher and blueprint.batches:
            return Network(partial(self._batcher.run_each, forward), blueprint.facts)
        return Network(lambda calls: [forward([inputs])[0] for inputs in calls], blueprint.facts)

    def _forward(self, blueprint: Blueprint, fixed: Tensors, calls: Sequence[Tensors]) -> list[Tensors]:
        with inference(self.device, half=self._half):
            inputs = [self._joined(column, blueprint) for column in zip(*calls, strict=True)]
            outputs = blueprint.module(*inputs, *fixed)
            stays = self.keeps_features and blueprint.gives_features
            arrays = [OnDevice(output) if stays else output.float().cpu().numpy() for output in outputs]
        ends = accumulate((inputs[0].shape[0] for inputs in calls), initial=0)
        return [[array[start:end] for array in arrays] for start, end in pairwise(ends)]

    def _joined(self, column: Tensors, blueprint: Blueprint) -> Any:
        """A batch is filled up to a power of two, because a card chooses its kernels anew for each shape."""
        import torch

        tensors, rows = [self._tensor(array) for array in column], sum(array.shape[0] for array in column)
        spare = (1 << (rows - 1).bit_length()) - rows if self._batcher and blueprint.batches else 0
        return torch.cat([*tensors, *[tensors[0][:1]] * spare]) if spare or len(tensors) > 1 else tensors[0]

    def _tensor(self, array: NDArray[Any] | OnDevice) -> Any:
        import torch

        return array.tensor if isinstance(array, OnDevice) else torch.tensor(array, device=self.device)


def exclusive(device: str) -> contextlib.AbstractContextManager[object]:
    """To hold around all work on a device, copies to and from it included."""
    return _MPS if device == "mps" else contextlib.nullcontext()


@contextlib.contextmanager
def inference(device: str, *, half: bool) -> Iterator[None]:
    """Run torch code, alone if its device needs that."""
    import torch

    cast = torch.autocast(device, torch.float16) if half else contextlib.nullcontext()
    with exclusive(device), torch.inference_mode(), cast:
        yield


def frozen(device: str, kind: str, model: str) -> Blueprint:
    """With its module on a device. An adapter can be trained through it."""
    with loading(model):
        from insightseg_core.models.networks import BUILDERS

        blueprint = BUILDERS[kind](model)
        with exclusive(device):
            blueprint.module.requires_grad_(False).to(device)
    return blueprint


def cuda_fault() -> str | None:
    """Why no kernel runs on the card. torch calls a card available even if its build has no code for it."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        return f"torch {torch.__version__} cannot run on this GPU ({cause}); install a build of torch that supports it"
    return None
