import threading

from insightseg.service.gate import Gate, Lane
from tests.support.label_studio import eventually


class Visitors:
    """Threads that enter the gate and stay until they are let go."""

    def __init__(self, gate):
        self.gate, self.entered, self._leave = gate, [], {}

    def send(self, name, lane):
        def visit():
            with self.gate.slot(lane):
                self.entered.append(name)
                self._leave[name].wait()

        self._leave[name], before = threading.Event(), self.gate.load(lane)
        threading.Thread(target=visit, daemon=True).start()
        eventually(lambda: self.gate.load(lane) > before)

    def release(self, name):
        self._leave[name].set()

    def expect(self, *names):
        eventually(lambda: len(self.entered) >= len(names))
        assert tuple(self.entered) == names


def test_clicks_go_before_task_opens_and_those_before_batch_work():
    visitors = Visitors(Gate(slots=1))
    visitors.send("click 1", Lane.CLICK)
    for name, lane in [("batch", Lane.BATCH), ("open", Lane.OPEN), ("click 2", Lane.CLICK)]:
        visitors.send(name, lane)
    order = ["click 1", "click 2", "open", "batch"]
    for count, name in enumerate(order, 1):
        visitors.expect(*order[:count])
        visitors.release(name)


def test_nobody_waits_for_less_urgent_work_and_a_lesson_waits_for_no_annotator():
    visitors, order = Visitors(Gate(slots=1)), [Lane.BATCH, Lane.OPEN, Lane.CLICK, Lane.LESSON]
    for count, lane in enumerate(order, 1):
        visitors.send(lane, lane)
        visitors.expect(*order[:count])
    for lane in order:
        visitors.release(lane)
