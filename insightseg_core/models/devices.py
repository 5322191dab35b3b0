"""Choosing the device, and the runtime for it."""

import logging
import sys
from pathlib import Path

from insightseg_core.models.openvino_runtime import OpenVino
from insightseg_core.models.runtime import Runtime
from insightseg_core.models.torch_runtime import Torch, cuda_fault

logger = logging.getLogger(__name__)


def choose_runtime(folder: Path, device: str, runtime: str) -> Runtime:
    if device == "auto":
        device = _best_device()
    if (device, runtime) == ("cpu", "auto"):
        return OpenVino(folder)
    fast = (device, runtime) == ("cuda", "auto")
    return Torch(device, half=fast, batches=fast)


def _best_device() -> str:
    if sys.platform == "linux" and not any(Path(path).exists() for path in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")):
        return "cpu"  # no GPU driver, so the seconds that importing torch takes are saved
    import torch

    if not torch.cuda.is_available():
        return "mps" if torch.backends.mps.is_available() else "cpu"
    if fault := cuda_fault():
        logger.warning("Using the CPU: %s", fault)
    return "cpu" if fault else "cuda"
