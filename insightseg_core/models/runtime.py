"""Runs the modules of `networks.py`: through OpenVINO on a CPU, or through torch on any device."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.atomic import drafting
from insightseg_core.errors import ModelError

if TYPE_CHECKING:
    from insightseg_core.models.networks import Blueprint

_REVISION = 1  # of networks.py; raising it converts the models again
_MPS = threading.Lock()  # torch aborts the process when two threads use MPS at once

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Network:
    run: Callable[..., list[Floats]]
    """NumPy arrays in, float32 arrays out. Safe to call from several threads."""
    facts: dict[str, Any]
    """What the code around the module must know, so that a converted model runs without importing transformers."""


class Runtime(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def device(self) -> str: ...

    @property
    def precision(self) -> str: ...

    def network(self, kind: str, model: str) -> Network:
        """The module that `networks.BUILDERS[kind]` makes of a model, loaded once."""


def choose_runtime(folder: Path, device: str, runtime: str) -> Runtime:
    if device == "auto":
        device = _best_device()
    return OpenVino(folder) if (device, runtime) == ("cpu", "auto") else Torch(device, half=runtime == "auto")


@contextlib.contextmanager
def loading(model: str) -> Iterator[None]:
    """Quieten transformers, and name the model in whatever goes wrong."""
    import transformers

    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if model.startswith((".", "/")) and not Path(model).is_dir():
            cause = "there is no such folder"
        raise ModelError(f"cannot load the model {model}: {cause}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def pretrained(architecture: Any, model: str) -> Any:
    """A transformers model in float32. Where a checkpoint lacks weights, transformers would use random ones."""
    import torch

    module, report = architecture.from_pretrained(model, dtype=torch.float32, output_loading_info=True)
    weights = {name for name, _ in module.named_parameters() if not name.startswith("pooler.")}  # which is never run
    if weights.intersection(report["missing_keys"]):
        raise ValueError(f"it lacks the weights of a {type(module).__name__}, so it is another kind of model")
    return module


class _Loader:
    def __init__(self) -> None:
        self._loaded: dict[tuple[str, str], Network] = {}
        self._loading = threading.Lock()

    def network(self, kind: str, model: str) -> Network:
        if (kind, model) not in self._loaded:
            with self._loading:
                if (kind, model) not in self._loaded:
                    self._loaded[kind, model] = self._load(kind, model)
        return self._loaded[kind, model]

    def _load(self, kind: str, model: str) -> Network:
        raise NotImplementedError


class Torch(_Loader):
    def __init__(self, device: str, *, half: bool) -> None:
        super().__init__()
        self.device = device
        self.precision = "float16" if half and device == "cuda" else "float32"
        self.name = f"torch on {device}, {self.precision}"

    def _load(self, kind: str, model: str) -> Network:
        import torch

        if self.device != "cpu" and not getattr(torch, self.device).is_available():
            raise ModelError(f"torch finds no {self.device} device here; set INSIGHTSEG_DEVICE to auto or cpu")
        if self.device == "cuda" and (fault := _cuda_fault()):
            raise ModelError(f"{fault}, or set INSIGHTSEG_DEVICE to auto or cpu")
        with loading(model):
            blueprint = _build(kind, model)
            with exclusive(self.device):
                module = blueprint.module.to(self.device)

        def run(*inputs: NDArray[Any]) -> list[Floats]:
            with inference(self):
                tensors = (torch.tensor(array, device=self.device) for array in inputs)
                return [output.float().cpu().numpy() for output in module(*tensors)]

        return Network(run, blueprint.facts)


class OpenVino(_Loader):
    device = "cpu"

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    @property
    def name(self) -> str:
        return f"OpenVINO on cpu, {self.precision}"

    @cached_property
    def precision(self) -> str:
        return "bfloat16" if "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "float32"

    @cached_property
    def _core(self) -> Any:
        return _import_openvino().Core()

    def _load(self, kind: str, model: str) -> Network:
        changed = max((file.stat().st_mtime for file in Path(model).glob("*")), default=0)
        identity = repr((kind, model, changed, _REVISION, version("openvino")))
        stem = self._folder / f"{kind}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"
        graph, facts = stem.with_suffix(".xml"), stem.with_suffix(".json")
        if not facts.exists():
            self._folder.mkdir(parents=True, exist_ok=True)
            with FileLock(stem.with_suffix(".lock")), loading(model):
                if not facts.exists():
                    _convert(_build(kind, model), graph, facts)
        half = self.precision == "bfloat16" and kind != "text"
        # Without pinning, because several processes of one home share the cores.
        options = {"INFERENCE_PRECISION_HINT": "bf16" if half else "f32", "ENABLE_CPU_PINNING": False}
        request = self._core.compile_model(graph, "CPU", options).create_infer_request()
        busy = threading.Lock()

        def run(*inputs: NDArray[Any]) -> list[Floats]:
            with busy:
                return list(
                    request.infer([np.ascontiguousarray(array) for array in inputs], share_inputs=True).values()
                )

        return Network(run, json.loads(facts.read_text(encoding="utf-8")))


def exclusive(device: str) -> contextlib.AbstractContextManager[object]:
    """To hold around all work on a device, copies to and from it included."""
    return _MPS if device == "mps" else contextlib.nullcontext()


@contextlib.contextmanager
def inference(runtime: Runtime) -> Iterator[None]:
    """Run torch code at a runtime's precision, and alone if its device needs that."""
    import torch

    half = runtime.precision != "float32"
    cast = torch.autocast(runtime.device, getattr(torch, runtime.precision)) if half else contextlib.nullcontext()
    with exclusive(runtime.device), torch.inference_mode(), cast:
        yield


def frozen(runtime: Runtime, kind: str, model: str) -> Any:
    """A torch module on a runtime's device, through which an adapter can be trained."""
    with loading(model):
        module = _build(kind, model).module.requires_grad_(False)
        with exclusive(runtime.device):
            return module.to(runtime.device)


def _build(kind: str, model: str) -> Blueprint:
    from insightseg_core.models.networks import BUILDERS

    return BUILDERS[kind](model)


def _convert(blueprint: Blueprint, graph: Path, facts: Path) -> None:
    """The facts are written last: their presence says that the conversion is whole."""
    import torch

    openvino = _import_openvino()
    with torch.no_grad():
        converted = openvino.convert_model(blueprint.module, example_input=blueprint.example)
    openvino.save_model(converted, graph, compress_to_fp16=False)
    with drafting(facts) as draft:
        draft.write_text(json.dumps(blueprint.facts), encoding="utf-8")


def _import_openvino() -> Any:
    # OpenVINO reports each import and conversion to its makers, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def _best_device() -> str:
    if sys.platform == "linux" and not any(Path(path).exists() for path in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")):
        return "cpu"  # no GPU driver, so the seconds that importing torch takes are saved
    import torch

    if not torch.cuda.is_available():
        return "mps" if torch.backends.mps.is_available() else "cpu"
    if fault := _cuda_fault():
        logger.warning("Using the CPU: %s", fault)
    return "cpu" if fault else "cuda"


def _cuda_fault() -> str | None:
    """Why no kernel runs on the card. torch calls a card available even if its build has no code for it."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        return f"torch {torch.__version__} cannot run on this GPU ({cause}); install a build of torch that supports it"
    return None
