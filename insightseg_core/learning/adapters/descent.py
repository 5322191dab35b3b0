"""What the training of every adapter shares: its loss, and gradient descent."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from insightseg_core.models.runtime import Runtime

_WARM_UP = 0.05  # of the steps
_MOST_GRADIENT = 1.0


def quick_arithmetic(runtime: Runtime) -> torch.autocast:
    """For a forward pass: bfloat16 on a processor that has it, which halves the time."""
    return torch.autocast("cpu", torch.bfloat16, enabled=runtime.has_bfloat16)


def mask_loss(logits: Tensor, true: Tensor, weight: Tensor, least_area: float = 1.0) -> Tensor:
    """Dice plus cross-entropy, for each row of pixels. Both are relative to the true area, so small things count."""
    chance, area = logits.sigmoid(), (true * weight).sum(dim=1)
    dice = 1 - (2 * (chance * true * weight).sum(dim=1) + 1) / ((chance * weight).sum(dim=1) + area + 1)
    entropy = binary_cross_entropy_with_logits(logits, true, weight, reduction="none").sum(dim=1)
    return dice + 0.5 * torch.log1p(entropy / (area + least_area))


class Descent:
    """AdamW, at rates that rise briefly and then fall to nothing."""

    def __init__(self, groups: Iterable[tuple[Sequence[Tensor], float, float]], steps: int) -> None:
        """Each group has parameters, their highest rate and their weight decay."""
        options = [{"params": list(own), "lr": rate, "weight_decay": decay} for own, rate, decay in groups]
        self._optimiser = torch.optim.AdamW(options, betas=(0.9, 0.98))
        self._rates = [group["lr"] for group in self._optimiser.param_groups]
        self._steps, self._taken = steps, 0

    def step(self, loss: Tensor) -> None:
        self._taken += 1
        done = self._taken / (self._steps + 1)
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(done / _WARM_UP, 1, 1.5 * (1 - done))
            torch.nn.utils.clip_grad_norm_(group["params"], _MOST_GRADIENT)
        self._optimiser.step()
