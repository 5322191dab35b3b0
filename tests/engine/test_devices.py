"""The GPU paths, with stand-ins for the hardware."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from insightseg_core.errors import ModelError
from insightseg_core.models import detectors, devices, networks
from insightseg_core.models.devices import choose_runtime
from insightseg_core.models.torch_runtime import Torch


class Metal:
    """Stands for every module and tensor on the device, and notes how many threads are using it at each use."""

    logits = pred_boxes = property(lambda self: self)

    def __init__(self):
        self.users, self.crowds = [], []

    def use(self, *_, **__):
        self.users.append(self)
        time.sleep(0.003)
        self.crowds.append(len(self.users))
        self.users.pop()
        return self

    __call__ = __getitem__ = to = eval = float = requires_grad_ = cpu = use

    def __iter__(self):
        return iter([self])

    def keys(self):
        return ()

    def numpy(self):
        return np.full((4, 4), 0.5, np.float32)


def test_one_thread_at_a_time_loads_or_runs_any_network_on_mps(monkeypatch):
    metal = Metal()
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "tensor", metal.use)
    for kind in ("detector", "open-image"):
        monkeypatch.setitem(
            networks.BUILDERS, kind, lambda _: networks.Blueprint(metal, (), {"family": "grounding-dino"})
        )
    monkeypatch.setattr(detectors, "pretrained", lambda *_: metal)
    monkeypatch.setattr(transformers.AutoProcessor, "from_pretrained", lambda _: lambda **_: metal)

    def work(number):
        mps = Torch("mps")
        if number % 2:
            return mps.network("detector", "a").run(np.zeros(1))
        return detectors.ZeroShotDetector(mps, "b").detect(np.zeros((8, 8, 3), np.uint8), list("wxyz"))

    work(0)  # imports transformers' classes, which takes long enough to keep threads apart
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(12)))
    assert set(metal.crowds) == {1}


@pytest.fixture
def card(monkeypatch):
    """A card that torch calls available. Each kernel raises `card.error`, if that is set."""
    card, ones = SimpleNamespace(error=None), torch.ones

    def kernel(*shape, device):
        if card.error:
            raise RuntimeError(card.error)
        return ones(*shape)

    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", kernel)
    return card


def test_a_card_that_works_is_chosen(card, tmp_path, caplog):
    chosen = choose_runtime(tmp_path, "auto", "auto")
    assert (chosen.name, chosen.keeps_features) == ("torch on cuda, float16", True)
    assert not caplog.records


def test_a_card_that_torch_has_no_code_for_means_the_cpu_unless_it_was_asked_for(card, tmp_path, caplog):
    card.error = "CUDA error: no kernel image is available for execution on the device\nFor debugging..."
    assert choose_runtime(tmp_path, "auto", "auto").device == "cpu"
    assert "Using the CPU" in caplog.text and "no kernel image" in caplog.text
    with pytest.raises(ModelError, match=r"no kernel image.*INSIGHTSEG_DEVICE"):
        choose_runtime(tmp_path, "cuda", "auto").network("detector", str(tmp_path))
