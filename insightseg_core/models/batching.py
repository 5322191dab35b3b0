"""Joining the calls that several threads make to a network into batches.

No call waits for company: whatever has gathered while the device was busy goes together.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from insightseg_core.models.runtime import Tensors

Forward = Callable[[Sequence[Tensors]], list[Tensors]]
"""Runs calls whose inputs differ only in the length of their first axis, as one."""

_MOST_VALUES = 2**25  # in a batch's inputs: about ten of the segmenter's canvases


@dataclass(frozen=True, eq=False)
class _Call:
    forward: Forward
    inputs: Tensors
    outputs: Future[Tensors] = field(default_factory=Future)

    def goes_with(self, other: _Call) -> bool:
        shapes = zip(self.inputs, other.inputs, strict=True)
        return self.forward is other.forward and all(a.shape[1:] == b.shape[1:] for a, b in shapes)


class Batcher:
    """One for a device, which runs one batch at a time."""

    def __init__(self) -> None:
        self._waiting: list[_Call] = []
        self._busy = False
        self._changed = threading.Condition()

    def run_each(self, forward: Forward, calls: Sequence[Tensors]) -> list[Tensors]:
        own = [_Call(forward, inputs) for inputs in calls]
        with self._changed:
            self._waiting += own
        for call in own:
            if batch := self._take_batch(call):
                try:
                    _run(batch)
                finally:
                    with self._changed:
                        self._busy = False
                        self._changed.notify_all()
        return [call.outputs.result() for call in own]

    def _take_batch(self, first: _Call) -> list[_Call]:
        """Waits for the device. Empty if another thread's batch has answered the call meanwhile."""
        with self._changed:
            self._changed.wait_for(lambda: first.outputs.done() or not self._busy)
            if first.outputs.done():
                return []
            batch, values = [first], _values(first)
            for call in self._waiting:
                if call is not first and call.goes_with(first) and (values := values + _values(call)) <= _MOST_VALUES:
                    batch.append(call)
            self._waiting, self._busy = [call for call in self._waiting if call not in batch], True
            return batch


def _run(batch: Sequence[_Call]) -> None:
    """A batch that fails, as for want of memory, is halved. So an error reaches only the call that caused it."""
    try:
        for call, outputs in zip(batch, batch[0].forward([call.inputs for call in batch]), strict=True):
            call.outputs.set_result(outputs)
    except Exception as error:
        if len(batch) == 1:
            batch[0].outputs.set_exception(error)
    if not batch[0].outputs.done():  # outside the handler, whose traceback holds the failed batch's memory
        _run(batch[: len(batch) // 2])
        _run(batch[len(batch) // 2 :])


def _values(call: _Call) -> int:
    return sum(int(tensor.size) for tensor in call.inputs)
