"""Running the networks on a CPU through OpenVINO. Once converted, they need neither torch nor transformers."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from insightseg_core.data.arrays import Arrays
from insightseg_core.errors import ModelError
from insightseg_core.models.catalogue import is_default
from insightseg_core.models.runtime import Network, Runtime, Tensors

_REVISION = 2  # of networks.py and conversion.py; raising it converts the models again
_SENTENCES = ("text", "open-text")  # kinds whose few results are cached, and are the same on every processor


class OpenVino(Runtime):
    device = "cpu"
    images_at_once = 2  # the networks use every core, and the Python around them only one

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._compiled: dict[tuple[str, str], _Compiled] = {}
        # Other processors emulate 8-bit arithmetic, which is slower than none.
        self._quantises = platform.machine().lower() in ("x86_64", "amd64")

    @property
    def name(self) -> str:
        return f"OpenVINO on cpu, {'int8 and ' * self._quantises}{'bfloat16' if self.has_bfloat16 else 'float32'}"

    def with_weights(self, kind: str, weights: Arrays) -> Network:
        graph, facts = self._converted(kind, "")
        model, constant = self._core.read_model(graph), import_openvino().op.Constant
        for parameter, name in zip(model.get_parameters()[-len(weights) :], facts["weights"], strict=True):
            parameter.output(0).replace(constant(np.array(weights[name])).output(0))
            model.remove_parameter(parameter)
        model.validate_nodes_and_infer_types()
        return Network(_Compiled(partial(self._compile, kind, model)).run_each, facts)

    def release(self, *kinds: str) -> None:
        for (kind, _), compiled in list(self._compiled.items()):
            if kind in kinds:
                compiled.release()

    @cached_property
    def has_bfloat16(self) -> bool:
        return "BF16" in self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")

    @cached_property
    def _core(self) -> Any:
        return import_openvino().Core()

    def _load(self, kind: str, model: str) -> Network:
        graph, facts = self._converted(kind, model)
        self._compiled[kind, model] = compiled = _Compiled(partial(self._compile_once, kind, graph))
        return Network(compiled.run_each, facts)

    def _converted(self, kind: str, model: str) -> tuple[Path, dict[str, Any]]:
        """Converting takes a process of its own, or this one would keep the gigabyte that torch needs for it."""
        changed = max((file.stat().st_mtime for file in Path(model).glob("*")), default=0) if model else 0
        quantise = self._quantises and is_default(model)  # what that costs was measured for these alone
        identity = repr((model, changed, quantise, _REVISION, version("openvino")))
        stem = self._folder / hashlib.sha256(identity.encode()).hexdigest()[:16]
        graph, facts = files_of(stem, kind)
        if not facts.exists():
            command = [sys.executable, "-P", "-m", f"{__package__}.conversion", kind, model, str(stem), str(quantise)]
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUTF8": "1"}
            done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", errors="replace")
            if not facts.exists():
                said = done.stderr.strip().rpartition("\n")[2] if done.returncode > 0 else ""
                raise ModelError(said or f"converting the model {model} was stopped by signal {-done.returncode}")
        return graph, json.loads(facts.read_text(encoding="utf-8"))

    def _compile_once(self, kind: str, graph: Path) -> Any:
        """What OpenVINO has compiled loads five times as quickly. It does not guard that against other processes."""
        with FileLock(graph.with_suffix(".lock")):
            return self._compile(kind, graph, CACHE_DIR=str(self._folder / "compiled"))

    def _compile(self, kind: str, graph: Any, **options: object) -> Any:
        half = self.has_bfloat16 and kind not in _SENTENCES
        # Without pinning, because several processes of one home share the cores.
        options |= {"INFERENCE_PRECISION_HINT": "bf16" if half else "f32", "ENABLE_CPU_PINNING": False}
        return self._core.compile_model(graph, "CPU", options).create_infer_request()


def files_of(stem: Path, kind: str) -> tuple[Path, Path]:
    """A converted network's graph and its facts. The facts are written last, so they say that it is whole."""
    return Path(f"{stem}-{kind}.xml"), Path(f"{stem}-{kind}.json")


def import_openvino() -> Any:
    # OpenVINO and NNCF report their use to their makers, unless their telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


class _Compiled:
    """A network that is compiled when it first runs, so that its facts alone cost nothing."""

    def __init__(self, make_request: Callable[[], Any]) -> None:
        self._request, self._busy = cache(make_request), threading.Lock()

    def run_each(self, calls: Sequence[Tensors]) -> list[Tensors]:
        return [self._run(inputs) for inputs in calls]  # on a CPU a batch is no quicker

    def release(self) -> None:
        with self._busy:
            self._request.cache_clear()

    def _run(self, inputs: Tensors) -> Tensors:
        with self._busy:
            return list(self._request().infer([np.ascontiguousarray(it) for it in inputs], share_inputs=True).values())
